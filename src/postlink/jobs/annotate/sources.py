"""Source files, found by the paths in the debug information."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from postlink.core.errors import warn
from postlink.core.files import PathLike
from postlink.core.names import decode
from postlink.objfile.base import ObjectFile
from postlink.objfile.debug_files import is_file

#: Debug information may name any file. No source is larger than this.
_LARGEST = 64 << 20


class Sources:
    def __init__(self, program: ObjectFile, prefixes: Mapping[str, PathLike]) -> None:
        self._program = program.name
        pairs = ((posixpath.normpath(old), os.fspath(new)) for old, new in prefixes.items())
        self._prefixes = sorted(pairs, key=lambda pair: -len(pair[0]))
        self._lines: dict[str, list[str]] = {}

    def text(self, file: str | None, line: int | None) -> str | None:
        if file is None or line is None:
            return None
        if file not in self._lines:
            self._lines[file] = self._read(self._moved(file))
        lines = self._lines[file]
        return lines[line - 1] if line <= len(lines) else None

    def _moved(self, file: str) -> Path:
        for old, new in self._prefixes:
            if Path(file).is_relative_to(old):
                return Path(new, Path(file).relative_to(old))
        return Path(file)

    def _read(self, path: Path) -> list[str]:
        if not is_file(path) or not 0 < (status := path.stat()).st_size <= _LARGEST:
            return []
        try:
            text = decode(path.read_bytes())
        except OSError as error:
            warn(f"{path}: cannot read: {str(error.strerror).lower()}")
            return []
        # A copy that a prefix leads to is newer as a rule.
        is_copy = any(path.is_relative_to(new) for _, new in self._prefixes)
        if not is_copy and status.st_mtime > Path(self._program).stat().st_mtime:
            warn(f"{path}: it is newer than {self._program}, so its lines may have moved")
        # Compilers count only line feeds, where `splitlines` takes a form feed too.
        return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]
