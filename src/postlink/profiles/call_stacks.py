"""Samples as stacks of named places, across a program and its libraries."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from os.path import expanduser
from pathlib import Path
from posixpath import normpath
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, distinct, pick
from postlink.core.errors import PostlinkError, warn
from postlink.dwarf.symbolizer import Symbolizer
from postlink.objfile.base import ObjectFile
from postlink.objfile.debug_files import is_file, open_elf, path_by_build_id, with_debug_file
from postlink.recordings._mappings import Region
from postlink.recordings.contexts import Contexts, Place
from postlink.recordings.diagnosis import REASONS
from postlink.recordings.measures import Measure
from postlink.recordings.target import MappedFile, Target


class SourceFrame(NamedTuple):
    """A place in the source of a function, or of one that was inlined."""

    function: str | None
    file: str | None
    line: int | None
    #: Where the function is declared.
    first_line: int | None = None


@dataclass(eq=False)
class Module:
    """A program, a library, the kernel, or some other place that samples fell in."""

    path: str
    build_id: bytes | None = None
    #: None if it was not found, or is no file.
    file: ObjectFile | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2] or self.path

    @cached_property
    def symbolizer(self) -> Symbolizer | None:
        try:
            return Symbolizer.find(self.file) if self.file else None
        except PostlinkError as error:
            warn(f"{error}; source lines are left out")
            return None

    def frames_at(self, addresses: Addresses) -> list[tuple[SourceFrame, ...]]:
        """For each address its inlined frames, innermost first; none without debug information."""
        try:
            if self.symbolizer:
                return _frames_at(self.symbolizer, addresses)
        except PostlinkError as error:
            warn(f"{error}; source lines are left out")
        return [()] * len(addresses)


class CodeLocation(NamedTuple):
    """A sampled instruction, or a byte of a call that a sample was under."""

    module: Module
    address: int
    function: str | None
    function_address: int | None

    @property
    def owner(self) -> "SampledFunction":
        return SampledFunction(self.module, self.function, self.function_address)


class SampledFunction(NamedTuple):
    """With no name, it stands for all of a module's code that has no symbol."""

    module: Module
    name: str | None
    address: int | None


@dataclass(frozen=True)
class CallStacks:
    locations: list[CodeLocation]
    #: Samples by rows of `locations`, innermost first.
    stacks: Counter[tuple[int, ...]]
    measure: Measure

    @cached_property
    def frames(self) -> list[tuple[SourceFrame, ...]]:
        """For each location, as `Module.frames_at` gives them."""
        rows_of = defaultdict(list)
        for row, location in enumerate(self.locations):
            rows_of[location.module].append(row)
        frames: list[tuple[SourceFrame, ...]] = [()] * len(self.locations)
        for module, rows in rows_of.items():
            addresses = np.array([self.locations[row].address for row in rows], np.uint64)
            for row, found in zip(rows, module.frames_at(addresses), strict=True):
                frames[row] = found
        return frames

    @cached_property
    def by_function(self) -> Counter[tuple[SampledFunction, ...]]:
        """The same stacks with a function for each location."""
        owners = [location.owner for location in self.locations]
        stacks: Counter[tuple[SampledFunction, ...]] = Counter()
        for stack, count in self.stacks.items():
            stacks[tuple(owners[row] for row in stack)] += count
        return stacks


def name_stacks(
    contexts: Contexts, measure: Measure, given: Sequence[ObjectFile], folders: Sequence[Path]
) -> CallStacks:
    """Other files than the `given` are sought at their paths, and by build id in `folders` too."""
    trie = contexts.trie
    is_caller = np.zeros(len(trie.parent) + 1, bool)
    is_caller[trie.parent] = True
    finder = _Finder(given, folders)
    numbers: dict[CodeLocation, int] = {}
    # A context may be both sampled and a caller. A return address may be in the next line.
    as_leaf, as_caller = np.full((2, len(trie.parent)), -1)
    for binary in distinct(trie.binary).tolist():
        place = contexts.binaries[binary]
        module = finder.module_of(place)
        for result, is_used, back in (
            (as_leaf, trie.counts > 0, 0),
            (as_caller, is_caller[:-1], 1),
        ):
            rows = np.flatnonzero(is_used & (trie.binary == binary))
            addresses = trie.address[rows] - np.uint64(back)
            found = _iter_locations(module, place, addresses)
            result[rows] = [numbers.setdefault(location, len(numbers)) for location in found]

    stacks: Counter[tuple[int, ...]] = Counter()
    parents, callers = trie.parent.tolist(), as_caller.tolist()
    for leaf in np.flatnonzero(trie.counts).tolist():
        stack, row = [int(as_leaf[leaf])], leaf
        while (row := parents[row]) >= 0:
            stack.append(callers[row])
        stacks[tuple(stack)] += int(trie.counts[leaf])
    return CallStacks(list(numbers), stacks, measure)


