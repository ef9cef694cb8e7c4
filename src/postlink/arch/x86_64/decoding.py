"""Decodes x86-64 code: common instructions by tables, the rest through iced-x86."""

from functools import cache
from typing import Any

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions, iter_runs
from postlink.arch.x86_64 import apx
from postlink.arch.x86_64._splitter import Splitter
from postlink.arch.x86_64.opcodes import ENDBR64
from postlink.core.arrays import Addresses, Array, group_starts
from postlink.objfile.base import ObjectFile


def sweep(
    file: ObjectFile, starts: Addresses, sizes: Array, shapes: dict[bytes, int] | None = None
) -> Instructions:
    """`shapes` collects the distinct instructions, and `word` numbers them.

    `target` then also has the addresses of RIP-relative operands.
    """
    splitter = Splitter(
        decode_one, shapes, min(int(np.asarray(sizes, np.uint64).sum()), len(file.data)) // 3
    )
    present = np.zeros(len(starts), bool)
    for rows, section, begin, end in iter_runs(file, starts, sizes):
        spans = zip(begin.tolist(), end.tolist(), strict=True)
        splitter.add(file.cursor(section), section.address, spans)
        present[rows] = True
    counts = np.zeros(len(starts), np.int64)
    address, size, flow, target, word, counts[present] = splitter.finish()
    zeros = np.zeros(len(size), np.uint8)
    return Instructions(address, size, flow, target, group_starts(counts), zeros, word, zeros)


def decode_one(code: bytes, address: int) -> tuple[int, int, int]:
    """The size, flow and direct target of the instruction that `code` starts with."""
    if code.startswith(ENDBR64):  # It opens most functions of some systems.
        return len(ENDBR64), Flow.PLAIN, 0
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


def spell(code: bytes, address: int) -> str | None:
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
