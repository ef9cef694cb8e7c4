"""The user's build: running it with more flags, and keeping what each run of it made."""

import filecmp
import marshal
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.wording import counted, option
from postlink.jobs.optimize import wrapper
from postlink.jobs.optimize.steps import Steps
from postlink.jobs.optimize.tree import SourceTree, find_tree
from postlink.program.binary import image_of
from postlink.program.binary import open as open_binary

PLAIN = "plain"
#: A cache does not see our flags. It would hand back plain objects, or store ours as plain ones.
_NO_CACHES = {
    "CCACHE_DISABLE": "1",
    "BUILDCACHE_DISABLE": "1",
    "ICECC": "no",
    "DISTCC_HOSTS": "localhost",
    "RUSTC_WRAPPER": "",
}
_ET_EXEC, _ET_DYN = 2, 3
_NOT_OPTIMIZING = ("-O0", "opt-level=0")


@dataclass(frozen=True)
class Flags:
    """What is added to each compile and link by one family of compilers."""

    family: str = ""
    compile: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)
    #: Apart from the rest, since a layout fits one source only.
    layout_compile: list[str] = field(default_factory=list)
    layout_link: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    #: By the path of a linked file, BOLT's command for it.
    rewrite: dict[str, list[str]] = field(default_factory=dict)
    keep_objects: bool = False

    def plus(self, compile: list[str], link: list[str]) -> "Flags":
        return replace(self, compile=self.compile + compile, link=self.link + link)


@dataclass(frozen=True)
class Build:
    name: str
    flags: Flags
    #: The driver that compiled most, and how many sources were compiled.
    compiler: str
    compiled: int
    #: Programs and shared libraries: by where it was linked, a copy from before any strip.
    linked: dict[str, str]
    #: The same as the build left them, with the copies that it made.
    installed: dict[str, str]
    #: Copies of the object files, if the flags asked for them.
    objects: list[str]
    has_lto: bool
    seconds: float
    #: When it began, as files are dated; the files that it compiled; and with a layout of blocks,
    #: those that they included.
    began: float
    sources: list[str]
    included: list[str]

    @property
    def strips_later(self) -> bool:
        """Whether the build leaves a file with fewer sections than its link gave it."""
        links = [_sections(copy) for copy in self.linked.values()]
        left = [_sections(copy) for copy in self.installed.values()]
        return any(after < before for after in left for before in links)

    def install(self) -> None:
        """Put this build's programs and libraries in place, as for timing. Objects stay."""
        for path, copy in self.installed.items():
            Path(path).unlink(missing_ok=True)
            shutil.copy2(copy, path)


