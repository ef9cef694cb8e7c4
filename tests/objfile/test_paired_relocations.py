"""Machines whose linkers shorten code give each distance as a pair of relocations."""

import re

import pytest

from kit.clang import SAMPLE, compile_object, link
from kit.tools import cli_json, run
from postlink.objfile.debug_files import open_elf

DISTANCES = """
.text
.globl main
main: {call}
    .skip 200
end: nop
.section .distances
.byte end - main
.2byte end - main + 1000
.4byte end - main
.8byte main - end
.uleb128 end - main
"""


@pytest.mark.parametrize(
    ("target", "call"),
    [("riscv32", "call main"), ("riscv64", "call main"), ("loongarch64", "call36 main")],
)
def test_distances_are_the_linkers(tmp_path, target, call):
    source = tmp_path / "a.s"
    source.write_text(DISTANCES.format(call=call))
    unlinked = compile_object(tmp_path / "a.o", f"--target={target}", "-mrelax", source=source)
    ours, theirs = open_elf(unlinked), open_elf(link(tmp_path / "app", "--no-relax", unlinked))
    section = ours.section_named(".distances")
    assert ours.relocations_of(section)
    assert bytes(ours.content(section)) == bytes(theirs.content(theirs.section_named(".distances")))


@pytest.mark.parametrize(
    "compiler",
    [
        "clang-22 --target=riscv64-linux-gnu",
        "clang-22 --target=riscv32 -gdwarf-4",
        "clang-22 --target=loongarch64-linux-gnu -mrelax",
        "riscv64-unknown-elf-gcc",
    ],
)
def test_source_lines(tmp_path, compiler):
    path = tmp_path / "a.o"
    run(*compiler.split(), "-O1", "-g", "-c", SAMPLE, "-o", path)
    offsets = [hex(n) for n in range(0, open_elf(path).section_named(".text").size, 4)]
    # LLVM finds no lines in GCC's RISC-V objects.
    addr2line = "riscv64-unknown-elf-addr2line" if "gcc" in compiler else "llvm-addr2line-22"
    theirs = run(addr2line, "-e", path, *offsets).stdout
    expected = [int(line or 0) for line in re.findall(r":(?:(\d+)|\?)", theirs)]
    assert len(set(expected)) > 3
    rows = cli_json("lookup", path, *offsets, "--format", "json")
    assert [row["line"] or 0 for row in rows] == expected
