"""`Binary`: one open file, its tables on demand, and its address index."""

import operator
import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from postlink.core.arrays import Addresses, Mask
from postlink.core.errors import AbsentError, PostlinkError, UsageError, warn
from postlink.core.files import PathLike
from postlink.core.table import Column, Table, concatenate
from postlink.core.wording import did_you_mean
from postlink.objfile.base import ObjectFile
from postlink.objfile.debug_files import with_debug_file
from postlink.objfile.formats import read_objects
from postlink.objfile.system_map import use_kallsyms, use_system_map
from postlink.program.image import Image, absent
from postlink.program.kernel_frames import addresses_of_name
from postlink.tables.kernel.landmarks import is_stripped_kernel


class Binary:
    """An executable, shared object, object file, archive, kernel or module. See `open`."""

    def __init__(
        self,
        path: PathLike,
        *,
        system_map: PathLike | None = None,
        debug_binary: PathLike | None = None,
    ) -> None:
        self.path = os.fspath(path)
        files = (with_debug_file(file, debug_binary) for file in read_objects(self.path))
        self._images: list[Image] | None = [Image(file) for file in files]
        if system_map is not None:
            use_system_map(image_of(self).file, os.fspath(system_map))
        elif len(self._images) == 1 and is_stripped_kernel(file := self._images[0].file):
            try:
                use_kallsyms(file)
            except PostlinkError as error:
                warn(f"{error}; going on without symbols")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Binary {self.path!r}>"

    def close(self) -> None:
        """Let go of the file. Tables that were already returned stay valid."""
        self._images = None

    def has_table(self, name: str) -> bool:
        try:
            return any(image.find_table(name) is not None for image in images_of(self))
        except AbsentError:
            return False

    def table(self, name: str) -> Table:
        """One table. For an archive it has the rows of all members, and a `member` column."""
        parts = []
        for image in images_of(self):
            if (table := image.find_table(name)) is not None:
                parts.append(_with_member(image.for_users(table), image.file.member))
        if not parts:
            raise absent(name, images_of(self)[0].file, self.path)
        return parts[0] if len(parts) == 1 else concatenate(parts)

    def lookup(
        self, addresses: Iterable[int | str], *, section: str | None = None, kaslr_offset: int = 0
    ) -> Table:
        """A row for each link-time address: its section, symbol, function and block.

        In a relocatable object, addresses are offsets in `section`. That may be left out if only
        one section holds code. A string is a name, or a frame such as `vfs_write+0x28f/0x440`, and
        has a row for each symbol that it could mean. `kaslr_offset` is subtracted from numbers.
        """
        image = image_of(self)
        if kaslr_offset and (image.file.is_relocatable or section):
            raise UsageError("a KASLR offset does not apply to offsets in a section", self.path)
        numbers, is_named = _with_names_resolved(image.file, addresses)
        asked = _as_addresses(numbers)
        asked[~is_named] -= _as_addresses([kaslr_offset])
        if not image.file.is_relocatable and section is None:
            return image.lookup(asked)
        placed = asked.copy()
        if section is not None or not is_named.all() or not len(asked):
            placed[~is_named] = _in_section(image.file, section, asked[~is_named])
        table = image.for_users(image.lookup(placed))
        shown = table.column("address")
        return table.with_columns(
            {"address": Column(np.where(is_named, shown.values, asked), shown.kind)}
        )


def open(
    path: PathLike, *, system_map: PathLike | None = None, debug_binary: PathLike | None = None
) -> Binary:
    """Open a file. `system_map` gives symbols to a kernel image that has none.

    `debug_binary` is the separate debug file of a stripped program, if GDB would not find it.
    """
    return Binary(path, system_map=system_map, debug_binary=debug_binary)


def images_of(binary: Binary) -> list[Image]:
    """The object files of a binary: one, unless it is an archive."""
    if not isinstance(binary, Binary):
        raise UsageError(f"expected a Binary from postlink.open, not {type(binary).__name__}")
    if binary._images is None:
        raise UsageError("the file has been closed", binary.path)
    return binary._images


def image_of(binary: Binary, debug_binary: PathLike | None = None) -> Image:
    """The one object file of a binary, for work that needs a single address space."""
    images = images_of(binary)
    if len(images) > 1:
        cause = f"holds {len(images)} object files, each with its own addresses; extract one"
        raise UsageError(cause, binary.path)
    if debug_binary is None:
        return images[0]
    return Image(with_debug_file(images[0].file, debug_binary))


def one_or_more(binaries: Binary | Iterable[Binary]) -> list[Binary]:
    return list(binaries) if isinstance(binaries, Iterable) else [binaries]


def _with_member(table: Table, member: str | None) -> Table:
    if member is None:
        return table
    return table.with_columns(
        {"member": Column.of_strings([member]).take(np.zeros(len(table), int))}
    )


def _with_names_resolved(file: ObjectFile, places: Iterable[Any]) -> tuple[Iterable[int], Mask]:
    """The addresses, and which of them came from a name."""
    if isinstance(places, np.ndarray) and places.dtype.kind not in "OU":
        return places, np.zeros(places.size, bool)
    if isinstance(places, str) or not isinstance(places, Iterable):
        raise UsageError("addresses must be a list of integers or names")
    addresses: list[int] = []
    named: list[int] = []
    for place in places:
        if isinstance(place, str):
            found = addresses_of_name(file, place)
            named += range(len(addresses), len(addresses) + len(found))
            addresses += found
        else:
            addresses.append(place)
    return addresses, np.isin(np.arange(len(addresses)), named)


def _as_addresses(addresses: Iterable[int]) -> Addresses:
    """A copy as `uint64`. NumPy alone would turn large numbers into floats, and wrap negatives."""
    if isinstance(addresses, np.ndarray) and addresses.dtype.kind == "u":
        return addresses.astype(np.uint64).ravel()
    values = addresses.tolist() if isinstance(addresses, np.ndarray) else addresses
    try:
        return np.fromiter(map(operator.index, values), np.uint64)
    except (TypeError, OverflowError) as error:
        raise UsageError(
            f"addresses must be a list of integers from 0 to 2**64 - 1: {error}"
        ) from error


def _in_section(file: ObjectFile, name: str | None, offsets: Addresses) -> Addresses:
    loaded = [section for section in file.sections if section.is_loaded]
    if name is None:
        matches = [section for section in loaded if section.is_code and section.size]
        if len(matches) != 1:
            cause = "addresses in an object file are offsets in a section; name the section"
            raise UsageError(cause, file.name)
    else:
        matches = [section for section in loaded if section.name == name]
        if not matches:
            hint = did_you_mean(name, (section.name for section in loaded))
            raise UsageError(f"no loaded section is called {name}{hint}", file.name)
        if len(matches) > 1:
            raise UsageError(f"{len(matches)} sections are called {name}", file.name)
    start, size = np.uint64(matches[0].address), matches[0].size
    return np.where(offsets < size, offsets + start, np.iinfo(np.uint64).max)
