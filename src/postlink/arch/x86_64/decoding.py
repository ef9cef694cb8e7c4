"""Decodes x86-64 code: common instructions by tables, the rest through iced-x86."""

from functools import cache
from typing import Any

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions, iter_runs
from postlink.arch.x86_64 import apx
from postlink.arch.x86_64._splitter import Splitter
from postlink.core.arrays import Addresses, Array, group_starts
from postlink.objfile.base import ObjectFile


def sweep(file: ObjectFile, starts: Addresses, sizes: Array) -> Instructions:
    return _split(file, starts, sizes, numbers_shapes=False)[0]


def sweep_shapes(
    file: ObjectFile, starts: Addresses, sizes: Array
) -> tuple[Instructions, Array, list[bytes]]:
    """With the shapes, which `word` numbers, and their templates; see `Splitter`.

    `target` also has the addresses of RIP-relative operands.
    """
    rows, splitter = _split(file, starts, sizes, numbers_shapes=True)
    return rows, *splitter.finish_shapes()


def _split(
    file: ObjectFile, starts: Addresses, sizes: Array, numbers_shapes: bool
) -> tuple[Instructions, Splitter]:
    code_size = min(int(np.asarray(sizes, np.uint64).sum()), len(file.data))
    splitter = Splitter(decode_one, numbers_shapes, code_size)
    present = np.zeros(len(starts), bool)
    for rows, section, begin, end in iter_runs(file, starts, sizes):
        splitter.add(file.cursor(section), section.address, begin, end)
        present[rows] = True
    counts = np.zeros(len(starts), np.int64)
    address, size, flow, target, word, counts[present] = splitter.finish()
    zeros = np.zeros(len(size), np.uint8)
    first = group_starts(counts)
    return Instructions(address, size, flow, target, first, zeros, word, zeros), splitter


def decode_one(code: bytes, address: int) -> tuple[int, int, int]:
    """The size, flow and direct target of the instruction that `code` starts with."""
    import iced_x86

    instruction = iced_x86.Decoder(64, code, ip=address).decode()
    size = instruction.len
    if instruction.is_invalid and (older := apx.stand_in(code)):
        instruction = iced_x86.Decoder(64, older[0], ip=(address + older[1]) % 2**64).decode()
        size = instruction.len + older[1]
    if instruction.is_invalid or size > len(code):
        return 1, Flow.INVALID, 0
    flow, target = (
        _flows().get(instruction.flow_control, Flow.PLAIN),
        instruction.near_branch_target,
    )
    if instruction.flow_control == iced_x86.FlowControl.CALL and not instruction.is_call_near:
        flow = Flow.PLAIN  # syscall and vmcall come back like any instruction.
    elif instruction.mnemonic == iced_x86.Mnemonic.XBEGIN:
        flow = Flow.CONDITIONAL_JUMP
    elif instruction.mnemonic == iced_x86.Mnemonic.INT3:
        flow = Flow.TRAP
    return size, flow, target


def disassemble(code: bytes, address: int) -> str | None:
    import iced_x86

    instruction = iced_x86.Decoder(64, code, ip=address).decode()
    return None if instruction.is_invalid else str(_formatter().format(instruction))


@cache
def _formatter() -> Any:
    """As objdump writes instructions."""
    import iced_x86

    formatter = iced_x86.Formatter(iced_x86.FormatterSyntax.GAS)
    formatter.uppercase_hex = formatter.branch_leading_zeros = False
    return formatter


@cache
def _flows() -> dict[object, Flow]:
    from iced_x86 import FlowControl

    return {
        FlowControl.CALL: Flow.CALL,
        FlowControl.INDIRECT_CALL: Flow.INDIRECT_CALL,
        FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
        FlowControl.CONDITIONAL_BRANCH: Flow.CONDITIONAL_JUMP,
        FlowControl.INDIRECT_BRANCH: Flow.INDIRECT_JUMP,
        FlowControl.RETURN: Flow.RETURN,
        FlowControl.EXCEPTION: Flow.TRAP,
    }
