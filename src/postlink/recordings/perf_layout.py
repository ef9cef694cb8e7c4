"""The layout of perf.data, for both its reader and its writer.

The names follow Linux's `include/uapi/linux/perf_event.h`. All structures are little-endian.
"""

import struct
from enum import IntEnum, IntFlag
from typing import NamedTuple

MAGIC = b"PERFILE2"

#: Magic and header size. In pipe mode, that is the whole header.
PIPE_HEADER = struct.Struct("<8sQ")
#: Magic, header size, size of an attribute entry, then (offset, size) of the attribute entries,
#: of the records and of an unused table, then a bit for each feature.
FILE_HEADER = struct.Struct("<8sQQ6Q32s")
#: (offset, size). One ends each attribute entry, and one for each feature follows the records.
FILE_SECTION = struct.Struct("<QQ")


class HeaderFeature(IntEnum):
    """Bit numbers in the file header."""

    BUILD_ID = 2
    HOSTNAME = 3
    OS_RELEASE = 4
    VERSION = 5
    ARCH = 6
    CPU_COUNT = 7
    COMMAND_LINE = 11
    EVENT_DESCRIPTION = 12
    DIRECTORY_FORMAT = 24
    COMPRESSED = 27


class Record(IntEnum):
    """Types from 64 up are written by perf itself, and not by the kernel."""

    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    LOST_SAMPLES = 13
    ATTR = 64
    TRACING_DATA = 66
    BUILD_ID = 67
    FINISHED_ROUND = 68
    AUXTRACE = 71
    FEATURE = 80
    COMPRESSED = 81
    COMPRESSED2 = 83


#: Type, misc, and the size with this header.
RECORD_HEADER = struct.Struct("<IHH")

MISC_MODE_MASK = 7
MISC_KERNEL = 1
MISC_USER = 2
MISC_MMAP_DATA = 0x2000
MISC_COMM_EXEC = 0x2000
#: On a FORK that perf made up for a process that was already running.
MISC_FORK_EXEC = 0x2000
MISC_MMAP_BUILD_ID = 0x4000
MISC_BUILD_ID_SIZE = 0x8000
#: On LOST_SAMPLES that the user's own filter dropped.
MISC_LOST_SAMPLES_BPF = 0x8000

# The fixed start of each record's body. A path or name follows, ended by NUL and padded to 8.
#: pid, tid, start, length, file offset.
MMAP_BODY = struct.Struct("<IIQQQ")
#: The same, then 24 bytes (device, inode and generation, or MMAP2_BUILD_ID), protection, flags.
MMAP2_BODY = struct.Struct("<IIQQQ24sII")
#: perf cuts a longer build id to this.
BUILD_ID_SIZE = 20
#: Length and bytes.
MMAP2_BUILD_ID = struct.Struct("<B3x20s")
#: pid, tid.
COMM_BODY = struct.Struct("<II")
#: For FORK and EXIT: pid, parent's pid, tid, parent's tid, time.
TASK_BODY = struct.Struct("<IIIIQ")
#: pid (-1 for the host), the id padded with zeros, and its length if misc has MISC_BUILD_ID_SIZE.
BUILD_ID_BODY = struct.Struct("<i20sB3x")
#: In a branch entry, which is three words: from, to, flags. A stack's newest entry comes first.
BRANCH_PREDICTED = 0x2
#: perf sets this in the entries that it makes from Arm SPE.
BRANCH_NOT_TAKEN = 1 << 33
#: From here up, an entry of a call chain is no address, but says whose frames follow.
CONTEXT_MAX = (1 << 64) - 4095
CONTEXT_USER = (1 << 64) - 512

PROT_READ, PROT_WRITE, PROT_EXEC = 1, 2, 4
KERNEL_PID = 0xFFFFFFFF
#: The path of the kernel's mapping is this, and then the name of a symbol.
KERNEL_PATH = "[kernel.kallsyms]"


