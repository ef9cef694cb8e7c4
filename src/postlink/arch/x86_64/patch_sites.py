"""The instructions that an x86 kernel patches."""

from typing import NamedTuple

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.patch_sites import JumpLabels, PatchSites, holds
from postlink.arch.x86_64 import opcodes as op
from postlink.core.arrays import Addresses, Array, Mask
from postlink.objfile.base import ObjectFile

RETURN_THUNK, INDIRECT_THUNK_PREFIX = "__x86_return_thunk", "__x86_indirect_thunk_"
#: The `ud1` that follows the jump of a static call's trampoline.
TRAMPOLINE_SIGNATURE = b"\x0f\xb9\xcc"
SHORT_LABELS, LONG_LABELS = (op.NOP2, op.SHORT_JMP), (op.NOP5, op.JMP)
LOCK_PREFIXES = (op.LOCK, op.OPERAND_SIZE + op.LOCK)
PADDED_BRANCH = np.dtype([("opcode", "S1"), ("distance", "<i4"), ("traps", "S3")])


class NearBranches(NamedTuple):
    site: Addresses
    #: Values of `Flow`; `PLAIN` where there is no branch with a 32-bit displacement.
    flow: Array
    target: Addresses

    def take(self, rows: Array) -> "NearBranches":
        return NearBranches(self.site[rows], self.flow[rows], self.target[rows])


class X86PatchSites(PatchSites):
    bug = op.UD2
    nop = op.NOP5
    ftrace_callee = "__fentry__"
    instruction_size = None

    def jump_labels(self, sites: Addresses, targets: Addresses) -> JumpLabels:
        file = self.file
        short_nop, short_jump, long_nop, long_jump = (
            holds(file, sites, start) for start in (*SHORT_LABELS, *LONG_LABELS)
        )
        is_astray = short_nop & out_of_short_reach(sites, targets)
        is_astray |= short_jump & (short_targets(file, sites) != targets)
        is_astray |= long_jump & (branches_at(file, sites).target != targets)
        return JumpLabels(short_nop | long_nop, short_jump | long_jump, is_astray)

    def is_call(self, sites: Addresses) -> Mask:
        return np.array(branches_at(self.file, sites).flow == Flow.CALL)


def out_of_short_reach(sites: Addresses, targets: Addresses) -> Mask:
    distance = (targets - sites).view(np.int64) - op.SHORT_SIZE
    return np.array(distance != distance.astype(np.int8))


def short_targets(file: ObjectFile, jumps: Addresses) -> Addresses:
    distance = file.read_bytes(jumps, op.SHORT_SIZE)[:, 1].astype(np.int8).astype(np.int64)
    return jumps + (distance + op.SHORT_SIZE).view(np.uint64)


def branches_at(file: ObjectFile, sites: Addresses) -> NearBranches:
    """What the kernel would find at each site, whether or not an instruction starts there."""
    code = file.read_bytes(sites, op.NEAR_SIZE + 2)  # With a prefix and an escape.
    prefixed = code[:, 0] == ord(op.CS)  # It makes room for the longer form of a retpoline call.
    code[prefixed, :-1] = code[prefixed, 1:]
    opcode = code[:, 0]
    conditional = (opcode == op.ESCAPE) & (code[:, 1] & op.JCC_MASK == op.JCC)
    flow = np.select(
        [~file.is_code(sites), opcode == ord(op.CALL), opcode == ord(op.JMP), conditional],
        [Flow.PLAIN, Flow.CALL, Flow.JUMP, Flow.CONDITIONAL_JUMP],
        Flow.PLAIN,
    )
    displacement = np.where(conditional[:, None], code[:, 2:6], code[:, 1:5]).view("<i4").ravel()
    distance = displacement.astype(np.int64) + op.NEAR_SIZE + prefixed + conditional
    return NearBranches(sites, flow, (sites + distance.view(np.uint64)) * (flow != Flow.PLAIN))


def padded_branches(sites: Addresses, target: int, is_call: bool) -> bytes:
    """A `PADDED_BRANCH` for each site."""
    code = np.zeros(len(sites), PADDED_BRANCH)
    code["opcode"] = op.CALL if is_call else op.JMP
    code["distance"] = (np.uint64(target) - sites).view(np.int64) - op.NEAR_SIZE
    code["traps"] = op.INT3 * PADDED_BRANCH["traps"].itemsize
    return code.tobytes()
