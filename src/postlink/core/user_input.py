"""What people type: text files, addresses, and the names of many inputs."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias, overload

from postlink.core.errors import FileError, warn
from postlink.core.files import PathLike, file_errors, map_file

#: One path or several.
Paths: TypeAlias = PathLike | Iterable[PathLike]
_ADDRESS = re.compile(r"(0x)?0*[0-9a-f]{1,16}", re.IGNORECASE)


def parse_address(word: str) -> int | None:
    """A 64-bit number in hex, with or without `0x`; None if the word is anything else."""
    return int(word, 16) if _ADDRESS.fullmatch(word) else None


def read_text(path: PathLike) -> str:
    """A file that a person typed, without its byte-order mark."""
    return str(map_file(path), "utf-8-sig", "surrogateescape")


def iter_typed_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The numbered, stripped lines of a typed list, without blank lines and `#` comment lines."""
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if line and not line.startswith("#"):
            yield number, line


@overload
def as_list(given: str | Iterable[str]) -> list[str]: ...
@overload
def as_list(given: Paths) -> list[PathLike]: ...
def as_list(given: Paths) -> Sequence[PathLike]:
    """One name or path may stand for a list of one."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def expand_inputs(inputs: Paths, suffixes: Sequence[str] = ()) -> list[str]:
    """Files as they are, `@LIST` as the paths on its lines, a directory as the files below it.

    In a directory, files come in name order; hidden ones and other `suffixes` are passed over.
    Links are followed, but no directory is entered twice.
    """
    paths = []
    for item in (os.fspath(each) for each in as_list(inputs)):
        for path in read_list(item[1:]) if item[:1] == "@" else [item]:
            paths += expand_path(path, suffixes)
    return paths


def read_list(path: str) -> list[str]:
    if not (listed := [line for _, line in iter_typed_lines(path)]):
        raise FileError("the list names no file", path)
    return listed


def expand_path(path: str, suffixes: Sequence[str] = ()) -> list[str]:
    return _files_below(path, suffixes) if os.path.isdir(path) else [path]  # noqa: PTH112


def _files_below(directory: str, suffixes: Sequence[str]) -> list[str]:
    def refuse(error: OSError) -> None:
        with file_errors(error.filename):
            raise error

    found = []
    entered = set()
    for parent, folders, names in os.walk(directory, onerror=refuse, followlinks=True):
        status = Path(parent).stat()
        if (status.st_dev, status.st_ino) in entered:
            folders.clear()
            continue
        entered.add((status.st_dev, status.st_ino))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        wanted = (n for n in names if not n.startswith(".") and n.endswith(tuple(suffixes) or ""))
        for path in (Path(parent, name) for name in sorted(wanted)):
            # A pipe would block. A broken link is kept, to be reported by whoever opens it.
            if not os.path.isfile(path) and os.path.exists(path):  # noqa: PTH110, PTH113
                warn(f"{path}: not a regular file; skipped, as it was not named itself")
            else:
                found.append(str(path))
    if not found:
        kind = f"file ending in {', '.join(suffixes)}" if suffixes else "file"
        raise FileError(f"the directory holds no {kind}", directory)
    return sorted(found)
