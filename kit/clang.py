"""Builds the sample program with real compilers."""

from kit import PROGRAMS
from kit.corpus import STACK_TABLES
from kit.tools import run

SAMPLE = PROGRAMS / "sample.c"
SAMPLE_FUNCTIONS = {"twice", "local_sum", "branchy", "main"}
# -Xclang, because the driver takes the block map's flag for only a few targets.
ALL_TABLES = [
    *("-Xclang", "-fbasic-block-address-map", "-mllvm", "-pgo-analysis-map=all"),
    *STACK_TABLES,
]


def compile_object(output, *flags, source=SAMPLE, release=22):
    run(f"clang-{release}", "-O1", "-c", source, "-o", output, *flags)
    return output


def link(output, *arguments, linker="ld.lld-22"):
    run(linker, "-e", "main", *arguments, "-o", output)
    return output


def symbols_by_nm(path):
    """Each defined symbol's value and size."""
    lines = run("llvm-nm-22", "-P", "--defined-only", path).stdout.splitlines()
    return {name: (int(value, 16), int(size, 16)) for name, _, value, size in map(str.split, lines)}
