"""The frames of a call stack in perf's text.

perf 6.1 prints a frame's offset in its file, and perf 7 its run-time address. The text does not say
which, but the file that is named after the frame, and that file's mappings, do.
"""

from postlink.core.names import decode
from postlink.recordings.events import Fork, Mapping

_MOST_ANCESTORS = 64
_MOST_MAPPINGS_A_FILE = 16
_MOST_REMEMBERED = 1 << 16


class FramePlacer:
    def __init__(self) -> None:
        #: By path, then by pid: the mappings of code, newest first. None stands for any process.
        self._code: dict[str, dict[int | None, list[Mapping]]] = {}
        self._parents: dict[int, int] = {}
        self._are_offsets = False
        #: The answers of `place`, which hold until the mappings change.
        self._placed: dict[tuple[int, int, bytes], tuple[int, bool]] = {}

    def place(self, pid: int, printed: int, rest: bytes) -> tuple[int, bool]:
        """The best guess at a frame's run-time address, and whether it is an inlined call."""
        placed = self._placed.get((pid, printed, rest))
        if placed is None:
            if len(self._placed) == _MOST_REMEMBERED:
                self._placed.clear()
            address = self.run_time_address(pid, printed, rest) or printed
            is_inlined = rest.rstrip().endswith(b"(inlined)")
            placed = self._placed[pid, printed, rest] = address, is_inlined
        return placed

    def add_mapping(self, mapping: Mapping) -> None:
        if mapping.is_code:
            self._placed.clear()
            by_pid = self._code.setdefault(mapping.path, {})
            for pid in (mapping.pid, None):
                by_pid[pid] = [mapping, *by_pid.get(pid, ())][:_MOST_MAPPINGS_A_FILE]

    def add_fork(self, fork: Fork) -> None:
        self._placed.clear()
        self._parents[fork.tid] = fork.parent_pid

    def run_time_address(self, pid: int, printed: int, rest: bytes) -> int | None:
        """Of the frame `printed rest`, where `rest` is like `main+0x10 (/bin/app)`, if it tells."""
        _, found, path = rest.rstrip().removesuffix(b")").rpartition(b" (/")
        mappings = self._mappings(pid, f"/{decode(path)}") if found else []
        is_address = any(0 <= printed - each.start < each.size for each in mappings)
        # In a large program that is not a PIE, a number can be both.
        if self._are_offsets or not is_address:
            for each in mappings:
                if 0 <= printed - each.file_offset < each.size:
                    if not self._are_offsets:
                        self._placed.clear()
                    self._are_offsets = True
                    return (each.start + printed - each.file_offset) % (1 << 64)
        return printed if is_address else None

    def _mappings(self, pid: int, path: str) -> list[Mapping]:
        by_pid = self._code.get(path, {})
        for _ in range(_MOST_ANCESTORS):
            if pid in by_pid or pid not in self._parents:
                break
            pid = self._parents[pid]
        return by_pid.get(pid) or by_pid.get(None, [])