class SampleField(IntFlag):
    """The bits of `sample_type`, in the order in which a sample holds their fields."""

    IDENTIFIER = 1 << 16
    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    ID = 1 << 6
    STREAM_ID = 1 << 9
    CPU = 1 << 7
    PERIOD = 1 << 8
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    RAW = 1 << 10
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    WEIGHT = 1 << 14
    WEIGHT_STRUCT = 1 << 24
    DATA_SRC = 1 << 15
    TRANSACTION = 1 << 17
    REGS_INTR = 1 << 18
    PHYS_ADDR = 1 << 19
    CGROUP = 1 << 21
    DATA_PAGE_SIZE = 1 << 22
    CODE_PAGE_SIZE = 1 << 23
    AUX = 1 << 20


class ReadFormat(IntFlag):
    TIME_ENABLED = 1 << 0
    TIME_RUNNING = 1 << 1
    ID = 1 << 2
    GROUP = 1 << 3
    LOST = 1 << 4


class BranchSampling(IntFlag):
    """The bits of `branch_sample_type`."""

    USER = 1 << 0
    KERNEL = 1 << 1
    ANY = 1 << 3
    ANY_CALL = 1 << 4
    ANY_RETURN = 1 << 5
    INDIRECT_CALL = 1 << 6
    CONDITIONAL = 1 << 10
    CALL_STACK = 1 << 11
    INDIRECT_JUMP = 1 << 12
    DIRECT_CALL = 1 << 13
    HW_INDEX = 1 << 17
    COUNTERS = 1 << 19


class AttrFlag(IntFlag):
    DISABLED = 1 << 0
    INHERIT = 1 << 1
    EXCLUDE_USER = 1 << 4
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HYPERVISOR = 1 << 6
    MMAP = 1 << 8
    COMM = 1 << 9
    FREQUENCY = 1 << 10
    TASK = 1 << 13
    MMAP_DATA = 1 << 17
    SAMPLE_ID_ALL = 1 << 18
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    BUILD_ID = 1 << 34


TYPE_HARDWARE, TYPE_SOFTWARE, TYPE_TRACEPOINT = 0, 1, 2
HARDWARE_CYCLES, HARDWARE_BRANCHES, HARDWARE_REFERENCE_CYCLES = 0, 4, 9
SOFTWARE_CPU_CLOCK, SOFTWARE_TASK_CLOCK, SOFTWARE_DUMMY = 0, 1, 9

#: `perf_event_attr` as of Linux 4.1. Older ones are shorter, and newer ones longer.
ATTR = struct.Struct("<IIQQQQQIIQQQQIiQI4x")


class Attr(NamedTuple):
    """One event's `perf_event_attr`. `ATTR.pack(*attr)` gives its bytes."""

    type: int = 0
    size: int = ATTR.size
    config: int = 0
    #: Or the frequency, with `AttrFlag.FREQUENCY`.
    period: int = 0
    sample_type: int = 0
    read_format: int = 0
    flags: int = 0
    wakeup_events: int = 0
    breakpoint_type: int = 0
    config1: int = 0
    config2: int = 0
    branch_sample_type: int = 0
    user_registers: int = 0
    user_stack_size: int = 0
    clock_id: int = 0
    interrupt_registers: int = 0
    aux_watermark: int = 0

    @property
    def filters_branches(self) -> bool:
        """Whether branch stacks leave out some kinds of taken branch."""
        chosen, b = self.branch_sample_type, BranchSampling
        calls = b.ANY_CALL | b.INDIRECT_CALL | b.DIRECT_CALL
        some_kinds = chosen & (calls | b.ANY_RETURN | b.CONDITIONAL | b.INDIRECT_JUMP)
        return bool(chosen & b.CALL_STACK or (some_kinds and not chosen & b.ANY))


#: The kernel adds this to the path of a file that has been removed.
DELETED_SUFFIX = " (deleted)"
#: `postlink record` adds this to the path of a data mapping, which would upset llvm-profgen.
DATA_SUFFIX = " (data)"
#: `postlink record` starts a sample's RAW field with these bytes. VTABLE_LOAD entries follow.
VTABLE_LOADS_MAGIC = b"PLV1"
#: Run-time addresses of the loading instruction and of the vtable slot.
VTABLE_LOAD = struct.Struct("<QQ")
