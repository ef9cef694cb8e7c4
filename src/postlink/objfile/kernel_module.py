"""A Linux kernel module's name, and where the kernel's loader puts its code."""

import re
from typing import NamedTuple

from postlink.core.names import decode
from postlink.objfile.base import ObjectFile

SUFFIXES = (".ko", ".ko.xz", ".ko.zst", ".ko.gz", ".ko.debug")
_FILE_NAME = re.compile(rf"([^/]+)(?:{'|'.join(map(re.escape, SUFFIXES))})$")
# arm64's loader gives these the size that it needs, so the file does not say what follows them.
_SIZED_BY_THE_LOADER = (".plt", ".text.ftrace_trampoline")


class LoadedSection(NamedTuple):
    #: From the module's base address, which /proc/modules shows.
    offset: int
    #: Where postlink has placed it.
    address: int
    size: int


def name_in_path(path: str) -> str | None:
    """The name of the module that a file holds. To the kernel, `-` and `_` are the same."""
    match = _FILE_NAME.search(path)
    return match[1].replace("-", "_") if match else None


def module_name(file: ObjectFile) -> str | None:
    """None if the file is no module."""
    if not file.is_relocatable or file.format != "ELF":
        return None
    return module_info(file, "name") or name_in_path(file.name)


def is_kernel_code(file: ObjectFile) -> bool:
    """Whether it is a module, or is linked where a 64-bit kernel is."""
    is_high = any(section.is_code and section.address >> 63 for section in file.sections)
    return is_high or module_name(file) is not None


def resident_code(file: ObjectFile) -> list[LoadedSection]:
    """The code that stays once the module has started: in the file's order, each aligned."""
    version = module_info(file, "vermagic")
    can_unload = version is None or "mod_unload" in version.split()
    freed = (".init",) if can_unload else (".init", ".exit")
    found, offset = [], 0
    for section in file.sections:
        if section.name in _SIZED_BY_THE_LOADER:
            break
        if section.is_code and not section.name.startswith(freed):
            offset += -offset % max(section.alignment, 1)
            found.append(LoadedSection(offset, section.address, section.size))
            offset += section.size
    return found


def module_info(file: ObjectFile, key: str) -> str | None:
    """A value in a module's `.modinfo`, such as its `name` or `vermagic`."""
    texts = b"\0".join(file.content(section) for section in file.sections_named(".modinfo"))
    pairs = (text.partition("=") for text in decode(texts).split("\0"))
    return next((value for name, _, value in pairs if name == key), None)
