"""AArch64."""

import numpy as np

from postlink.arch.aarch64 import decoding, effects
from postlink.arch.aarch64.patch_sites import Arm64PatchSites
from postlink.arch.base import Architecture, ThunkSizes
from postlink.arch.catalog import Catalog, WordCatalog
from postlink.arch.instructions import Instructions
from postlink.arch.mapping_symbols import Encoding, encodings
from postlink.arch.patch_sites import PatchSites
from postlink.core.arrays import Addresses, Array, Mask


class AArch64(Architecture):
    name = "AArch64"
    address_sizes = (8,)
    registers = effects.REGISTERS
    low_half_span = effects.PAGE
    has_mapping_symbols = True
    has_sample_profiles = True
    thunk_sizes = ThunkSizes(jump=4, argument=8, alignment=4)

    def decode(self, starts: Addresses, sizes: Array) -> Instructions:
        return decoding.sweep(self.file, starts, sizes)

    def disassemble(self, code: bytes, address: int) -> str:
        import capstone

        decoded = capstone.Cs(capstone.CS_ARCH_ARM64, 0).disasm_lite(code, address)
        texts = (f"{mnemonic} {operands}".strip() for _, _, mnemonic, operands in decoded)
        return next(texts, super().disassemble(code, address))

    def catalog(self) -> Catalog:
        return WordCatalog(self.file, self.decode, lambda word, _: effects.effect_of(word))

    def may_point_to_instruction(self, pointers: Addresses) -> Mask:
        is_code = encodings(self.file, pointers, Encoding.CODE) != Encoding.DATA
        return np.array(is_code & (pointers % decoding.WIDTH == 0))

    @property
    def patch_sites(self) -> PatchSites:
        return Arm64PatchSites(self.file)
