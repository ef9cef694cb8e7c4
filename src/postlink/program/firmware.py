"""Whether a file is a microcontroller's program."""

from postlink.arch import find_architecture
from postlink.arch.interrupts import Interrupts
from postlink.objfile.base import ObjectFile


def firmware_interrupts(file: ObjectFile) -> Interrupts | None:
    """None unless the file is a linked program for a microcontroller that is known."""
    arch = find_architecture(file) if file.kind == "executable" else None
    return arch.interrupts if arch else None
