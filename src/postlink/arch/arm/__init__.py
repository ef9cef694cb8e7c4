"""32-bit Arm and Thumb."""

import numpy as np

from postlink.arch.arm import decoding
from postlink.arch.arm.cortex_m import CortexM, is_cortex_m
from postlink.arch.arm.registers import REGISTERS
from postlink.arch.base import Architecture
from postlink.arch.catalog import Catalog, WordCatalog
from postlink.arch.instructions import Instructions
from postlink.arch.interrupts import Interrupts
from postlink.arch.mapping_symbols import Encoding, encodings
from postlink.core.arrays import Addresses, Array, Mask
from postlink.objfile.elf import ElfFile


class Arm(Architecture):
    name = "Arm"
    address_sizes = (4,)
    registers = REGISTERS
    low_half_span = 1 << 16
    has_mapping_symbols = True
    has_literal_pools = True
    uses_null_page = True
    pointer_tag = 1

    def decode(self, starts: Addresses, sizes: Array) -> Instructions:
        return decoding.sweep(self.file, starts, sizes)

    def catalog(self) -> Catalog:
        from postlink.arch.arm.effects import effect_of  # Capstone is slow to load.

        return WordCatalog(self.file, self.decode, effect_of)

    @property
    def interrupts(self) -> Interrupts | None:
        file = self.file
        return CortexM(file) if isinstance(file, ElfFile) and is_cortex_m(file) else None

    @property
    def why_ambiguous(self) -> str:
        if self.file.is_stripped and not is_cortex_m(self.file):  # That has only Thumb code.
            return "without symbols, Arm and Thumb cannot be told apart"
        return ""

    @property
    def hides_switch_tables(self) -> bool:
        return self.file.is_stripped

    def pointers_to(self, functions: Addresses) -> Addresses:
        return np.array(functions | (self._encodings(functions) != Encoding.ARM))

    def may_point_to_instruction(self, pointers: Addresses) -> Mask:
        encoding = self._encodings(self.file.code_addresses(pointers))
        fits = np.where(encoding == Encoding.THUMB, pointers % 2 == 1, pointers % 4 == 0)
        return np.array(fits & (encoding != Encoding.DATA))

    def is_marked_as_instructions(self, addresses: Addresses) -> Mask:
        is_marked = b"$t" in self.file.symbols.names.data
        return np.array((self._encodings(addresses) != Encoding.DATA) & is_marked)

    def _encodings(self, addresses: Addresses) -> Array:
        return encodings(self.file, addresses, Encoding.THUMB)
