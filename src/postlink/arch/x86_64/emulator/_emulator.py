"""Runs a stopped thread ahead on a private copy of its state, and lists the branches it takes.

The emulator itself only moves data and follows branches; `stubs` does the arithmetic. Nothing that
happens here is seen by the traced program.
"""

import time
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.arch.x86_64.emulator._decoder import Decoder
from cython.cimports.postlink.arch.x86_64.emulator._memory import (
    MOST_PAGES,
    PAGE_SIZE,
    Memory,
    Page,
)
from cython.cimports.postlink.arch.x86_64.emulator.operation import Kind, Operation, Stub
from cython.cimports.postlink.arch.x86_64.emulator.stretch import ROW
from cython.cimports.postlink.core.native import (
    GOLDEN_RATIO,
    U8sOut,
    U32sOut,
    U64sOut,
    i64,
    u8,
    u32,
    u64,
)

from postlink.arch.x86_64.emulator import state, stubs
from postlink.arch.x86_64.emulator.arena import Arena
from postlink.core.arrays import Addresses


class End(Enum):
    """Why the emulator stopped. The state's `rip` is then the instruction that it did not run."""

    BUDGET = 0
    SYSTEM_CALL = 1
    #: An instruction that only the real thread can run, or one that would fault.
    OBSTACLE = 2
    #: The code itself cannot be read.
    UNREADABLE = 3
    DEADLINE = 4


class Stretch(NamedTuple):
    """What one run of the emulator saw. Its arrays last until the next run."""

    end: End
    #: Oldest first. `stretch.pxd` names the columns of these two.
    branches: Addresses
    loads: Addresses
    instructions: int
    #: Cache lines that no recent burst touched: those met out of order, and those met in a run.
    missed_lines: int
    streamed_lines: int
    #: The part of the budget that was used.
    work: int
    #: Whether a page of code was new to this process, or had changed.
    met_new_code: bool


#: A budget is counted in instructions. Fetching a page takes about as long as this many.
PAGE_WORK = cython.declare(i64, 250)
MOST_WORK = 1 << 15
#: The instructions between two looks at the clock.
CLOCK_INTERVAL = cython.declare(u64, 128)

