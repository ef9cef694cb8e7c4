"""Builds the programs that these tests analyse."""

import postlink
from kit import painted_stack
from kit.corpus import STACK_TABLES
from kit.tools import need, run
from postlink.jobs.stack.depths import stack_depths

# BIG(f, n) is a function that uses all of a frame of n bytes. USE(n) does so in any function.
PRELUDE = """
#define KEEP __attribute__((noinline))
#define USE(n) volatile char a[n]; a[one - 1] = a[n - 1] = 1
#define BIG(f, n) KEEP int f(int x) { USE(n); return a[0] + x; }
volatile int sink, one = 1;
"""


def need_tools(target):
    for command in ("ld.lld-22", *painted_stack.TARGETS[target]):
        if command:
            need(command.split()[0])


def freestanding(folder, name, source, target="x86-64", flags="-O2", **options):
    need_tools(target)
    return painted_stack.build(PRELUDE + source, target, flags.split(), folder / name, **options)


def hosted(path, source, *flags, compiler="clang-22", language="c"):
    """A program or library for this machine, linked with its C library."""
    tables = [*STACK_TABLES, "-fuse-ld=lld"] * compiler.startswith("clang")
    arguments = ["-O2", "-w", *tables, "-x", language, "-", "-x", "none", *flags, "-o", path]
    run(compiler, *arguments, input=PRELUDE + source)
    return path


def depth_of(program, root="root", **options):
    with postlink.open(program) as binary:
        (result,) = stack_depths(binary, [root], **options).roots
    on_path = sum(frame.bytes * frame.times for frame in result.path)
    assert result.bytes == on_path + result.exception_frame
    assert result.bounded == (not result.gaps)
    return result


def causes(result):
    return {(gap.cause, gap.function) for gap in result.gaps}


def annotations(folder, text):
    path = folder / "stack.toml"
    path.write_text(text)
    return path
