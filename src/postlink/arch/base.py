"""All that the rest of the program may ask about an instruction set."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from postlink.arch.catalog import Catalog
from postlink.arch.instructions import Instructions
from postlink.arch.interrupts import Interrupts
from postlink.arch.patch_sites import PatchSites
from postlink.arch.steps import Registers
from postlink.core.arrays import Addresses, Array, Mask
from postlink.core.errors import UnsupportedError
from postlink.objfile.abi import abi_of
from postlink.objfile.base import ObjectFile


class ThunkSizes(NamedTuple):
    """The bytes that it takes to pass constants on to another function."""

    jump: int
    #: Putting a constant, which is most often an address, in a register.
    argument: int
    alignment: int


class Architecture(ABC):
    """An instruction set, as one file uses it."""

    name: ClassVar[str]
    #: The sizes of pointers for which `catalog` and `registers` hold.
    address_sizes: ClassVar[tuple[int, ...]]
    registers: ClassVar[Registers]
    #: Where two instructions build an address, how many values the low half has.
    low_half_span: ClassVar[int] = 0
    #: The first of those values, from which `Effect.low_half` counts.
    least_low_half: ClassVar[int] = 0
    #: Whether one instruction can hold a whole address as a plain number.
    has_absolute_operands: ClassVar[bool] = False
    #: Whether mapping symbols, such as `$d`, mark the data that lies among code.
    has_mapping_symbols: ClassVar[bool] = False
    #: Whether functions keep the addresses that they use among their own instructions.
    has_literal_pools: ClassVar[bool] = False
    #: Whether the first page of memory may be in use, as in firmware.
    uses_null_page: ClassVar[bool] = False
    #: Whether llvm-profgen's rules for sample profiles are known to hold.
    has_sample_profiles: ClassVar[bool] = False
    #: The low bit that a pointer to code may have on top of the address: the Thumb bit.
    pointer_tag: ClassVar[int] = 0
    thunk_sizes: ClassVar[ThunkSizes | None] = None

    def __init__(self, file: ObjectFile) -> None:
        self.file = file
        self.abi = abi_of(file)

    @abstractmethod
    def decode(self, starts: Addresses, sizes: Array) -> Instructions:
        """Sweep each range from its start. The last instruction may end past the range.

        A range is cut at the end of its section, and has no rows if its bytes are not in the file.
        """

    @abstractmethod
    def catalog(self) -> Catalog:
        """A new catalog, which decodes instructions together with their effects."""

    def disassemble(self, code: bytes, address: int) -> str:
        """One instruction as an assembler has it, or failing that its bytes."""
        return code.hex(" ")

    @property
    def pushed_by_call(self) -> int:
        return self.file.address_size * self.abi.call_pushes_address

    @property
    def interrupts(self) -> Interrupts | None:
        """For a microcontroller's program, whose stacks must have room for them."""
        return None

    @property
    def why_ambiguous(self) -> str:
        """Why the file does not tell how its code is to be decoded; empty if it does."""
        return ""

    @property
    def hides_switch_tables(self) -> bool:
        """Whether a switch's table lies among the instructions, with nothing to mark it."""
        return False

    @property
    def patch_sites(self) -> PatchSites:
        raise UnsupportedError(f"cannot check the code of {self.name} kernels", self.file.name)

    def pointers_to(self, functions: Addresses) -> Addresses:
        """The reverse of `ObjectFile.code_addresses`."""
        return functions

    def may_point_to_instruction(self, pointers: Addresses) -> Mask:
        """As far as their low bits and the mapping symbols tell."""
        return np.ones(len(pointers), bool)

    def is_marked_as_instructions(self, addresses: Addresses) -> Mask:
        """With `has_literal_pools`: which addresses in functions are known to hold no literal."""
        return np.zeros(len(addresses), bool)
