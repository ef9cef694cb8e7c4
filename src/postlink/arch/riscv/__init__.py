"""RISC-V, of 32 and 64 bits."""

from functools import cached_property

import numpy as np

from postlink.arch.base import Architecture
from postlink.arch.catalog import Catalog
from postlink.arch.instructions import Instructions
from postlink.arch.interrupts import Interrupts
from postlink.arch.mapping_symbols import Encoding, encodings
from postlink.arch.riscv import decoding
from postlink.arch.riscv.catalog import RiscVCatalog
from postlink.arch.riscv.isa import LOW_HALF, REGISTERS, Isa, isa_of
from postlink.arch.riscv.traps import find_traps
from postlink.core.arrays import Addresses, Array, Mask

_ENDS_OF_CODE = ("__text_end", "_etext", "__etext")


class RiscV(Architecture):
    name = "RISC-V"
    address_sizes = (4, 8)
    registers = REGISTERS
    low_half_span = len(LOW_HALF)
    least_low_half = LOW_HALF.start
    has_mapping_symbols = True
    has_literal_pools = True  # In the large code model.
    uses_null_page = True

    def decode(self, starts: Addresses, sizes: Array) -> Instructions:
        return decoding.sweep(self.file, self._isa, starts, sizes)

    def catalog(self) -> Catalog:
        return RiscVCatalog(self.file, self._isa, self.decode)

    @property
    def interrupts(self) -> Interrupts | None:
        return find_traps(self.file, self._isa)

    def may_point_to_instruction(self, pointers: Addresses) -> Mask:
        is_code = encodings(self.file, pointers, Encoding.CODE) != Encoding.DATA
        return np.array(is_code & (pointers % 2 == 0) & ~self._follows_the_code(pointers))

    def is_marked_as_instructions(self, addresses: Addresses) -> Mask:
        return np.array(encodings(self.file, addresses, Encoding.DATA) != Encoding.DATA)

    def _follows_the_code(self, addresses: Addresses) -> Mask:
        """Linker scripts put constants in `.text`, and GNU as gives those no mapping symbol."""
        file, found = self.file, np.zeros(len(addresses), bool)
        for end in filter(None, map(file.symbols.address_of, _ENDS_OF_CODE)):
            section = file.section_at(np.array([end], np.uint64))[0]
            later = file.functions.address[file.functions.address >= end]
            if section not in file.section_at(later):
                found |= (addresses >= end) & (file.section_at(addresses) == section)
        return found

    @cached_property
    def _isa(self) -> Isa:
        return isa_of(self.file)
