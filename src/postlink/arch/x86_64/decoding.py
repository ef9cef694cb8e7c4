"""x86-64 instructions, one at a time, through iced-x86."""

from functools import cache

from postlink.arch.flow import Flow
from postlink.arch.x86_64 import apx


def decode_one(code: bytes, address: int) -> tuple[int, int, int]:
    """The size, flow and direct target of the instruction that `code` starts with."""
    if code.startswith(b"\xf3\x0f\x1e\xfa"):  # endbr64 opens most functions of some systems.
        return 4, Flow.PLAIN, 0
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
