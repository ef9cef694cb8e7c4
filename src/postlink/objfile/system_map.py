"""Symbols from a kernel's `System.map`."""

from postlink.core.errors import UnsupportedError
from postlink.objfile.base import ObjectFile


def use_system_map(file: ObjectFile, path: str) -> None:
    raise UnsupportedError("System.map files are not read yet", path)
