"""Builds and records the test program, and reads back the layout that a binary really has."""

import platform
import shutil
from collections import defaultdict
from pathlib import Path

import postlink
from kit import PROGRAMS
from kit.tools import cli, lacking, need, run

SOURCES = PROGRAMS / "layout"
ENOUGH_INTERRUPTS = 150


def build(program, *flags, link=(), release=22):
    """Later flags win, so one that asks for sections replaces an old clang's `labels`."""
    need("ld.lld-22")
    map_flag = "-fbasic-block-address-map" if release >= 19 else "-fbasic-block-sections=labels"
    objects = []
    for number, source in enumerate(("main.cc", "shared.cc", "./left/part.c", "right/part.c")):
        objects.append(program.with_name(f"{program.name}{number}.o"))
        compiling = ["-O2", "-ffunction-sections", map_flag, *flags, "-c", source]
        run(f"clang-{release}", *compiling, "-o", objects[-1], cwd=SOURCES)
    linked = run("clang++-22", "-fuse-ld=lld", "-Wl,--build-id", *link, *objects, "-o", program)
    assert linked.stderr == ""
    return program


def record(program):
    if platform.machine() != "x86_64":
        lacking("an x86-64 machine")
    recording = program.with_suffix(".data")
    for runs in (1, 4, 16):  # On a busy machine the recorder gets fewer turns.
        command = ["sh", "-ec", '"$0" > /dev/null;' * runs, program]
        if postlink.record(command, recording, frequency=4000).interrupts >= ENOUGH_INTERRUPTS:
            break
    return recording


def rebuild(program, recording, *flags, link=(), options=(), release=22):
    """The program built again with a layout, and what `postlink layout` said."""
    clusters, order = program.with_suffix(".clusters"), program.with_suffix(".order")
    files = ["--clusters", clusters, "--symbol-order", order]
    result = cli("layout", program, recording, *files, *options)
    rebuilt = build(
        program.with_name(f"{program.name}-again"),
        *flags,
        f"-fbasic-block-sections=list={clusters}",
        link=[*link, f"-Wl,--symbol-ordering-file={order}"],
        release=release,
    )
    assert run(rebuilt, 20000).stdout == run(program, 20000).stdout
    return rebuilt, result


def symbols(program):
    """The name, address and size of each symbol in the code."""
    lines = map(str.split, run("llvm-nm-22", "-S", "--defined-only", program).stdout.splitlines())
    return [(" ".join(w[3:]), int(w[0], 16), int(w[1], 16)) for w in lines if w[2] in "tTW"]


def hot_parts(program):
    """For each name, the block ids inside each symbol of that name, in memory order."""
    with postlink.open(program) as binary:
        blocks = list(binary.table("blocks"))
    parts = defaultdict(list)
    for name, start, size in symbols(program):
        parts[name].append(tuple(b.id for b in blocks if 0 <= b.address - start < size))
    return parts


def addresses(program):
    return {name: address for name, address, _ in symbols(program)}


def copy(program, folder):
    return Path(shutil.copy(program, folder))
