"""What else an instruction may do, once a kernel has patched it or when it faults."""

import numpy as np

from postlink.arch.catalog import Translation
from postlink.arch.flow import Flow
from postlink.arch.steps import Op
from postlink.core.arrays import Addresses, Array, Mask, owners, totals
from postlink.objfile.base import ObjectFile
from postlink.program.control_flow import DIRECT_JUMPS

#: In place of the instruction at `site`, control may go on as `flow` says, with `growth` more
#: bytes on the stack. `Flow.INVALID` stands for code whose use of the stack is not known.
PATCH = np.dtype(
    [("site", np.uint64), ("target", np.uint64), ("growth", np.int64), ("flow", np.uint8)],
    align=True,
)
#: `size` bytes from `address` may be copied over those at `site`.
REPLACEMENT = np.dtype([("site", np.uint64), ("address", np.uint64), ("size", np.uint64)])


def patches_at(
    sites: Addresses, flow: Array | int, targets: Array | int = 0, growth: Array | int = 0
) -> Array:
    patches = np.zeros(len(sites), PATCH)
    patches["site"], patches["flow"] = sites, flow
    patches["target"], patches["growth"] = targets, growth
    return patches


def is_feature_test(file: ObjectFile, addresses: Addresses) -> Mask:
    """Whether each is in the code that tests a CPU's features before alternatives are applied."""
    return np.isin(
        file.section_at(addresses), [s.number for s in file.sections_named(".altinstr_aux")]
    )


def patches_from(replacements: Array, code: Translation, stack_pointer: int) -> Array:
    """What the replacements do, whose instructions `code` has."""
    rows, count = code.instructions, len(replacements)
    op, result, left, _, number = code.steps.T
    sets_stack = (op <= Op.LOSE) & (result == stack_pointer)
    moves_stack = sets_stack & (op == Op.ADD) & (left == stack_pointer)
    shape_of_step, shapes = owners(np.diff(code.first_step)), len(code.first_step) - 1
    pushed = totals(shape_of_step, np.maximum(-number, 0) * moves_stack, shapes)[code.shape]
    is_unknown = np.isin(code.shape, shape_of_step[sets_stack & ~moves_stack])
    growth = totals(rows.owner, pushed, count)

    own = replacements[rows.owner]
    is_inner = rows.target - own["address"] <= own["size"]
    is_jump, is_call = rows.having(*DIRECT_JUMPS), rows.having(Flow.CALL)
    # A subroutine or a loop may push any number of times.
    is_unknown |= is_inner & is_call
    is_unknown |= is_inner & is_jump & (rows.target <= rows.address) & (growth[rows.owner] > 0)
    flow = np.where(is_jump, Flow.JUMP, rows.flow)
    flow[is_inner & is_jump] = Flow.PLAIN
    flow[is_unknown] = Flow.INVALID
    kept = (flow != Flow.PLAIN) | (pushed > 0)
    return patches_at(own["site"], flow, rows.target, growth[rows.owner]).compress(kept)
