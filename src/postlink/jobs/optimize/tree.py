"""Where a project's sources and objects lie. Later builds may have both elsewhere."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

_CACHE_ENTRY = re.compile(r"^(CMAKE_HOME_DIRECTORY|CMAKE_BUILD_TYPE):\w+=(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class SourceTree:
    source: Path = field(default_factory=Path.cwd)
    objects: Path = field(default_factory=Path.cwd)
    #: If CMake drives the build: the folder of its top CMakeLists.txt, and its build type.
    cmake_source: Path | None = None
    build_type: str = ""


def find_tree(linked: Iterable[str]) -> SourceTree:
    """Both are the current folder, unless the cache of CMake lies above a linked file."""
    caches = (folder / "CMakeCache.txt" for path in linked for folder in Path(path).parents)
    if not (cache := next(filter(Path.is_file, caches), None)):
        return SourceTree()
    entries = dict(_CACHE_ENTRY.findall(cache.read_text(errors="surrogateescape")))
    home = Path(entries.get("CMAKE_HOME_DIRECTORY", "")).resolve()
    # A repository may have its CMakeLists.txt in a subfolder, and sources beside that.
    source = Path.cwd() if home.is_relative_to(Path.cwd()) else home
    return SourceTree(source, cache.parent, home, entries.get("CMAKE_BUILD_TYPE", ""))
