"""What each process had mapped where, at every moment of a recording.

A process's mappings are two of the `MappingTrees`. One has every mapped file, whichever binaries
are being counted. The other has only the targets, with all their segments at link addresses:

    files:    | app | app |      | heap |   | libc | libz |
    targets:  |  1  |  1  |  1   |                 |  2   | 2 |

So the counts of one target, which go by the files wherever it is not, do not depend on the others.
Trees never change, so a past state, or a forked child's, is just another pair of roots.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from postlink.core.arrays import LARGEST_U64
from postlink.core.errors import UsageError
from postlink.recordings._mappings import EMPTY, NO_TARGET, MappingTrees, Region
from postlink.recordings.events import UNKNOWN_PID, Change, Exec, Fork, Mapping
from postlink.recordings.perf_layout import KERNEL_PATH, KERNEL_PID
from postlink.recordings.target import MappedFile, Target, mapped_module

_LARGEST_PAGE = 1 << 16
_ANONYMOUS = ("//anon", "[heap]", "[anon")


class _Load(NamedTuple):
    """A file whose code a process has mapped."""

    region: int
    bias: int


class Roots(NamedTuple):
    files: int = EMPTY
    targets: int = EMPTY


@dataclass(eq=False)
class Sought:
    """A target, and what the recording has shown of it."""

    number: int
    target: Target
    is_mapped: bool = False
    #: Whether it is the kernel, but the recording does not say where that was loaded.
    is_hidden: bool = False
    #: The ids of files that have its name, but are not it.
    other_builds: dict[bytes, str] = field(default_factory=dict)
    pids: set[int] = field(default_factory=set)


@dataclass
class _Process:
    pid: int
    #: From each of `times` on, its mappings were the trees at that place in `roots`.
    times: list[int] = field(default_factory=lambda: [0])
    roots: list[Roots] = field(default_factory=lambda: [Roots()])
    #: A tree too, so that a fork copies nothing: by a path's number, where its code was mapped.
    loads: int = EMPTY
    #: The load bias of each target that is loaded.
    biases: dict[Sought, int] = field(default_factory=dict)

    def set_roots(self, time: int, roots: Roots) -> None:
        if time == self.times[-1]:
            self.roots[-1] = roots
        else:
            self.times.append(time)
            self.roots.append(roots)

    def targets_under(self, mapping: Mapping) -> list[Sought]:
        return [
            sought
            for sought, bias in self.biases.items()
            if sought.target.overlaps(mapping.start - bias, mapping.size)
        ]


class AddressSpaces:
    """An address has a region, and maybe a target. From `len(Region)` on, a region is a file."""

    def __init__(self, targets: Sequence[Target], only_pid: int | None, is_text: bool) -> None:
        self.sought = [Sought(*each) for each in enumerate(targets, NO_TARGET + 1)]
        self.only_pid, self.is_text = only_pid, is_text
        self.file_trees, self.target_trees = MappingTrees(), MappingTrees()
        self.files: dict[MappedFile, int] = {}
        #: The regions that are kernel modules.
        self.modules: set[int] = set()
        self.has_mappings = False
        #: Whether a sample of an unknown process may have been taken for a target's by mistake.
        self.is_ambiguous = False
        self._kernel = _Process(KERNEL_PID)
        #: Stands in for a process that a text does not name. It has the mappings of them all.
        self._anyone = _Process(UNKNOWN_PID)
        self._anyone_has_clash = False
        self._path_numbers: dict[str, int] = {}
        self._processes = {KERNEL_PID: self._kernel}

    def apply(self, change: Change) -> None:
        """Changes must come in time order."""
        if isinstance(change, Mapping):
            self._map(change)
        elif isinstance(change, Exec):
            self._restart(change, _Process(change.pid))
        elif change.pid != change.parent_pid:
            # A text may not show the parent's own birth.
            self._restart(change, self._processes.get(change.parent_pid, self._anyone))
        elif self.is_text:  # perf script's default columns have the thread, not the process.
            self._processes[change.tid] = self._process(change.pid)

    def assume_link_addresses(self) -> None:
        """For a text with no mappings, which can still be right if the binary is not a PIE."""
        for sought in self.sought:
            self._put_segments(self._anyone, 0, sought, 0, with_code=True)

    def find(self, pid: int, time: int) -> tuple[Roots, int, int] | None:
        """The roots of a process's trees at `time`, and the first and last time with those.

        None if the samples of this process are not wanted.
        """
        process = self._processes.get(pid) if pid != KERNEL_PID else None
        if self.only_pid not in (None, pid, process and process.pid) and pid != UNKNOWN_PID:
            return None
        if process is None:
            if not self.is_text and pid != UNKNOWN_PID:
                return Roots(), 0, LARGEST_U64
            process = self._anyone
            self.is_ambiguous |= self._anyone_has_clash
        after = bisect_right(process.times, time)
        last = process.times[after] - 1 if after < len(process.times) else LARGEST_U64
        return process.roots[after - 1], process.times[after - 1], last

    @property
    def kernel_roots(self) -> Roots:
        return self._kernel.roots[-1]

    def _process(self, pid: int) -> _Process:
        if pid not in self._processes:
            self._processes[pid] = _Process(pid)
        return self._processes[pid]

    def _restart(self, change: Fork | Exec, like: _Process) -> None:
        if self._process(change.pid).pid != change.pid:  # The number was a thread's before.
            del self._processes[change.pid]
        process = self._process(change.pid)
        process.loads, process.biases = like.loads, dict(like.biases)
        process.set_roots(change.time, like.roots[-1])

    def _map(self, mapping: Mapping) -> None:
        sought = self._recognize(mapping)
        if mapping.pid == KERNEL_PID:
            self._map_kernel(mapping, sought)
            return
        self.has_mappings = True
        if self.is_text and mapping.pid not in self._processes:
            # It may be a child whose fork is not shown, which has more than its own mappings.
            self._process(mapping.pid).set_roots(mapping.time, self._anyone.roots[-1])
        self._map_in(self._process(mapping.pid), mapping, sought)
        if self.only_pid in (None, mapping.pid):
            self._map_in_anyone(mapping, sought)

    def _recognize(self, mapping: Mapping) -> Sought | None:
        found = None
        for sought in self.sought:
            if sought.target.is_mapped_by(mapping):
                if found:
                    cause = "two of the binaries could be this recorded file; give only one"
                    raise UsageError(cause, mapping.path)
                found = sought
            elif mapping.build_id and sought.target.has_name_of(mapping):
                sought.other_builds.setdefault(mapping.build_id, mapping.path)
        return found

    def _map_in_anyone(self, mapping: Mapping, sought: Sought | None) -> None:
        """As in llvm-profgen, no other process's file hides a target."""
        if sought:
            sought.pids.add(mapping.pid)
        if any(mapping.pid not in each.pids for each in self._anyone.targets_under(mapping)):
            self._anyone_has_clash |= mapping.is_code
        else:
            self._map_in(self._anyone, mapping, sought)

    def _map_kernel(self, mapping: Mapping, sought: Sought | None) -> None:
        if mapped_module(mapping):
            self._map_module(mapping, sought)
            return
        if mapping.path.startswith(KERNEL_PATH) and mapping.start < mapping.file_offset:
            # Old versions of perf start it at 0.
            size = mapping.start + mapping.size - mapping.file_offset
            mapping = mapping._replace(start=mapping.file_offset, size=size)
        if mapping.start:
            self._put_file(self._kernel, mapping, _Load(Region.KERNEL, 0))
        if sought and (bias := sought.target.load_bias(mapping)) is not None:
            sought.is_mapped = self.has_mappings = True
            self._put_segments(self._kernel, mapping.time, sought, bias, with_code=True)
        elif sought:
            sought.is_hidden = True

    def _map_module(self, mapping: Mapping, sought: Sought | None) -> None:
        """Its size counts its data too, which may lie elsewhere. So it hides no other's code."""
        if not mapping.start:
            if sought:
                sought.is_hidden = True
            return
        region = self._region(MappedFile(mapping.path, mapping.build_id))
        self.modules.add(region)
        files, targets = self.kernel_roots
        files = _put(self.file_trees, files, mapping.start, mapping.size, region, 0)
        self._kernel.set_roots(mapping.time, Roots(files, targets))
        if sought:
            sought.is_mapped = self.has_mappings = True
            for offset, address, size in sought.target.module_code or ():
                start = mapping.start + offset & LARGEST_U64
                self._put_target(self._kernel, mapping.time, start, size, sought, start - address)

    def _map_in(self, process: _Process, mapping: Mapping, sought: Sought | None) -> None:
        self._put_file(process, mapping, self._load(process, mapping))
        if mapping.path.startswith(_ANONYMOUS):
            self._keep_bss(process, mapping)
            return
        place = (process, mapping.time, mapping.start, mapping.size)
        for under in process.targets_under(mapping):
            if under is sought:
                self._put_target(*place, sought, process.biases[sought])
            else:
                del process.biases[under]
        if sought and mapping.is_code and (bias := sought.target.load_bias(mapping)) is not None:
            sought.is_mapped = True
            self._put_target(*place, sought, bias)
            # File offsets cannot tell data segments apart, and without -d they are not recorded.
            self._put_segments(process, mapping.time, sought, bias, with_code=False)
            process.biases[sought] = bias

    def _load(self, process: _Process, mapping: Mapping) -> _Load:
        path = mapping.file_path
        number = self._path_numbers.setdefault(path, len(self._path_numbers))
        if mapping.is_code and not path.startswith(_ANONYMOUS):
            file = MappedFile(path, mapping.build_id, mapping.file_offset, mapping.size)
            region = self._region(file)
            process.loads = self.file_trees.put(
                process.loads, number, number, mapping.start, region
            )
        load = _Load(*self.file_trees.get(process.loads, number))
        return (
            _Load(self._region(MappedFile(path)), 0) if load.region == Region.NO_MAPPING else load
        )

    def _region(self, file: MappedFile) -> int:
        return self.files.setdefault(file, len(Region) + len(self.files))

    def _keep_bss(self, process: _Process, anonymous: Mapping) -> None:
        """Zeros past a segment's last page in the file are mapped as anonymous memory."""
        for sought, bias in process.biases.items():
            start = anonymous.start - bias
            for segment in sought.target.segments:
                size = min(segment.address + segment.memory_size - start, anonymous.size)
                if abs(start - segment.address - segment.file_size) < _LARGEST_PAGE:
                    self._put_target(process, anonymous.time, anonymous.start, size, sought, bias)

    def _put_segments(
        self, process: _Process, time: int, sought: Sought, bias: int, with_code: bool
    ) -> None:
        for segment in sought.target.segments:
            # A kernel's per-CPU data is linked at 0, and is not loaded there.
            is_per_cpu = sought.target.kernel_symbols and segment.address == 0
            if (with_code or not segment.is_executable) and not is_per_cpu:
                start = segment.address + bias & LARGEST_U64
                self._put_target(process, time, start, segment.memory_size, sought, bias)

    def _put_file(self, process: _Process, mapping: Mapping, load: _Load) -> None:
        """It replaces whatever was there, a target too."""
        files, targets = process.roots[-1]
        files = _put(self.file_trees, files, mapping.start, mapping.size, *load)
        targets = _put(self.target_trees, targets, mapping.start, mapping.size, NO_TARGET, 0)
        process.set_roots(mapping.time, Roots(files, targets))

    def _put_target(
        self, process: _Process, time: int, start: int, size: int, sought: Sought, bias: int
    ) -> None:
        files, targets = process.roots[-1]
        targets = _put(self.target_trees, targets, start, size, sought.number, bias)
        process.set_roots(time, Roots(files, targets))


def _put(trees: MappingTrees, root: int, start: int, size: int, region: int, bias: int) -> int:
    last = min(start + size - 1, LARGEST_U64)
    return trees.put(root, start, last, bias & LARGEST_U64, region) if size > 0 else root
