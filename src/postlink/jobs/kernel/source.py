"""Source lines, with paths as the kernel's own messages have them."""

import posixpath
from functools import cached_property

import numpy as np

from postlink.dwarf.symbolizer import Symbolizer
from postlink.objfile.base import ObjectFile

_KNOWN_FUNCTION, _ITS_FILE = "kernel_init", "init/main.c"


class SourceLines:
    def __init__(self, file: ObjectFile, kernel: "SourceLines | None" = None) -> None:
        """A module's paths count from the same root as its `kernel`'s."""
        self._file, self._kernel = file, kernel
        self.symbolizer = Symbolizer.find(file)

    def lines_at(self, address: int) -> list[tuple[str, int, str]]:
        """The path, line and function of the code, and then of each call that inlined it."""
        if self.symbolizer is None:
            return []
        found = self.symbolizer.locate(np.array([address], np.uint64))
        number, file, line = int(found.scope[0]), int(found.file[0]), int(found.line[0])
        lines = []
        while (path := self.symbolizer.file_name(file)) is not None:
            scope = found.scopes[number] if number >= 0 else None
            lines.append((path, line, scope.declaration.name if scope else ""))
            if scope is None or scope.parent < 0:
                break
            number, file, line = scope.parent, scope.call_file, scope.call_line
        return lines

    def shorten(self, path: str) -> str:
        path = posixpath.normpath(path)
        roots = (self._kernel or self).roots
        return next((path.removeprefix(root) for root in roots if path.startswith(root)), path)

    @cached_property
    def roots(self) -> list[str]:
        row = self._file.symbols.defined(_KNOWN_FUNCTION)
        if row is None:
            return []
        # Its first instructions may be ftrace's nops, which have no line.
        middle = int(self._file.symbols.address[row] + self._file.symbols.size[row] // 2)
        paths = [posixpath.normpath(path) for path, _, _ in self.lines_at(middle)]
        return [path.removesuffix(_ITS_FILE) for path in paths if path.endswith(_ITS_FILE)]
