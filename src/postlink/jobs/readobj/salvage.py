"""Reads what is sound in a damaged table, since llvm-readobj goes on after a bad section."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from postlink.core.errors import PostlinkError
from postlink.objfile.base import ObjectFile, Section

R = TypeVar("R")


def read_sound_sections(
    file: ObjectFile,
    sections: Sequence[Section],
    read: Callable[[ObjectFile, Sequence[Section]], R],
) -> tuple[R | None, dict[Section, PostlinkError]]:
    """The reading of the sections that can be read, if any, and what is wrong with the others."""
    faults: dict[Section, PostlinkError] = {}
    try:
        return (read(file, sections) if sections else None), faults
    except PostlinkError:
        for section in sections:
            try:
                read(file, [section])
            except PostlinkError as error:
                faults[section] = error
    sound = [section for section in sections if section not in faults]
    return (read(file, sound) if sound else None), faults
