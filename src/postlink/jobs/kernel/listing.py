"""A few instructions as text, with names for the addresses in them."""

import re
from typing import NamedTuple

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.objfile.base import PROGBITS, ObjectFile, Section, SectionFlag
from postlink.tables.kernel.landmarks import rows_with_prefix
from postlink.tables.kernel.memory import describe_place

_THUNK_PREFIX = "__x86_"
LONGEST_INSTRUCTION, _LONGEST_CALL = 15, 8
CUT_OFF = "(cut off, or no instruction)"
# An operand in memory that is only an address, as a RIP-relative one is shown.
_MEMORY = re.compile(r"(?<=[ ,*:])0x[0-9a-f]{5,16}(?=,|$)")


class Instruction(NamedTuple):
    address: int
    code: bytes
    #: Where a direct branch goes; otherwise 0.
    target: int


def bytes_at(file: ObjectFile, address: int, size: int) -> bytes:
    return file.read_bytes(np.array([address], np.uint64), size).tobytes()


def follows_a_call(file: ObjectFile, address: int) -> bool:
    starts = np.uint64(address) - np.arange(_LONGEST_CALL, 1, -1, dtype=np.uint64)
    found = architecture_of(file).decode(starts, np.ones(len(starts), np.uint64))
    ends_there = found.address + found.size.astype(np.uint64) == address
    return bool((ends_there & found.having(Flow.CALL, Flow.INDIRECT_CALL)).any())


def split_instructions(file: ObjectFile, code: bytes, address: int) -> list[Instruction]:
    """Bytes that need not be the file's, as its machine would run them at `address`."""
    loose = ObjectFile(memoryview(code), file.name)
    loose.machine, flags = file.machine, SectionFlag.ALLOC | SectionFlag.EXECUTE
    loose.sections = [Section(0, "", PROGBITS, flags, address, 0, len(code))]
    found = architecture_of(loose).decode(np.array([address], np.uint64), np.array([len(code)]))
    rows = zip(found.address.tolist(), found.size.tolist(), found.target.tolist(), strict=True)
    return [Instruction(at, code[at - address :][:size], target) for at, size, target in rows]


def spell(file: ObjectFile, instruction: Instruction) -> str:
    text = architecture_of(file).disassemble(instruction.code, instruction.address)
    if text == instruction.code.hex(" "):
        return CUT_OFF
    if not instruction.target:
        return _MEMORY.sub(lambda match: describe_place(file, int(match[0], 16)), text)
    name = describe_target(file, instruction.target)
    return re.sub(r"#?(0x)?[0-9a-f]+$", lambda _: name, text)


def describe_target(file: ObjectFile, address: int) -> str:
    """A thunk goes by its own name, not by that of the array which it is in."""
    rows = rows_with_prefix(file, _THUNK_PREFIX)
    names = file.symbols.names.take(rows[file.symbols.address[rows] == address])
    own = (name for name in names if "thunk" in name and not name.endswith("_array"))
    return next(own, None) or describe_place(file, address)
