"""Reads a page that a process does not have in memory, where that can neither hang nor harm."""

import functools
import mmap
import os
import re
from bisect import bisect_right

from postlink.recordings.sampler import linux

#: A page of these comes from a server, which may be slow, gone, or the thread that is stopped.
_SERVED = re.compile(rb"^\S+ \S+ (\d+):(\d+) .* - (?:fuse|nfs|cifs|smb|9p|ceph|afs)", re.MULTILINE)
_DEVICES = (b"/dev/", b"/sys/", b"anon_inode:")
_PLAIN_MEMORY = (b"/dev/zero", b"/dev/shm/")


class MemoryMap:
    """The lines of /proc/TID/maps, as they were when last read."""

    def __init__(self, tid: int) -> None:
        self.tid = tid
        self.lines: list[bytes] = []
        self._served_devices: set[bytes] | None = None

    def refresh(self) -> None:
        # There are none once the process has ended, when the last ones are still of use.
        self.lines = linux.read_proc(self.tid, "maps").splitlines() or self.lines

    def end_of_mapping(self, address: int) -> int:
        line = self._line_at(address)
        return _span(line)[1] if line else address

    def read_absent(self, address: int) -> bytes:
        """A page that is not present, or nothing."""
        try:
            line = self._line_at(address)
            if not line:
                return b""
            _, _, _, device, inode, *rest = line.split(maxsplit=5)
            path = b"".join(rest)
            if path.startswith(b"[vvar"):
                return _read_clock_page(path, address - _span(line)[0])
            is_device = path.startswith(_DEVICES) and not path.startswith(_PLAIN_MEMORY)
            if is_device or (inode != b"0" and self._is_served(device)):
                return b""
        except OSError:
            return b""
        return linux.read_memory(self.tid, address, mmap.PAGESIZE)

    def _line_at(self, address: int) -> bytes:
        if not (line := _find(self.lines, address)):
            self.refresh()
        return line or _find(self.lines, address)

    def _is_served(self, device: bytes) -> bool:
        if not device.startswith(b"00:"):  # It is a disk.
            return False
        if self._served_devices is None:
            found = _SERVED.findall(linux.read_proc(self.tid, "mountinfo"))
            self._served_devices = {b"%02x:%02x" % tuple(map(int, pair)) for pair in found}
        return device in self._served_devices


def _span(line: bytes) -> tuple[int, int]:
    start, end = line[: line.index(b" ")].split(b"-")
    return int(start, 16), int(end, 16)


def _find(lines: list[bytes], address: int) -> bytes:
    number = bisect_right(lines, address, key=lambda line: _span(line)[0]) - 1
    return lines[number] if number >= 0 and address < _span(lines[number])[1] else b""


def _read_clock_page(name: bytes, offset: int) -> bytes:
    """No process may read another's copy of what the vDSO tells the time by, but ours is alike."""
    start = _own_clock_pages().get(name)
    return linux.read_own_page(start + offset, mmap.PAGESIZE) if start else b""


@functools.cache
def _own_clock_pages() -> dict[bytes, int]:
    lines = linux.read_proc(os.getpid(), "maps").splitlines()
    return {line.split()[-1]: _span(line)[0] for line in lines if b" [vvar" in line}