RAX = cython.declare(cython.int, state.SLOT["rax"])
RCX = cython.declare(cython.int, state.SLOT["rcx"])
RDX = cython.declare(cython.int, state.SLOT["rdx"])
RSI = cython.declare(cython.int, state.SLOT["rsi"])
RDI = cython.declare(cython.int, state.SLOT["rdi"])
RBP = cython.declare(cython.int, state.SLOT["rbp"])
RSP = cython.declare(cython.int, state.SLOT["rsp"])
RIP = cython.declare(cython.int, state.SLOT["rip"])
FLAGS = cython.declare(cython.int, state.SLOT["flags"])
ZERO = cython.declare(cython.int, state.SLOT["zero"])
ARITHMETIC_FLAGS = cython.declare(u64, state.ARITHMETIC_FLAGS)
ZERO_FLAG = cython.declare(u64, state.ZERO_FLAG)
FIXED_FLAGS = cython.declare(u64, state.FIXED_FLAGS)
MXCSR_WORD = cython.declare(cython.int, state.MXCSR // 8)
MXCSR_BITS = cython.declare(u64, 0xFFFF)
MXCSR_NO_TRAPS = cython.declare(u64, state.MXCSR_MASK_ALL_EXCEPTIONS)
LONGEST_INSTRUCTION = cython.declare(u64, 15)
GUESSES = cython.declare(u64, 1 << 22)

#: Entry n keeps the low n bytes of a word.
LOW_BYTES = cython.declare(u64[17], [(1 << 8 * min(n, 8)) - 1 for n in range(17)])


@cython.final
@cython.cclass
class Emulator:
    state = cython.declare(object, visibility="readonly")
    decoder: Decoder
    memory: Memory
    registers: cython.pointer[u64]
    operand: cython.pointer[u8]
    enter: Stub
    leave: Stub
    #: The operation last seen at each place, by a page's fingerprint plus the offset in it.
    guesses: U32sOut
    branch_rows: Any
    load_rows: Any
    branches: U64sOut
    loads: U64sOut
    branch_count: cython.Py_ssize_t
    load_count: cython.Py_ssize_t
    instructions: i64
    deadline: cython.double
    has_decoded: cython.bint
    saved_at: u64
    saved_vectors: Any
    fingerprints: dict[int, int]
    met_new_code: cython.bint

    def __init__(self, process_vm_readv: int, pread: int) -> None:
        flags, arena = stubs.cpu_flags(), Arena()
        self.decoder = Decoder(arena, stubs.StubWriter(flags))
        self.memory = Memory(process_vm_readv, pread)
        self.state = state.State(arena.wide_offsets() if "avx512f" in flags else None)
        view: U8sOut = self.state.bytes
        self.registers = cython.cast(cython.pointer[u64], cython.address(view[0]))
        operand_at: cython.Py_ssize_t = state.OPERAND
        self.operand = cython.address(view[operand_at])
        enter: cython.size_t
        leave: cython.size_t
        enter, leave = arena.mxcsr_stubs()
        self.enter, self.leave = cython.cast(Stub, enter), cython.cast(Stub, leave)
        # Written now: to clear a huge page at its first use would stall a thread for milliseconds.
        self.guesses = np.full(GUESSES + PAGE_SIZE, 0, np.uint32)
        self.branch_rows = np.zeros((MOST_WORK, ROW), np.uint64)
        self.load_rows = np.zeros((MOST_WORK, ROW), np.uint64)
        self.branches, self.loads = self.branch_rows.ravel(), self.load_rows.ravel()

    def look_at(
        self,
        tid: int,
        pagemap: int,
        read_absent: Callable[[int], bytes],
        fingerprints: dict[int, int],
    ) -> None:
        """Start on a fresh copy of a thread's memory.

        `pagemap` is its open /proc file, and `read_absent` gives a page that is not present, or
        nothing. `fingerprints` is kept for each process, and starts out empty.
        """
        self.memory.reset(tid, pagemap, read_absent)
        self.fingerprints, self.saved_at = fingerprints, 0

    def run(self, budget: int, deadline: float = float("inf")) -> Stretch:
        """Go on from `state`, at most until `time.monotonic` passes the deadline."""
        self.branch_count = self.load_count = self.instructions = 0
        self.deadline, self.met_new_code = deadline, False
        end = End.OBSTACLE
        if not self.registers[FLAGS] & state.DIRECTION_FLAG:
            self.registers[FLAGS] &= ARITHMETIC_FLAGS
            self.enter(self.registers)
            try:
                end = self.loop(min(budget, MOST_WORK))
            finally:
                self.leave(self.registers)
        return Stretch(
            end,
            self.branch_rows[: self.branch_count],
            self.load_rows[: self.load_count],
            self.instructions,
            self.memory.missed_lines,
            self.memory.streamed_lines,
            self.work(),
            self.met_new_code,
        )

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def work(self) -> i64:
        return self.instructions + PAGE_WORK * self.memory.page_count

    @cython.cfunc
    def loop(self, budget: i64) -> Any:
        page: cython.pointer[Page] = cython.NULL
        while self.work() < budget:
            if self.has_decoded or self.instructions % CLOCK_INTERVAL == CLOCK_INTERVAL - 1:
                self.has_decoded = False
                if time.monotonic() > self.deadline:
                    return End.DEADLINE
            ip: u64 = self.registers[RIP]
            if page == cython.NULL or page.number != ip // PAGE_SIZE + 1:
                page = self.memory.page_at(ip)
                if page == cython.NULL:
                    return End.BUDGET if self.memory.page_count == MOST_PAGES else End.UNREADABLE
                if not page.fingerprint:
                    self.take_fingerprint(page)
            operation = self.operation_at(page, ip)
            self.registers[RIP] = ip + operation.length
            if not self.execute(operation, ip):
                self.registers[RIP] = ip
                if self.memory.page_count == MOST_PAGES:
                    return End.BUDGET
                return End.SYSTEM_CALL if operation.kind == Kind.SYSTEM_CALL else End.OBSTACLE
            self.instructions += 1
        return End.BUDGET

    @cython.cfunc
    def take_fingerprint(self, page: cython.pointer[Page]) -> cython.int:
        words = cython.cast(cython.pointer[u64], page.data)
        total: u64 = 0
        weighted: u64 = 0
        i: cython.int
        for i in range(PAGE_SIZE // 8):
            total += words[i]
            weighted += total
        page.fingerprint = (weighted * GOLDEN_RATIO) >> 32 | 1
        if self.fingerprints.get(page.number) != page.fingerprint:
            self.fingerprints[page.number] = page.fingerprint
            self.met_new_code = True
        return 0

    @cython.cfunc
    @cython.inline
    @cython.boundscheck(False)
    @cython.initializedcheck(False)
    def operation_at(self, page: cython.pointer[Page], ip: u64) -> cython.pointer[Operation]:
        """A guess is checked against the bytes that are there now, so code is free to change."""
        offset: u64 = ip % PAGE_SIZE
        code = cython.declare(u64[2])
        available: u64 = LONGEST_INSTRUCTION
        if offset + 16 <= PAGE_SIZE:
            memcpy(code, page.data + offset, 16)
        elif not self.memory.copy(ip, cython.cast(cython.pointer[u8], code), 16, False):
            available = PAGE_SIZE - offset
        place: u64 = (page.fingerprint & (GUESSES - 1024)) + offset
        operation = self.decoder.operations + self.guesses[place]
        length: u64 = operation.length
        if (
            not 0 < length <= available
            or code[0] & LOW_BYTES[length] != operation.code[0]
            or (length > 8 and code[1] & LOW_BYTES[length - 8] != operation.code[1])
        ):
            number: u32 = self.decoder.find(cython.cast(cython.pointer[u8], code), available)
            self.guesses[place], self.has_decoded = number, True
            operation = self.decoder.operations + number
        return operation

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def execute(self, operation: cython.pointer[Operation], ip: u64) -> cython.bint:
        """False if the operation cannot be carried out here."""
        registers = self.registers
        kind: cython.int = operation.kind
        address: u64 = (
            registers[operation.segment]
            + registers[operation.base]
            + (registers[operation.index] << operation.scale)
            + operation.displacement
        )
        source: u64 = address
        if operation.size:
            if kind <= Kind.NOTHING:
                return False
            if kind == Kind.STORE:
                return self.store(address, registers + operation.slot, operation.size)
            if not self.load(address, self.operand, operation.size):
                return False
            source = cython.cast(cython.pointer[u64], self.operand)[0]
            if operation.size == 8 and operation.base not in (RSP, RIP, ZERO):
                self.note_load(ip, address, source)
            elif operation.size < 8:
                source &= LOW_BYTES[operation.size]

        if kind == Kind.SET:
            registers[operation.slot] = source & LOW_BYTES[operation.width]
        elif kind in (Kind.NATIVE, Kind.DIVIDE, Kind.SIGNED_DIVIDE):
            if kind != Kind.NATIVE and not self.can_divide(operation, source):
                return False
            operation.stub(registers)
            if operation.writes_memory:
                return self.store(address, self.operand, operation.size)
        elif kind == Kind.BRANCH_IF:
            flags: u64 = registers[FLAGS]
            # Carry, overflow, parity, zero and sign, packed as a row of the truth table.
            row: u64 = flags & 0x5 | flags >> 10 & 0x2 | flags >> 3 & 0x18
            if operation.condition >> row & 1:
                self.branch(ip, source, 0)
        elif kind == Kind.JUMP:
            self.branch(ip, source, 0)
        elif kind == Kind.PUSH:
            return self.push(source)
        elif kind == Kind.POP:
            return self.pop(registers[RSP], registers + operation.slot)
        elif kind == Kind.POP_TO_MEMORY:
            return self.pop_to_memory(address)
        elif kind == Kind.LEAVE:
            return self.pop(registers[RBP], registers + RBP)
        elif kind == Kind.CALL:
            if not self.push(registers[RIP]):
                return False
            self.branch(ip, source, registers[RIP])
        elif kind == Kind.RETURN:
            if not self.pop(registers[RSP], registers + RIP):
                return False
            registers[RSP] += operation.displacement
            self.branch(ip, registers[RIP], 0)
        elif kind in (Kind.COPY_STRING, Kind.FILL_STRING):
            return self.string(operation, ip)
        elif kind == Kind.SCAN_STRING:
            self.scan(operation, ip)
        elif kind == Kind.BRANCH_IF_NO_COUNT:
            if not registers[RCX]:
                self.branch(ip, source, 0)
        elif kind != Kind.NOTHING:
            return self.move_state(kind, address, source)
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def move_state(self, kind: cython.int, address: u64, source: u64) -> cython.bint:
        """What runtimes and the dynamic linker do around calls into code that they do not know."""
        registers = self.registers
        if kind == Kind.PUSH_FLAGS:
            return self.push(registers[FLAGS] | FIXED_FLAGS)
        if kind == Kind.POP_FLAGS:
            if not self.load(registers[RSP], cython.address(source), 8):
                return False
            if source & ~ARITHMETIC_FLAGS != FIXED_FLAGS:
                return False
            return self.pop(registers[RSP], registers + FLAGS)
        if kind == Kind.LOAD_MXCSR and source <= MXCSR_BITS:
            self.leave(registers)
            registers[MXCSR_WORD] = source | MXCSR_NO_TRAPS
            self.enter(registers)
        elif kind == Kind.SAVE_VECTORS:
            self.saved_at, self.saved_vectors = address, self.state.bytes[state.MASKS :].copy()
        elif kind == Kind.RESTORE_VECTORS and address == self.saved_at != 0:
            self.state.bytes[state.MASKS :] = self.saved_vectors
        else:
            return False
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def load(self, address: u64, buffer: cython.p_void, size: u64) -> cython.bint:
        """Fills at least 8 bytes of `buffer`, of which only `size` have a meaning."""
        offset: u64 = address % PAGE_SIZE
        if size > 8 or offset > PAGE_SIZE - 8:
            return self.memory.copy(address, cython.cast(cython.pointer[u8], buffer), size, False)
        page = self.memory.page_at(address)
        if page != cython.NULL:
            memcpy(buffer, page.data + offset, 8)
        return page != cython.NULL

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def store(self, address: u64, buffer: cython.p_void, size: u64) -> cython.bint:
        offset: u64 = address % PAGE_SIZE
        if size != 8 or offset > PAGE_SIZE - 8:
            return self.memory.copy(address, cython.cast(cython.pointer[u8], buffer), size, True)
        page = self.memory.page_at(address)
        if page != cython.NULL:
            memcpy(page.data + offset, buffer, 8)
        return page != cython.NULL

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def push(self, value: u64) -> cython.bint:
        if not self.store(self.registers[RSP] - 8, cython.address(value), 8):
            return False
        self.registers[RSP] -= 8
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def pop(self, top: u64, register: cython.pointer[u64]) -> cython.bint:
        value: u64 = 0
        if not self.load(top, cython.address(value), 8):
            return False
        self.registers[RSP] = top + 8
        register[0] = value
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def pop_to_memory(self, address: u64) -> cython.bint:
        if self.load(self.registers[RSP], self.operand, 8) and self.store(address, self.operand, 8):
            self.registers[RSP] += 8
            return True
        return False

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    def branch(self, ip: u64, target: u64, return_address: u64) -> cython.void:
        row = cython.address(self.branches[ROW * self.branch_count])
        row[0], row[1], row[2], row[3] = ip, target, self.registers[RSP], return_address
        self.branch_count += 1
        self.registers[RIP] = target

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    def note_load(self, ip: u64, address: u64, value: u64) -> cython.void:
        row = cython.address(self.loads[ROW * self.load_count])
        row[0], row[1], row[2], row[3] = self.branch_count, ip, address, value
        self.load_count += 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def can_divide(self, operation: cython.pointer[Operation], source: u64) -> cython.bint:
        """Whether the quotient surely fits. If not, the division could trap in this process."""
        mask: u64 = LOW_BYTES[operation.width]
        divisor: u64 = (source if operation.size else self.registers[operation.slot]) & mask
        low: u64 = self.registers[RAX] & mask
        high: u64 = self.registers[RAX] >> 8 if operation.width == 1 else self.registers[RDX]
        if operation.kind == Kind.DIVIDE:
            return high & mask < divisor
        sign: u64 = mask ^ mask >> 1
        is_extended: cython.bint = high & mask == (mask if low & sign else 0)
        return is_extended and divisor != 0 and not (divisor == mask and low == sign)

    @cython.cfunc
    @cython.exceptval(check=False)
    def scan(self, operation: cython.pointer[Operation], ip: u64) -> cython.void:
        registers = self.registers
        if registers[RCX]:
            operation.stub(registers)
            registers[RDI] += operation.size
            registers[RCX] -= 1
            if registers[RCX] and not registers[FLAGS] & ZERO_FLAG:
                registers[RIP] = ip

    @cython.cfunc
    @cython.exceptval(check=False)
    def string(self, operation: cython.pointer[Operation], ip: u64) -> cython.bint:
        """Move up to 64 bytes. Like the CPU, come back to the instruction while more are left."""
        registers = self.registers
        width: u64 = operation.width
        count: u64 = min(registers[RCX], 64 // width) if operation.repeats else 1
        i: u64
        if operation.kind == Kind.FILL_STRING:
            for i in range(count):
                memcpy(self.operand + i * width, registers + RAX, width)
        else:
            if registers[RDI] - registers[RSI] < 64:
                count = min(count, 1)  # It reads what it has just written.
            if not self.memory.copy(registers[RSI], self.operand, count * width, False):
                return False
        if not self.memory.copy(registers[RDI], self.operand, count * width, True):
            return False
        registers[RDI] += count * width
        if operation.kind == Kind.COPY_STRING:
            registers[RSI] += count * width
        if operation.repeats:
            registers[RCX] -= count
            if registers[RCX]:
                registers[RIP] = ip
        return True