class Project:
    def __init__(self, steps: Steps, build: str, clean: str | None, scratch: Path) -> None:
        """`scratch` is for the preloaded library, whose path may have no space or colon."""
        self.steps, self._command, self._clean, self._scratch = steps, build, clean, scratch
        self.builds: dict[str, Build] = {}
        self._library = scratch / "intercept.so"
        compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
        if compiler is None:
            raise AbsentError("no C compiler is on the PATH as cc, gcc or clang; install one")
        source = Path(__file__).with_name("intercept.c")
        steps.run([compiler, "-O1", "-shared", "-fPIC", source, "-o", self._library])

    def build(self, name: str, flags: Flags) -> Build:
        """Build, unless an earlier run did. So the result need not be in place."""
        found = self.steps.once(f"{name} build", lambda: asdict(self._build(name, flags)))
        self.builds[name] = Build(**{**found, "flags": Flags(**found["flags"])})
        return self.builds[name]

    def put_in_place(self, build: Build) -> Build:
        """Make the whole tree, objects and all, that of `build`."""
        build = self.builds[build.name]
        if self.steps.result_of("in place") == build.name and self.is_installed(build):
            return build
        self.builds[build.name] = self._build(build.name, build.flags)
        self.steps.remember(f"{build.name} build", asdict(self.builds[build.name]))
        return self.builds[build.name]

    def is_installed(self, build: Build) -> bool:
        pairs = build.installed.items()
        return all(Path(path).exists() and filecmp.cmp(path, copy) for path, copy in pairs)

    @cached_property
    def tree(self) -> SourceTree:
        return find_tree(self.builds[PLAIN].linked)

    def written_sources(self, build: Build) -> list[Path]:
        """The project's own files that a build read; but none that a build made."""
        folders = {self.tree.source, *(Path(path).parent for path in build.sources)}
        top = Path(os.path.commonpath(folders))
        tops = {top} if top.parent != top else folders  # Or it would hold the system's headers.
        own = (Path(p) for p in build.included if not tops.isdisjoint(Path(p).parents))
        paths, began = {*map(Path, build.sources), *own}, self.builds[PLAIN].began
        return sorted(path for path in paths if path.is_file() and path.stat().st_ctime <= began)

    def run_with(self, flags: Flags, command: str) -> Path:
        """Run a command whose compiles get `flags`. Returns the folder of the wrapper's notes."""
        folder = Path(tempfile.mkdtemp(prefix="build-", dir=self.steps.work))
        start = folder.stat().st_mtime
        orders = folder / "orders"
        orders.write_bytes(marshal.dumps({**asdict(flags), "folder": str(folder), "start": start}))
        environment = {
            **_NO_CACHES,
            "LD_PRELOAD": f"{self._library} {os.environ.get('LD_PRELOAD', '')}".strip(),
            "POSTLINK_PYTHON": sys.executable,
            "POSTLINK_WRAPPER": wrapper.__file__,
            "POSTLINK_ORDERS": str(orders),
        }
        self.steps.run(command, environment)
        return folder

    def _build(self, name: str, flags: Flags) -> Build:
        self.steps.begin(f"{name} build")
        self.steps.remember("in place", None)
        if self._clean:
            self.steps.run(self._clean)
        began = time.monotonic()
        folder = self.run_with(flags, self._command)
        seconds = time.monotonic() - began
        notes = [marshal.loads(path.read_bytes()) for path in _oldest_first(folder)]
        installed = self._keep_installed(folder, notes)
        # A probe in a Makefile looks like any other program, but does not outlive the build.
        notes = [note for note in notes if not note["links"] or _is_among(note["copy"], installed)]
        drivers = Counter(note["program"] for note in notes for _ in note["sources"])
        linked = {n["output"]: n["copy"] for n in notes if n["links"] and _is_linked(n["copy"])}
        self._check_is_whole(drivers.total(), linked)
        if name == PLAIN:
            _warn_of_oddities(notes)
        self.steps.remember("in place", name)
        objects = {n["output"]: n["copy"] for n in notes if n["copy"] and not n["links"]}
        return Build(
            name,
            flags,
            # A crate may bring many C files with it, and is still a Rust program.
            compiler=max(
                drivers, key=lambda each: (wrapper.family_of(each) == "rustc", drivers[each])
            ),
            compiled=drivers.total(),
            linked=linked,
            installed=installed,
            objects=list(objects.values()),
            has_lto=any(word.startswith("-flto") for note in notes for word in note["words"]),
            seconds=seconds,
            began=_start_of(folder),
            sources=sorted({source for note in notes for source in note["sources"]}),
            included=sorted({path for note in notes for path in note["included"]}),
        )

    def _keep_installed(self, folder: Path, notes: list[dict[str, Any]]) -> dict[str, str]:
        made = {str(path) for path in self.steps.iter_changed_files(_start_of(folder))}
        made.update(note["output"] for note in notes if note["links"])
        (folder / "installed").mkdir()
        return {
            path: str(shutil.copy2(path, folder / "installed" / f"{number}-{Path(path).name}"))
            for number, path in enumerate(sorted(filter(_is_linked, made)))
        }

    def _check_is_whole(self, compiled: int, linked: dict[str, str]) -> None:
        cure = f"give {option('--clean')} a command that removes what was built"
        if not compiled:
            raise UsageError(
                f"`{self._command}` compiled nothing with clang, GCC or rustc; {cure}, "
                "or use a build that starts afresh, such as make -B"
            )
        if not linked:
            raise UsageError(f"`{self._command}` linked no ELF program or shared library; {cure}")
        if (plain := self.builds.get(PLAIN)) and compiled < plain.compiled:
            raise UsageError(
                f"`{self._command}` compiled {counted(plain.compiled, 'file')} at first, and now "
                f"only {compiled:,}; {cure}"
            )


def _start_of(folder: Path) -> float:
    return (folder / "orders").stat().st_mtime


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.note"), key=lambda path: path.stat().st_mtime_ns)


def _is_among(copy: str, paths: Iterable[str]) -> bool:
    """By its name, or else by its content, since the build may have renamed it."""
    return any(Path(path).name == Path(copy).name or filecmp.cmp(path, copy) for path in paths)


def _sections(path: str) -> set[tuple[str, int]]:
    """The names of all, and the sizes of those that are loaded, which no strip changes."""
    with open_binary(path) as binary:
        return {(each.name, each.size * each.is_loaded) for each in image_of(binary).file.sections}


def _is_linked(path: str) -> bool:
    return wrapper.elf_type(wrapper.header_of(path)) in (_ET_EXEC, _ET_DYN)


def _warn_of_oddities(notes: list[dict[str, Any]]) -> None:
    inputs = {Path(path) for note in notes for path in note["old_inputs"]}
    if old := sorted(path for path in inputs if path.is_relative_to(Path.cwd())):
        warn(
            f"the build links {counted(len(old), 'file')} that it did not make, such as "
            f"{os.path.relpath(old[0])}; to optimize them, remove them with {option('--clean')}"
        )
    levels = {word for n in notes for word in n["words"] if word[:2] == "-O" or "opt-level" in word}
    if all(level.endswith(_NOT_OPTIMIZING) for level in levels):
        warn("the build does not optimize, so little can be gained; use its release settings")
    if any(note["strips"] for note in notes):
        warn("the build strips as it links; the optimized one will not, so strip it afterwards")
