"""x86-64."""

from postlink.arch.base import Architecture, ThunkSizes
from postlink.arch.catalog import Catalog
from postlink.arch.instructions import Instructions
from postlink.arch.patch_sites import PatchSites
from postlink.arch.x86_64 import decoding
from postlink.arch.x86_64.patch_sites import X86PatchSites
from postlink.arch.x86_64.registers import REGISTERS
from postlink.core.arrays import Addresses, Array


class X86_64(Architecture):
    name = "x86-64"
    address_sizes = (8,)
    registers = REGISTERS
    has_absolute_operands = True
    has_sample_profiles = True
    thunk_sizes = ThunkSizes(jump=5, argument=7, alignment=2)

    def decode(self, starts: Addresses, sizes: Array) -> Instructions:
        return decoding.sweep(self.file, starts, sizes)

    def disassemble(self, code: bytes, address: int) -> str:
        return decoding.disassemble(code, address) or super().disassemble(code, address)

    def catalog(self) -> Catalog:
        from postlink.arch.x86_64.catalog import X86Catalog  # iced-x86 is slow to load.

        return X86Catalog(self.file)

    @property
    def patch_sites(self) -> PatchSites:
        return X86PatchSites(self.file)
