"""What each machine's ELF ABI lays down: one entry a machine."""

from typing import NamedTuple

from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.relocations import ULEB128, Operation, Rule


class DynamicTypes(NamedTuple):
    """The relocation types by which a loader fills in pointers."""

    absolute: int
    glob_dat: int
    jump_slot: int
    relative: int
    irelative: int


class Abi(NamedTuple):
    #: By type, for the relocations that data and debug information have. Type 0 is "none".
    relocations: dict[int, Rule]
    dynamic: DynamicTypes | None = None
    dwarf_stack_register: int | None = None
    call_pushes_address: bool = False


def _absolute(name: str, bits: int) -> Rule:
    return Rule(name, bits)


def _relative(name: str, bits: int) -> Rule:
    return Rule(name, bits, relative=True)


def _ignored(name: str) -> Rule:
    """Offsets of thread-local variables, and the like, are left as they are."""
    return Rule(name, 0)


def _family(prefix: str, operation: Operation, widths: dict[int, int]) -> dict[int, Rule]:
    """Linkers that shorten code take a distance in it as a pair of relocations of one field."""
    return {
        number: Rule(f"{prefix}{'_ULEB128' if bits == ULEB128 else bits}", bits, False, operation)
        for number, bits in widths.items()
    }


AARCH64_DYNAMIC = DynamicTypes(257, glob_dat=1025, jump_slot=1026, relative=1027, irelative=1032)
_ADD, _SUBTRACT = Operation.ADD, Operation.SUBTRACT
_SPARC = {3: _absolute("R_SPARC_32", 32), 23: _absolute("R_SPARC_UA32", 32)}
_ABIS: dict[int, Abi] = {
    Machine.X86_64: Abi(
        {
            1: _absolute("R_X86_64_64", 64),
            2: _relative("R_X86_64_PC32", 32),
            4: _relative("R_X86_64_PLT32", 32),
            10: _absolute("R_X86_64_32", 32),
            11: _absolute("R_X86_64_32S", 32),
            17: _ignored("R_X86_64_DTPOFF64"),
            21: _ignored("R_X86_64_DTPOFF32"),
            24: _relative("R_X86_64_PC64", 64),
        },
        DynamicTypes(absolute=1, glob_dat=6, jump_slot=7, relative=8, irelative=37),
        dwarf_stack_register=7,
        call_pushes_address=True,
    ),
    Machine.I386: Abi(
        {
            1: _absolute("R_386_32", 32),
            2: _relative("R_386_PC32", 32),
            4: _relative("R_386_PLT32", 32),
            32: _ignored("R_386_TLS_LDO_32"),
        },
        dwarf_stack_register=4,
        call_pushes_address=True,
    ),
    Machine.ARM: Abi(
        {
            2: _absolute("R_ARM_ABS32", 32),
            3: _relative("R_ARM_REL32", 32),
            38: _absolute("R_ARM_TARGET1", 32),
            106: _ignored("R_ARM_TLS_LDO32"),
        },
        DynamicTypes(absolute=2, glob_dat=21, jump_slot=22, relative=23, irelative=160),
        dwarf_stack_register=13,
    ),
    Machine.AARCH64: Abi(
        {
            257: _absolute("R_AARCH64_ABS64", 64),
            258: _absolute("R_AARCH64_ABS32", 32),
            260: _relative("R_AARCH64_PREL64", 64),
            261: _relative("R_AARCH64_PREL32", 32),
            1029: _ignored("R_AARCH64_TLS_DTPREL"),
        },
        AARCH64_DYNAMIC,
        dwarf_stack_register=31,
    ),
    Machine.POWERPC: Abi(
        {
            1: _absolute("R_PPC_ADDR32", 32),
            26: _relative("R_PPC_REL32", 32),
            78: _ignored("R_PPC_DTPREL32"),
        },
        dwarf_stack_register=1,
    ),
    Machine.POWERPC64: Abi(
        {
            1: _absolute("R_PPC64_ADDR32", 32),
            26: _relative("R_PPC64_REL32", 32),
            38: _absolute("R_PPC64_ADDR64", 64),
            44: _relative("R_PPC64_REL64", 64),
            51: _ignored("R_PPC64_TOC"),
            78: _ignored("R_PPC64_DTPREL64"),
        },
        dwarf_stack_register=1,
    ),
    Machine.S390: Abi(
        {
            4: _absolute("R_390_32", 32),
            5: _relative("R_390_PC32", 32),
            22: _absolute("R_390_64", 64),
            23: _relative("R_390_PC64", 64),
            52: _ignored("R_390_TLS_LDO32"),
            53: _ignored("R_390_TLS_LDO64"),
        }
    ),
    Machine.MIPS: Abi(
        {
            2: _absolute("R_MIPS_32", 32),
            18: _absolute("R_MIPS_64", 64),
            39: _ignored("R_MIPS_TLS_DTPREL32"),
            41: _ignored("R_MIPS_TLS_DTPREL64"),
            248: _relative("R_MIPS_PC32", 32),
        },
        dwarf_stack_register=29,
    ),
    Machine.RISCV: Abi(
        {
            1: _absolute("R_RISCV_32", 32),
            2: _absolute("R_RISCV_64", 64),
            8: _ignored("R_RISCV_TLS_DTPREL32"),
            9: _ignored("R_RISCV_TLS_DTPREL64"),
            57: _relative("R_RISCV_32_PCREL", 32),
            59: _relative("R_RISCV_PLT32", 32),
            **_family("R_RISCV_SET", Operation.SET, {53: 6, 54: 8, 55: 16, 56: 32, 60: ULEB128}),
            **_family("R_RISCV_ADD", _ADD, {33: 8, 34: 16, 35: 32, 36: 64}),
            **_family(
                "R_RISCV_SUB", _SUBTRACT, {52: 6, 37: 8, 38: 16, 39: 32, 40: 64, 61: ULEB128}
            ),
        },
        # It has no GLOB_DAT, and a loader meets only the absolute type of the file's own size.
        DynamicTypes(absolute=1, glob_dat=2, jump_slot=5, relative=3, irelative=58),
        dwarf_stack_register=2,
    ),
    Machine.LOONGARCH: Abi(
        {
            1: _absolute("R_LARCH_32", 32),
            2: _absolute("R_LARCH_64", 64),
            8: _ignored("R_LARCH_TLS_DTPREL32"),
            9: _ignored("R_LARCH_TLS_DTPREL64"),
            99: _relative("R_LARCH_32_PCREL", 32),
            109: _relative("R_LARCH_64_PCREL", 64),
            **_family("R_LARCH_ADD", _ADD, {105: 6, 47: 8, 48: 16, 49: 24, 50: 32, 51: 64}),
            **_family("R_LARCH_SUB", _SUBTRACT, {106: 6, 52: 8, 53: 16, 54: 24, 55: 32, 56: 64}),
            **_family("R_LARCH_ADD", _ADD, {107: ULEB128}),
            **_family("R_LARCH_SUB", _SUBTRACT, {108: ULEB128}),
        },
        dwarf_stack_register=3,
    ),
    Machine.SPARC: Abi(_SPARC),
    Machine.SPARC64: Abi(
        {**_SPARC, 32: _absolute("R_SPARC_64", 64), 54: _absolute("R_SPARC_UA64", 64)}
    ),
    Machine.HEXAGON: Abi({6: _absolute("R_HEX_32", 32)}),
    Machine.BPF: Abi({2: _absolute("R_BPF_64_ABS64", 64), 3: _absolute("R_BPF_64_ABS32", 32)}),
}


def abi_of(file: ObjectFile) -> Abi:
    """Of an unknown machine nothing is known."""
    return _ABIS.get(file.machine, Abi({}))
