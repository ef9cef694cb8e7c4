import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.elf import Elf
from kit.tools import run
from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.arch.x86_64 import decoding as x86
from postlink.arch.x86_64.effects import effect_of
from postlink.core.errors import UnsupportedError
from postlink.core.files import map_file
from postlink.objfile.base import Machine
from postlink.objfile.elf import ElfFile

START = 0x1000
# mov $0,%spl and $1; numbers that are the placeholders of templates; an address of 32 bits.
EDGE_CASES = ("40b400", "40b401", "48c740a795959595", "48c7809595959501", "678b0425f0ffffff")


def holding(code, machine=Machine.X86_64):
    elf = Elf(machine=machine)
    elf.code(code, START)
    return ElfFile(memoryview(elf.build()), "code")


def rows(code):
    columns = (code.address, code.size, code.flow, code.target)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def every_opcode():
    generator = random.Random(1)
    return [
        (prefix + escape + bytes([opcode]) + generator.randbytes(15))[:16]
        for prefix in (b"", b"\x66", b"\x48", b"\x66\x48", b"\xf3", b"\x67", b"\x64\x41")
        for escape in (b"", b"\x0f")
        for opcode in range(256)
        for _ in range(12)
    ]


def test_x86_templates_give_the_steps_of_the_instruction_itself():
    samples = every_opcode() + [bytes.fromhex(text).ljust(16, b"\0") for text in EDGE_CASES]
    starts, ones = START + 16 * np.arange(len(samples)), np.ones(len(samples), np.uint64)
    code = architecture_of(holding(b"".join(samples))).catalog().translate(starts, ones, ones > 0)
    for sample, size, shape in zip(samples, code.instructions.size, code.shape, strict=True):
        steps = code.steps[code.first_step[shape] : code.first_step[shape + 1]]
        assert steps.tolist() == list(map(list, effect_of(sample[:size]).steps)), sample.hex()


def test_x86_tables_agree_with_iced_on_every_opcode():
    samples = every_opcode()
    starts = START + 16 * np.arange(len(samples))
    code = architecture_of(holding(b"".join(samples))).decode(starts, np.ones(len(samples)))
    for sample, (address, *found) in zip(samples, rows(code), strict=True):
        expected = x86.decode_one(sample[:15], address)
        # The tables do not know every pairing of prefix and operand that a processor refuses.
        if expected[1] != Flow.INVALID:
            assert tuple(found) == expected, sample.hex()


def test_ranges_keep_their_order_and_those_outside_the_file_are_empty():
    file = holding(bytes.fromhex("e8 01000000 c3 ffd0 06 0f0b e8"))
    code = architecture_of(file).decode([START + 6, 5, START], [100, 4, 6])
    assert code.first.tolist() == [0, 4, 4, 6]
    assert code.owner.tolist() == [0, 0, 0, 0, 2, 2]
    assert rows(code) == [
        (START + 6, 2, Flow.INDIRECT_CALL, 0),
        (START + 8, 1, Flow.INVALID, 0),
        (START + 9, 2, Flow.TRAP, 0),
        (START + 11, 1, Flow.INVALID, 0),
        (START, 5, Flow.CALL, START + 6),
        (START + 5, 1, Flow.RETURN, 0),
    ]


def test_other_machines_are_refused_by_name():
    with pytest.raises(UnsupportedError, match="cannot decode mips code"):
        architecture_of(holding(b"\0\0", Machine.MIPS))


CONDITION = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
SPELLINGS = [
    (Flow.CALL, rf"blx?{CONDITION}?\s+0x"),
    (Flow.INDIRECT_CALL, rf"(blr|blx){CONDITION}?\s"),
    (Flow.JUMP, r"b(\.w)?\s"),
    (Flow.CONDITIONAL_JUMP, rf"(b\.?{CONDITION}(\.w)?|[ct]bn?z)\s"),
    (Flow.RETURN, r"ret|bx\w*\s+lr|pop.*pc|ldr\w*\s+pc, \[sp\]|mov\w*\s+pc, lr"),
    (Flow.INDIRECT_JUMP, r"(br|bx\w*|tb[bh])\s|(ldr|mov|add)[\w.]*\s+pc,"),
    (Flow.TRAP, r"brk|udf|trap"),
]


@pytest.mark.parametrize(
    ("compiler", "triple"),
    [
        ("clang-22 --target=aarch64-linux-gnu", "aarch64"),
        ("arm-none-eabi-gcc -mthumb -march=armv7e-m", "thumbv7em"),
        ("arm-none-eabi-gcc -mthumb -march=armv6-m", "thumbv6m"),
        ("arm-none-eabi-gcc -marm", "armv7"),
    ],
)
def test_libgcc_decodes_as_llvm_objdump_has_it(compiler, triple, tmp_path):
    library = Path(run(*compiler.split(), "-print-libgcc-file-name").stdout.strip())
    program = tmp_path / "libgcc"
    flags = ["--whole-archive", "--unresolved-symbols=ignore-all", "-z", "muldefs"]
    run("ld.lld-22", *flags, "--noinhibit-exec", library, "-o", program)
    listing = run("llvm-objdump-22", "-dz", "--no-show-raw-insn", f"--triple={triple}", program)
    expected = {
        int(address, 16): text
        for address, text in re.findall(r"^ *([0-9a-f]+): +\t([a-z].*)", listing.stdout, re.M)
    }
    file = ElfFile(map_file(program), "libgcc")
    code = architecture_of(file).decode(file.functions.address, file.functions.size)
    assert len(code) > 10_000
    for address, _, flow, target in rows(code):
        if flow != Flow.DATA and (text := expected.get(address)):
            wanted = next((f for f, spelling in SPELLINGS if re.match(spelling, text)), Flow.PLAIN)
            if wanted == Flow.INDIRECT_JUMP and re.match(
                r"mov\s+lr, pc", expected.get(address - 4, "")
            ):
                wanted = Flow.INDIRECT_CALL
            assert flow == wanted, text
            assert not target or f"{target:#x} " in text
    found = sum(address in expected for address in code.address[code.flow != Flow.DATA].tolist())
    assert found > 0.99 * (code.flow != Flow.DATA).sum()


@given(
    st.sampled_from([Machine.X86_64, Machine.AARCH64, Machine.ARM, Machine.RISCV]),
    st.binary(max_size=80),
    st.lists(st.tuples(st.integers(START - 4, START + 90), st.integers(0, 2**64 - 1)), max_size=4),
)
def test_any_bytes_and_ranges_give_rows_that_touch(machine, data, ranges):
    code = architecture_of(holding(data, machine)).decode(
        [r[0] for r in ranges], [r[1] for r in ranges]
    )
    same_range = code.owner[1:] == code.owner[:-1]
    assert ((code.address + code.size)[:-1] == code.address[1:])[same_range].all()
    assert (code.address < START + len(data)).all()
