"""Writes small recordings: perf.data, and the texts that perf prints.

It shares no code with the readers that it tests.
"""

import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

import postlink
from postlink.program.binary import image_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

IP, TID, TIME, ADDR, CALLCHAIN, ID, CPU, PERIOD = 1, 2, 4, 8, 1 << 5, 1 << 6, 1 << 7, 1 << 8
RAW, BRANCH_STACK, IDENTIFIER = 1 << 10, 1 << 11, 1 << 16
#: Bits of `branch_sample_type`.
USER_BRANCHES, BRANCH_COUNTERS = 1 | 1 << 3, 1 << 19
KERNEL_PID = -1
PID = 100


def record(kind, body, misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def padded(text):
    data = text.encode("utf-8", "surrogateescape") + b"\0"
    return data + bytes(-len(data) % 8)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


@dataclass
class Recording:
    """Add mappings and samples, with run-time addresses, and then write it in any form.

    Each record is later than the one before, unless it is given a `time`.
    """

    fields: int = IP | TID | TIME | ADDR | PERIOD | RAW | BRANCH_STACK
    branch_sample_type: int = USER_BRANCHES
    #: The table of build ids, by path.
    build_ids: dict = field(default_factory=dict)
    records: list = field(default_factory=list)
    #: For each record that has a text: its time, pid, line in `perf script`, and line in a dump.
    lines: list = field(default_factory=list)

    def load(self, binary, base=0, pid=PID, path=None, page=0x1000, data=False):
        """Map an ELF file's code, and with `data` its other segments, `base` above its links."""
        with postlink.open(binary) as opened:
            file = image_of(opened).file
        path = path or str(Path(binary).absolute())
        if file.build_id:
            self.build_ids[path] = file.build_id
        for s in file.segments:
            if s.type == 1 and (data or s.is_executable):
                before = s.address % page if s.file_offset % page == s.address % page else 0
                size = before + s.file_size
                size += -(s.address - before + size) % page if before or page <= s.alignment else 0
                protection = "r-xp" if s.is_executable else "rw-p" if s.flags & 2 else "r--p"
                start = base + s.address - before
                self.mmap(path, start, size, s.file_offset - before, protection, pid)
        return self

    def mmap(
        self, path, start, size, offset=0, protection="r-xp", pid=PID, time=None, build_id=None
    ):
        bits = sum(1 << n for n in range(3) if protection[n] != "-")
        misc = (1 if pid == KERNEL_PID else 2) | (0 if "x" in protection else 0x2000)
        identity, shown = bytes(24), "00:00 0 0"
        if build_id:
            identity, shown = struct.pack("<B3x20s", len(build_id), build_id), f"<{build_id.hex()}>"
            misc |= 0x4000
        body = struct.pack("<iiQQQ24sII", pid, pid, start, size, offset, identity, bits, 2)
        line = (
            f"MMAP2 {pid}/{pid}: [{start:#x}({size:#x}) @ {offset:#x} {shown}]: {protection} {path}"
        )
        return self._add(10, misc, body + padded(path), pid, time, line)

    def fork(self, pid, parent=PID, tid=None, time=None):
        tid = tid or pid
        body = struct.pack("<iiiiQ", pid, parent, tid, parent, self._time(time))
        return self._add(7, 0, body, pid, time, f"FORK({pid}:{tid}):({parent}:{parent})")

    def exec(self, pid=PID, name="app", time=None):
        body = struct.pack("<ii", pid, pid) + padded(name)
        return self._add(3, 0x2000, body, pid, time, f"COMM exec: {name}:{pid}/{pid}")

    def sample(
        self, ip=None, branches=(), pid=PID, time=None, address=0, loads=(), times=1, not_taken=()
    ):
        """`branches` are (source, target), newest first, and `loads` are (ip, vtable slot).

        `not_taken` has the places in `branches` of those that were not.
        """
        ip = branches[0][1] if ip is None else ip
        if time is None and times > 1:  # Only those of one burst have one time.
            for _ in range(times):
                self.sample(ip, branches, pid, None, address, loads, 1, not_taken)
            return self
        time = self._time(time)
        raw = b"PLV1" + b"".join(words(*load) for load in loads)
        entries = [(*branch, n in not_taken) for n, branch in enumerate(branches)]
        counters = words(5) * len(entries) if self.branch_sample_type & BRANCH_COUNTERS else b""
        parts = {
            IDENTIFIER: words(1),
            IP: words(ip),
            TID: struct.pack("<ii", pid, pid),
            TIME: words(time),
            ADDR: words(address),
            ID: words(1),
            CPU: words(0),
            PERIOD: words(1),
            CALLCHAIN: words(1, ip),
            RAW: struct.pack("<I", len(raw)) + raw,
            BRANCH_STACK: words(len(branches))
            + b"".join(words(a, b, 2 | n << 33) for a, b, n in entries)
            + counters,
        }
        mode = 1 if ip >> 63 else 2
        body = b"".join(part for bit, part in parts.items() if self.fields & bit)
        line = f" {ip:16x}" + "".join(f" {a:#x}/{b:#x}/P{'N' * n}/-/-/0 " for a, b, n in entries)
        dumped = f"SAMPLE(IP, {mode:#x}): {pid}/{pid}: {ip:#x} period: 1 addr: {address:#x}"
        self.records += [record(9, body, mode)] * times
        self.lines += [(time, pid, line, f"PERF_RECORD_{dumped}")] * times
        return self

    def attr(self, size=112):
        flags = 1 << 8 | 1 << 9 | 1 << 18 | 1 << 23  # mmap, comm, sample_id_all, mmap2
        branches = self.branch_sample_type if self.fields & BRANCH_STACK else 0
        start = struct.pack("<IIQQQQQ24xQ", 1, size, 0, 1, self.fields, 0, flags, branches)
        return start.ljust(size, b"\0")

    def build(self, pipe=False, compressed=False, attr_size=112):
        data = b"".join(self.records)
        if compressed:  # Cut where no record ends, as perf does.
            stream = zstd.ZstdCompressor().compress(data, zstd.ZstdCompressor.FLUSH_BLOCK)
            data = b"".join(record(81, stream[n : n + 200]) for n in range(0, len(stream), 200))
        ids = [
            (struct.pack("<i20sB3x", -1, value, len(value)) + padded(path), path[0] == "[")
            for path, value in self.build_ids.items()
        ]
        table = b"".join(record(67, body, 0x8001 if kernel else 0x8002) for body, kernel in ids)
        attr = self.attr(attr_size)
        if pipe:
            return b"PERFILE2" + words(16) + record(64, attr + words(1)) + table + data
        entry = attr + words(104, 8)
        start = 112 + len(entry)
        features = words(start + len(data) + 16, len(table)) + table if table else b""
        places = words(104, len(entry), 112, len(entry), start, len(data), 0, 0)
        header = b"PERFILE2" + places + words(4 if table else 0, 0, 0, 0)
        return header + words(1) + entry + data + features

    def text(self, pids=False):
        """As `perf script --show-mmap-events -F ip,brstack`. With `pids`, also forks and execs."""
        return "".join(
            f"{pid:7} {line}\n" if pids else f"{line}\n"
            for _, pid, line, _ in sorted(self.lines, key=lambda entry: entry[0])
            if pids or not line.startswith(("PERF_RECORD_FORK", "PERF_RECORD_COMM"))
        )

    def dump(self):
        """As `perf report -D`, in short."""
        ordered = sorted(self.lines, key=lambda entry: entry[0])
        return "".join(f"{time} 0x100 [0x38]: {line}\n" for time, _, _, line in ordered)

    def write(self, path, **options):
        path.write_bytes(self.build(**options))
        return path

    def write_text(self, path, pids=False):
        path.write_text(self.text(pids))
        return path

    def write_dump(self, path):
        path.write_text(self.dump())
        return path

    def _time(self, time):
        return 1000 + len(self.records) if time is None else time

    def _add(self, kind, misc, body, pid, time, line):
        time = self._time(time)
        ending = {
            TID: struct.pack("<ii", pid, pid),
            TIME: words(time),
            ID: words(1),
            CPU: words(0),
            IDENTIFIER: words(1),
        }
        body += b"".join(part for bit, part in ending.items() if self.fields & bit)
        self.records.append(record(kind, body, misc))
        self.lines.append((time, pid, f"PERF_RECORD_{line}", f"PERF_RECORD_{line}"))
        return self
