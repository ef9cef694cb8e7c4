"""What each process had mapped where, at every moment of a recording.

A process's mappings are one of the `MappingTrees`. Those never change, so a past state, or a forked
child's, is just another root.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from postlink.recordings._mappings import EMPTY, MappingTrees, Region
from postlink.recordings.events import UNKNOWN_PID, Change, Exec, Fork, Mapping
from postlink.recordings.perf_layout import KERNEL_PATH, KERNEL_PID
from postlink.recordings.target import ADDRESS_MASK, MappedFile, Target

_LARGEST_PAGE = 1 << 16
_ANONYMOUS = ("//anon", "[heap]", "[anon")


class _Load(NamedTuple):
    """A file whose code a process has mapped."""

    region: int
    bias: int


@dataclass
class _Process:
    pid: int
    #: From each of `times` on, its mappings were the tree at that place in `roots`.
    times: list[int] = field(default_factory=lambda: [0])
    roots: list[int] = field(default_factory=lambda: [EMPTY])
    #: A tree too, so that a fork copies nothing: by a path's number, where its code was mapped.
    loads: int = EMPTY
    #: The load bias of the target, if it is loaded.
    bias: int | None = None

    def set_root(self, time: int, root: int) -> None:
        if time == self.times[-1]:
            self.roots[-1] = root
        else:
            self.times.append(time)
            self.roots.append(root)


class AddressSpaces:
    """Each mapping leads to a region: a `Region`, or from `len(Region)` on one of `files`."""

    def __init__(self, target: Target, only_pid: int | None, is_text: bool) -> None:
        self.target, self.only_pid, self.is_text = target, only_pid, is_text
        self.trees = MappingTrees()
        self.files: dict[MappedFile, int] = {}
        self.has_mappings = False
        self.maps_target = False
        #: Whether the target is the kernel, but the recording does not say where that was loaded.
        self.hides_kernel = False
        #: The ids of files that have the target's name, but are not it.
        self.other_builds: set[bytes] = set()
        #: Whether a sample of an unknown process may have been taken for the target's by mistake.
        self.is_ambiguous = False
        self._kernel = _Process(KERNEL_PID)
        #: Stands in for a process that a text does not name. It has the mappings of them all.
        self._anyone = _Process(UNKNOWN_PID)
        self._anyone_has_clash = False
        self._path_numbers: dict[str, int] = {}
        self._target_pids: set[int] = set()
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
        self._put_segments(self._anyone, 0, 0, with_code=True)

    def find(self, pid: int, time: int) -> tuple[int, int, int] | None:
        """The root of a process's tree at `time`, and the first and last time with that root.

        None if the samples of this process are not wanted.
        """
        process = self._processes.get(pid) if pid != KERNEL_PID else None
        if self.only_pid not in (None, pid, process and process.pid) and pid != UNKNOWN_PID:
            return None
        if process is None:
            if not self.is_text and pid != UNKNOWN_PID:
                return EMPTY, 0, ADDRESS_MASK
            process = self._anyone
            self.is_ambiguous |= self._anyone_has_clash
        after = bisect_right(process.times, time)
        last = process.times[after] - 1 if after < len(process.times) else ADDRESS_MASK
        return process.roots[after - 1], process.times[after - 1], last

    @property
    def kernel_root(self) -> int:
        return self._kernel.roots[-1]

    def _process(self, pid: int) -> _Process:
        if pid not in self._processes:
            self._processes[pid] = _Process(pid)
        return self._processes[pid]

    def _restart(self, change: Fork | Exec, like: _Process) -> None:
        if self._process(change.pid).pid != change.pid:  # The number was a thread's before.
            del self._processes[change.pid]
        process = self._process(change.pid)
        process.loads, process.bias = like.loads, like.bias
        process.set_root(change.time, like.roots[-1])

    def _map(self, mapping: Mapping) -> None:
        is_target = self.target.is_mapped_by(mapping)
        if not is_target and mapping.build_id and self.target.has_name_of(mapping):
            self.other_builds.add(mapping.build_id)
        if mapping.pid == KERNEL_PID:
            self._map_kernel(mapping, is_target)
            return
        self.has_mappings = True
        if self.is_text and mapping.pid not in self._processes:
            # It may be a child whose fork is not shown, which has more than its own mappings.
            self._process(mapping.pid).set_root(mapping.time, self._anyone.roots[-1])
        self._map_in(self._process(mapping.pid), mapping, is_target)
        if self.only_pid in (None, mapping.pid):
            self._map_in_anyone(mapping, is_target)

    def _map_in_anyone(self, mapping: Mapping, is_target: bool) -> None:
        """As in llvm-profgen, no other process's file hides the target."""
        if is_target:
            self._target_pids.add(mapping.pid)
        elif mapping.pid not in self._target_pids and self._overlaps_target(self._anyone, mapping):
            self._anyone_has_clash |= mapping.is_code
            return
        self._map_in(self._anyone, mapping, is_target)

    def _map_kernel(self, mapping: Mapping, is_target: bool) -> None:
        if mapping.path.startswith(KERNEL_PATH) and mapping.start < mapping.file_offset:
            # Old versions of perf start it at 0.
            size = mapping.start + mapping.size - mapping.file_offset
            mapping = mapping._replace(start=mapping.file_offset, size=size)
        if mapping.start:
            self._put(self._kernel, mapping.time, mapping.start, mapping.size, Region.KERNEL)
        if is_target and (bias := self.target.load_bias(mapping)) is not None:
            self.maps_target = self.has_mappings = True
            self._put_segments(self._kernel, mapping.time, bias, with_code=True)
        elif is_target:
            self.hides_kernel = True

    def _map_in(self, process: _Process, mapping: Mapping, is_target: bool) -> None:
        place = (process, mapping.time, mapping.start, mapping.size)
        if is_target and mapping.is_code and (bias := self.target.load_bias(mapping)) is not None:
            self.maps_target = True
            self._put(*place, Region.TARGET, bias)
            # File offsets cannot tell data segments apart, and without -d they are not recorded.
            self._put_segments(process, mapping.time, bias, with_code=False)
            process.bias = bias
        elif is_target and self._overlaps_target(process, mapping):
            self._put(*place, Region.TARGET, process.bias or 0)
        else:
            self._put(*place, *self._load(process, mapping))
            if mapping.path.startswith(_ANONYMOUS):
                self._keep_bss(process, mapping)
            elif self._overlaps_target(process, mapping):
                process.bias = None

    def _load(self, process: _Process, mapping: Mapping) -> _Load:
        path = mapping.file_path
        number = self._path_numbers.setdefault(path, len(self._path_numbers))
        if mapping.is_code and not path.startswith(_ANONYMOUS):
            file = MappedFile(path, mapping.build_id, mapping.file_offset, mapping.size)
            region = self._region(file)
            process.loads = self.trees.put(process.loads, number, number, mapping.start, region)
        load = _Load(*self.trees.get(process.loads, number))
        return (
            _Load(self._region(MappedFile(path)), 0) if load.region == Region.NO_MAPPING else load
        )

    def _region(self, file: MappedFile) -> int:
        return self.files.setdefault(file, len(Region) + len(self.files))

    def _overlaps_target(self, process: _Process, mapping: Mapping) -> bool:
        if process.bias is None:
            return False
        start = mapping.start - process.bias
        return any(
            start < segment.address + segment.memory_size and segment.address < start + mapping.size
            for segment in self.target.segments
        )

    def _keep_bss(self, process: _Process, anonymous: Mapping) -> None:
        """Zeros past a segment's last page in the file are mapped as anonymous memory."""
        if process.bias is None:
            return
        start = anonymous.start - process.bias
        for segment in self.target.segments:
            size = min(segment.address + segment.memory_size - start, anonymous.size)
            if abs(start - segment.address - segment.file_size) < _LARGEST_PAGE and size > 0:
                self._put(
                    process, anonymous.time, anonymous.start, size, Region.TARGET, process.bias
                )

    def _put_segments(self, process: _Process, time: int, bias: int, with_code: bool) -> None:
        for segment in self.target.segments:
            # A kernel's per-CPU data is linked at 0, and is not loaded there.
            is_per_cpu = self.target.kernel_symbols and segment.address == 0
            if (with_code or not segment.is_executable) and not is_per_cpu:
                start = segment.address + bias & ADDRESS_MASK
                self._put(process, time, start, segment.memory_size, Region.TARGET, bias)

    def _put(
        self, process: _Process, time: int, start: int, size: int, region: int, bias: int = 0
    ) -> None:
        if size > 0:
            last = min(start + size - 1, ADDRESS_MASK)
            root = self.trees.put(process.roots[-1], start, last, bias & ADDRESS_MASK, region)
            process.set_root(time, root)
