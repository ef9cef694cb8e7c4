"""The instructions that an arm64 kernel patches."""

import numpy as np

from postlink.arch.aarch64.decoding import A64, NOP, WIDTH
from postlink.arch.flow import Flow
from postlink.arch.patch_sites import JumpLabels, PatchSites, holds
from postlink.arch.patterns import classify
from postlink.core.arrays import Addresses, Array, Mask

_BRK_BUG = 0xD4210000  # brk #0x800


class Arm64PatchSites(PatchSites):
    bug = _BRK_BUG.to_bytes(WIDTH, "little")
    nop = NOP.to_bytes(WIDTH, "little")
    ftrace_callee = None
    instruction_size = WIDTH

    def jump_labels(self, sites: Addresses, targets: Addresses) -> JumpLabels:
        file, (flow, target) = self.file, self._branches_at(sites)
        is_jump = (flow == Flow.JUMP) & file.is_code(sites)
        is_astray = is_jump & (target != targets)
        if file.is_relocatable:  # A jump to another section is left to the loader.
            is_astray &= file.section_at(sites) == file.section_at(targets)
        return JumpLabels(holds(file, sites, self.nop), is_jump, is_astray)

    def is_call(self, sites: Addresses) -> Mask:
        return np.array(self._branches_at(sites)[0] == Flow.CALL)

    def _branches_at(self, sites: Addresses) -> tuple[Array, Addresses]:
        words = self.file.read_bytes(sites, WIDTH).view("<u4").ravel()
        return classify(sites, words, np.full(len(sites), A64.encoding), [A64])
