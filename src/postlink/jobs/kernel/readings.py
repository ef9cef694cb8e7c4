"""All the kernel tables of one file."""

from typing import NamedTuple

from postlink.core.errors import AbsentError, PostlinkError
from postlink.program.image import Image
from postlink.tables.kernel.entries import KernelReading
from postlink.tables.kernel.landmarks import is_module
from postlink.tables.kernel.readers import READERS


class Readings(NamedTuple):
    tables: dict[str, KernelReading]
    #: The tables that could not be located or read.
    errors: dict[str, PostlinkError]


def read_all(image: Image, quiet: bool = False) -> Readings:
    found = Readings({}, {})
    for reader in READERS:
        (name,) = reader.tables
        try:
            if reading := image.reading(reader, quiet):
                found.tables[name] = reading
        except PostlinkError as error:
            found.errors[name] = error
    if not (found.tables or found.errors or is_module(image.file)):  # Some modules are all data.
        raise AbsentError("no kernel tables; is this a Linux kernel or module?", image.file.name)
    return found