def _iter_locations(module: Module, place: Place, addresses: Addresses) -> Iterator[CodeLocation]:
    if (file := module.file) is None:
        return (CodeLocation(module, address, None, None) for address in addresses.tolist())
    if isinstance(place, MappedFile):
        addresses = place.link_addresses(file, addresses)
    rows = file.functions.containing(addresses)
    names, starts = file.functions.name_column(rows).to_numpy(), pick(file.functions.address, rows)
    columns = zip(addresses.tolist(), names, starts.tolist(), strict=True)
    return (CodeLocation(module, at, name, start if name else None) for at, name, start in columns)


def _frames_at(symbolizer: Symbolizer, addresses: Addresses) -> list[tuple[SourceFrame, ...]]:
    found = symbolizer.locate(addresses)
    if symbolizer.missing:
        warn(f"{symbolizer.debug_file.name}: {symbolizer.describe_missing()}: no inline frames")

    @cache
    def path_of(file: int) -> str | None:
        return (name := symbolizer.file_name(file)) and normpath(name)

    @cache
    def chain(number: int, file: int, line: int) -> tuple[SourceFrame, ...]:
        frames = []
        while number >= 0:
            scope = found.scopes[number]
            declared = scope.declaration
            frames.append(
                SourceFrame(declared.name or None, path_of(file), line or None, declared.line)
            )
            number, file, line = scope.parent, scope.call_file, scope.call_line
        if not frames and path_of(file):  # Assembly has lines, but no functions.
            return (SourceFrame(None, path_of(file), line or None),)
        return tuple(frames)

    return list(map(chain, found.scope.tolist(), found.file.tolist(), found.line.tolist()))


class _Finder:
    """Opens each recorded file once, however many processes had mapped it."""

    def __init__(self, given: Sequence[ObjectFile], folders: Sequence[Path]) -> None:
        self._given = {Target.of(file): Module(file.name, file.build_id, file) for file in given}
        self._folders = folders
        self._found: dict[tuple[str, bytes | None], Module] = {}

    def module_of(self, place: Place) -> Module:
        if isinstance(place, Target):
            return self._given.setdefault(place, Module(min(place.names), place.build_id))
        if isinstance(place, Region):
            return Module(f"[{REASONS[place]}]")
        key = place.path, place.build_id
        if not place.code_size:  # Its addresses are as they were at run time.
            return Module(*key)
        if key not in self._found:
            file = self._open(place)
            self._found[key] = Module(file.name if file else place.path, place.build_id, file)
        return self._found[key]

    def _open(self, mapped: MappedFile) -> ObjectFile | None:
        if not mapped.path.startswith("/") or mapped.path.startswith("//"):
            return None  # Such as [vdso] and //anon.
        cause = "it is not here"
        for path in filter(is_file, self._candidates(mapped)):
            try:
                file = open_elf(path)
                if mapped.has_build_id_of(file) and (file.build_id or str(path) == mapped.path):
                    Target.of(file)  # Refuses what cannot have run.
                    return with_debug_file(file)
                cause = "the file here is another build than was recorded"
            except PostlinkError as error:
                cause = str(error).removeprefix(f"{mapped.path}: ")
        warn(f"{mapped.path}: {cause}, so its functions have no names; put it beside the recording")
        return None

    def _candidates(self, mapped: MappedFile) -> Iterator[Path]:
        yield Path(mapped.path)
        if mapped.build_id:  # Only that can tell that a file elsewhere is the same.
            yield from (folder / Path(mapped.path).name for folder in self._folders)
            link = path_by_build_id(mapped.build_id).with_suffix("")
            yield link
            yield Path(expanduser("~/.debug/.build-id"), link.parent.name, link.name, "elf")  # noqa: PTH111
