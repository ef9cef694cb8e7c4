"""Steps through the records of perf.data, and decodes its samples."""

from collections.abc import Sequence

import cython
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import U64sOut, u8, u16, u32, u64
from cython.cimports.postlink.recordings._batch import BRANCH_ENTRY, BatchBuilder, load64

from postlink.core.errors import CorruptError
from postlink.recordings import events
from postlink.recordings import perf_layout as perf
from postlink.recordings.perf_layout import Attr, BranchSampling, ReadFormat, SampleField

SAMPLE = cython.declare(u32, perf.Record.SAMPLE)
MODE_MASK = cython.declare(u16, perf.MISC_MODE_MASK)
USER_MODE = cython.declare(u16, perf.MISC_USER)
UNKNOWN_PID = cython.declare(u32, events.UNKNOWN_PID)
IN_KERNEL = cython.declare(u8, events.IN_KERNEL)
VTABLE_LOADS = cython.declare(u32, int.from_bytes(perf.VTABLE_LOADS_MAGIC, "little"))
NOT_TAKEN = cython.declare(u64, perf.BRANCH_NOT_TAKEN)
CONTEXT_MAX = cython.declare(u64, perf.CONTEXT_MAX)
HEADER = cython.declare(cython.Py_ssize_t, perf.RECORD_HEADER.size)
VTABLE_LOAD = cython.declare(u64, perf.VTABLE_LOAD.size)

IDENTIFIER = cython.declare(u64, SampleField.IDENTIFIER)
IP = cython.declare(u64, SampleField.IP)
TID = cython.declare(u64, SampleField.TID)
TIME = cython.declare(u64, SampleField.TIME)
ADDR = cython.declare(u64, SampleField.ADDR)
READ = cython.declare(u64, SampleField.READ)
CALLCHAIN = cython.declare(u64, SampleField.CALLCHAIN)
RAW = cython.declare(u64, SampleField.RAW)
BRANCH_STACK = cython.declare(u64, SampleField.BRANCH_STACK)
REGS_USER = cython.declare(u64, SampleField.REGS_USER)
STACK_USER = cython.declare(u64, SampleField.STACK_USER)
REGS_INTR = cython.declare(u64, SampleField.REGS_INTR)
AUX = cython.declare(u64, SampleField.AUX)


def _bytes_of(chosen: int, words: int) -> int:
    """The size of those one-word fields that are both in `chosen` and in `words`."""
    return 8 * int(chosen & words).bit_count()


@cython.final
@cython.cclass
class SampleLayout:
    """Which fields one event's samples have, and the sizes of those that are stepped over."""

    fields: u64
    has_unknown_fields: cython.bint
    after_address: u64
    is_group: cython.bint
    read_times: u64
    read_member: u64
    may_hold_vtable_loads: cython.bint
    branch_header: u64
    may_have_counters: cython.bint
    flags: u8
    user_registers: u64
    after_stack: u64
    interrupt_registers: u64
    after_registers: u64
    has_samples: cython.bint

    def __init__(self, attr: Attr, may_have_counters: bool) -> None:
        fields, read, f = attr.sample_type, attr.read_format, SampleField
        self.fields = fields
        self.has_unknown_fields = bool(fields & ~sum(SampleField))
        self.after_address = _bytes_of(fields, f.ID | f.STREAM_ID | f.CPU | f.PERIOD)
        self.is_group = bool(read & ReadFormat.GROUP)
        self.read_times = _bytes_of(read, ReadFormat.TIME_ENABLED | ReadFormat.TIME_RUNNING)
        self.read_member = 8 + _bytes_of(read, ReadFormat.ID | ReadFormat.LOST)
        self.may_hold_vtable_loads = attr.type != perf.TYPE_TRACEPOINT
        self.branch_header = _bytes_of(attr.branch_sample_type, BranchSampling.HW_INDEX)
        self.may_have_counters = may_have_counters
        self.flags = events.FILTERED_BRANCHES if attr.filters_branches else 0
        self.user_registers = 8 * attr.user_registers.bit_count()
        self.after_stack = 8 * bool(fields & (f.WEIGHT | f.WEIGHT_STRUCT))
        self.after_stack += _bytes_of(fields, f.DATA_SRC | f.TRANSACTION)
        self.interrupt_registers = 8 * attr.interrupt_registers.bit_count()
        pages = f.DATA_PAGE_SIZE | f.CODE_PAGE_SIZE
        self.after_registers = _bytes_of(fields, f.PHYS_ADDR | f.CGROUP | pages)


