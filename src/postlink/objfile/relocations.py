"""Which relocations mean what, on each machine."""

from typing import NamedTuple

from postlink.core.arrays import Addresses, Array
from postlink.objfile.base import Machine


class Relocations(NamedTuple):
    """One relocation section, as columns."""

    offset: Addresses
    symbol: Array
    type: Array
    #: None where the addend is the content of the field (REL).
    addend: Array | None


class Rule(NamedTuple):
    """A field of `width` bytes becomes symbol + addend, less its own address if `relative`."""

    width: int
    relative: bool = False


LEAVE = Rule(0)
ABSOLUTE32, ABSOLUTE64, RELATIVE32, RELATIVE64 = Rule(4), Rule(8), Rule(4, True), Rule(8, True)

# Type 0 is "none" everywhere. Also left as they are: offsets of thread-local variables, and the
# LEB128 pairs of RISC-V and LoongArch, whose stored bytes are right until the linker relaxes.
RULES: dict[int, dict[int, Rule]] = {
    Machine.X86_64: {
        1: ABSOLUTE64,
        2: RELATIVE32,
        4: RELATIVE32,
        10: ABSOLUTE32,
        11: ABSOLUTE32,
        17: LEAVE,
        21: LEAVE,
        24: RELATIVE64,
    },
    Machine.I386: {1: ABSOLUTE32, 2: RELATIVE32, 4: RELATIVE32, 32: LEAVE},
    Machine.ARM: {2: ABSOLUTE32, 3: RELATIVE32, 38: ABSOLUTE32, 106: LEAVE},
    Machine.AARCH64: {257: ABSOLUTE64, 258: ABSOLUTE32, 260: RELATIVE64, 261: RELATIVE32},
    Machine.POWERPC: {1: ABSOLUTE32, 26: RELATIVE32},
    Machine.POWERPC64: {1: ABSOLUTE32, 26: RELATIVE32, 38: ABSOLUTE64, 44: RELATIVE64, 51: LEAVE},
    Machine.S390: {4: ABSOLUTE32, 5: RELATIVE32, 22: ABSOLUTE64, 23: RELATIVE64},
    Machine.MIPS: {2: ABSOLUTE32, 18: ABSOLUTE64, 248: RELATIVE32},
    Machine.RISCV: {1: ABSOLUTE32, 2: ABSOLUTE64, 57: RELATIVE32, 60: LEAVE, 61: LEAVE},
    Machine.LOONGARCH: {1: ABSOLUTE32, 2: ABSOLUTE64, 99: RELATIVE32, 107: LEAVE, 108: LEAVE},
    Machine.SPARC: {3: ABSOLUTE32, 23: ABSOLUTE32},
    Machine.SPARC64: {3: ABSOLUTE32, 23: ABSOLUTE32, 32: ABSOLUTE64, 54: ABSOLUTE64},
    Machine.HEXAGON: {6: ABSOLUTE32},
    Machine.BPF: {2: ABSOLUTE64, 3: ABSOLUTE32},
}