@cython.final
@cython.cclass
class SampleDecoder:
    """Gathers samples until `take_batch`. Unless `is_timed`, a sample's place is its time."""

    layouts: list[SampleLayout]
    layout_of_id: dict[int, SampleLayout]
    #: Where a sample names its event, or -1 if there is no need to look.
    id_offset: cython.Py_ssize_t
    is_timed: cython.bint
    keeps_frames: cython.bint
    batch: BatchBuilder
    has_call_stacks = cython.declare(cython.bint, visibility="readonly")

    def __init__(
        self, attrs: Sequence[Attr], attr_of_id: dict[int, int], is_timed: bool, keeps_frames: bool
    ) -> None:
        has_counters = any(attr.branch_sample_type & BranchSampling.COUNTERS for attr in attrs)
        self.layouts = [SampleLayout(attr, has_counters) for attr in attrs]
        self.layout_of_id = {key: self.layouts[number] for key, number in attr_of_id.items()}
        self.is_timed, self.keeps_frames = is_timed, keeps_frames
        self.batch = BatchBuilder(0)
        self.id_offset = -1
        if len(attrs) > 1 and attrs[0].sample_type & IDENTIFIER:
            self.id_offset = 0
        elif len(attrs) > 1 and attrs[0].sample_type & SampleField.ID:
            self.id_offset = _bytes_of(attrs[0].sample_type, IP | TID | TIME | ADDR)

    def take_batch(self) -> events.Samples:
        samples: events.Samples = self.batch.finish()
        self.batch = BatchBuilder(len(samples.source) * 9 // 8)
        return samples

    def events_with_samples(self) -> int:
        count = 0
        layout: SampleLayout
        for layout in self.layouts:
            count += layout.has_samples
        return count

    @cython.cfunc
    def find_layout(self, cursor: Cursor) -> SampleLayout:
        if not self.layouts:
            raise cursor.corrupt("a sample comes with no description of its event")
        if self.id_offset < 0:
            return self.layouts[0]
        start: cython.Py_ssize_t = cursor.position
        cursor.skip(self.id_offset)
        key: u64 = cursor.uint64()
        layout = self.layout_of_id.get(key) if key else self.layouts[0]
        if layout is None:
            raise cursor.corrupt(f"a sample is of event {key}, which the file does not describe")
        cursor.seek(start)
        return layout

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode(self, cursor: Cursor, end: cython.Py_ssize_t, misc: u16, place: u64) -> cython.int:
        """The sample whose body lies between the cursor and `end`."""
        start: cython.Py_ssize_t = cursor.position
        layout: SampleLayout = self.find_layout(cursor)
        fields: u64 = layout.fields
        if fields & IDENTIFIER:
            cursor.skip(8)
        ip: u64 = cursor.uint64() if fields & IP else 0
        pid: u32 = cython.cast(u32, cursor.uint64()) if fields & TID else UNKNOWN_PID
        time: u64 = cursor.uint64() if fields & TIME else 0
        address: u64 = cursor.uint64() if fields & ADDR else 0
        if address:
            self.batch.add_access(ip, address)
        cursor.skip(layout.after_address)
        if fields & READ:
            members: u64 = _count(cursor, end, layout.read_member) if layout.is_group else 1
            cursor.skip(layout.read_times + members * layout.read_member)
        if fields & CALLCHAIN:
            self.decode_call_chain(cursor, end)
        if fields & RAW:
            self.decode_raw(cursor, layout)
        if fields & BRANCH_STACK:
            self.decode_branches(cursor, end, layout)
        _skip_last_fields(cursor, end, layout)
        if cursor.position > end or (cursor.position < end and not layout.has_unknown_fields):
            used: cython.Py_ssize_t = cursor.position - start
            cursor.seek(start - 2)  # To point at the size, which ends the header.
            cursor.skip(2)
            raise cursor.corrupt(f"a sample has {end - start} bytes, but its fields take {used}")

        mode: u16 = misc & MODE_MASK
        flags: u8 = layout.flags | (IN_KERNEL if mode and mode != USER_MODE else 0)
        layout.has_samples = True
        self.batch.end_sample(pid, time if self.is_timed else place, ip, 1, flags)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_call_chain(self, cursor: Cursor, end: cython.Py_ssize_t) -> cython.int:
        count: u64 = _count(cursor, end, 8)
        self.has_call_stacks |= count > 0
        entries: cython.p_const_uchar = cursor.claim(8 * count)
        i: u64
        for i in range(count if self.keeps_frames else 0):
            if load64(entries + 8 * i) < CONTEXT_MAX:
                self.batch.frame.push(load64(entries + 8 * i))
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_raw(self, cursor: Cursor, layout: SampleLayout) -> cython.int:
        size: u64 = cursor.fitting(cursor.uint32(), 1)
        if size % VTABLE_LOAD != cython.sizeof(VTABLE_LOADS) or not layout.may_hold_vtable_loads:
            cursor.skip(size)
        elif cursor.uint32() != VTABLE_LOADS:
            cursor.skip(size - cython.sizeof(VTABLE_LOADS))
        else:
            for _ in range(size // VTABLE_LOAD):
                ip: u64 = cursor.uint64()
                self.batch.add_access(ip, cursor.uint64())
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_branches(
        self, cursor: Cursor, end: cython.Py_ssize_t, layout: SampleLayout
    ) -> cython.int:
        count: u64 = _count(cursor, end, BRANCH_ENTRY)
        cursor.skip(layout.branch_header)
        entries: cython.p_const_uchar = cursor.claim(BRANCH_ENTRY * count)
        batch: BatchBuilder = self.batch
        batch.reserve_branches(count)
        row: cython.Py_ssize_t = batch.branches
        i: u64
        for i in range(count):
            entry: cython.p_const_uchar = entries + BRANCH_ENTRY * i
            batch.set_branch(row, load64(entry), load64(entry + 8))
            if not load64(entry + 16) & NOT_TAKEN:
                row += 1
        batch.branches = row
        # A word of counters for each entry follows if any event of the sample's group asked for
        # them. Groups are described at the end of a file, which may be lost, so the size decides.
        if layout.may_have_counters and not _holds_only_last_fields(cursor, end, layout):
            cursor.skip(8 * count)
        return 0


def next_record(
    cursor: Cursor,
    wanted: frozenset[int],
    decoder: SampleDecoder | None,
    place: u64,
    counts: U64sOut,
) -> tuple[int, int, int, bytes] | None:
    """The offset, type, misc and body of the next record of a `wanted` type.

    Samples on the way go to `decoder`, if there is one; `place` is the position of the cursor's
    first byte among all records. None means that no whole record is left. Each record is added
    to `counts`, if that has a place for its type.
    """
    while cursor.remaining() >= HEADER:
        start: cython.Py_ssize_t = cursor.position
        kind: u32 = cursor.uint32()
        misc: u16 = cursor.uint16()
        size: u16 = cursor.uint16()
        if size < HEADER:
            raise cursor.corrupt(f"a record's size is {size}, less than its own 8-byte header")
        if size - HEADER > cursor.remaining():
            cursor.seek(start)
            break
        if kind < len(counts):
            counts[kind] += 1
        if kind != SAMPLE and kind in wanted:
            return start, kind, misc, cursor.take(size - HEADER)
        if kind == SAMPLE and decoder is not None:
            decoder.decode(cursor, start + size, misc, place + start)
        cursor.seek(start + size)
    return None


@cython.cfunc
@cython.exceptval(-1, check=False)
def _skip_last_fields(cursor: Cursor, end: cython.Py_ssize_t, layout: SampleLayout) -> cython.int:
    # Registers follow a word that names their ABI, unless it is 0.
    if layout.fields & REGS_USER and cursor.uint64():
        cursor.skip(layout.user_registers)
    if layout.fields & STACK_USER:
        size: u64 = _count(cursor, end, 1)
        cursor.skip(size + 8 if size else 0)
    cursor.skip(layout.after_stack)
    if layout.fields & REGS_INTR and cursor.uint64():
        cursor.skip(layout.interrupt_registers)
    cursor.skip(layout.after_registers)
    if layout.fields & AUX:
        cursor.skip(_count(cursor, end, 1))
    return 0


@cython.cfunc
def _holds_only_last_fields(
    cursor: Cursor, end: cython.Py_ssize_t, layout: SampleLayout
) -> cython.bint:
    start: cython.Py_ssize_t = cursor.position
    try:
        _skip_last_fields(cursor, end, layout)
        return cursor.position == end or layout.has_unknown_fields
    except CorruptError:
        return False
    finally:
        cursor.seek(start)


@cython.cfunc
def _count(cursor: Cursor, end: cython.Py_ssize_t, bytes_each: u64) -> u64:
    """Read the number of items that follow in a record that ends at `end`."""
    count: u64 = cursor.uint64()
    left: u64 = max(end - cursor.position, 0)
    if count > left or count * bytes_each > left:
        raise cursor.corrupt(f"a count of {count} cannot fit the {left} bytes left in its sample")
    return count
