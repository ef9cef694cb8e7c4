"""`postlink layout` against perf2bolt, and how its time grows with the amount of hot code."""

import json
import random
import re
import tempfile
from pathlib import Path

from benchmarks.measure import measure, print_costs, print_table, side_by_side
from kit import POSTLINK, gnu_as
from kit.corpus import call, kept

TEXT = 0x400000
BLOCK = 16
RETURNS, FALLS, INDIRECT = 1, 8, 16
SWITCH = "switch"


def recording_of_as(runs):
    with kept(f"gnu-as/baseline/training-{runs}.data") as recording:
        if not recording.exists():
            command = [gnu_as.baseline(), *gnu_as.arguments(gnu_as.training_input(), "/dev/null")]
            repeated = ["sh", "-ec", '"$@"; ' * runs, "sh", *command]
            call(*POSTLINK, "record", "-o", recording, "--", *repeated, capture_output=True)
    return recording


def taken_branches_by_bolt(program, profile):
    flags = ["-dyno-stats", "-o", profile.with_suffix(".out")]
    report = call("llvm-bolt-22", program, f"-data={profile}", *flags, capture_output=True).stdout
    return [
        int(re.search(rb"(\d+) : %s" % what, report)[1])
        for what in (b"taken branches", b"total branches")
    ]


def against_perf2bolt(folder, runs):
    program, recording = gnu_as.baseline(), recording_of_as(runs)
    ours, theirs = folder / "ours.fdata", folder / "theirs.fdata"
    layout = [*POSTLINK, "layout", program, recording]
    files = ["--clusters", folder / "clusters", "--symbol-order", folder / "order"]
    costs = side_by_side(
        {
            "perf2bolt": ["perf2bolt-22", program, "-p", recording, "-o", theirs],
            "layout --bolt": [*layout, "--bolt", ours],
            "layout --clusters --symbol-order": [*layout, *files],
        },
    )
    found = [taken_branches_by_bolt(program, profile) for profile in (ours, theirs)]
    assert all(abs(a / b - 1) < 0.01 for a, b in zip(*found, strict=True)), found
    print(f"GNU as, run {runs} x: a recording of {recording.stat().st_size / 1e6:.1f} MB\n")
    print_costs(costs, peer="perf2bolt")


# A made-up program is a list of functions, each a list of blocks. A block is the number of the
# function that it calls, or None, and its jump: (the target block, how often it is taken), or
# SWITCH to go to any block. A function's last block returns.


def loops_and_branches(size, chance):
    reach = (chance.choice((2, 3, 5, 9, 40, -1, -6)) for _ in range(size))
    jumps = (
        (min(max(n + r, 1), size - 1), 0.2 if r < 0 else chance.random())
        for n, r in enumerate(reach)
    )
    return [[(None, jump) for jump in jumps]]


def jumps_to_anywhere(size, chance):
    return [[(None, (chance.randrange(1, size), chance.random())) for _ in range(size)]]


def one_large_switch(size, chance):
    return [[(None, SWITCH if n == 1 else (1, 0.5)) for n in range(size)]]


def many_functions(size, chance):
    """Half of the calls go to a few popular functions."""

    def callee():
        return chance.choice((chance.randrange(size), int(size ** chance.random()) - 1))

    return [
        [(None, (2, chance.random())), (callee(), (3, 0.1)), (None, (1, 0.1)), (None, None)]
        for _ in range(size)
    ]


def assembly(functions):
    code, records = [".text"], ['.section .llvm_bb_addr_map, "o", @llvm_bb_addr_map, .text']
    for number, blocks in enumerate(functions):
        name = f"f{number}"
        code.append(
            f".globl {name}; .type {name}, @function; .size {name}, {BLOCK * len(blocks)}; {name}:"
        )
        records.append(f".byte 2, 0; .quad {name}; .uleb128 {len(blocks)}")
        for n, (callee, jump) in enumerate(blocks):
            if n == len(blocks) - 1:
                flags, end = RETURNS, ".nops 5; ret"
            elif jump == SWITCH:
                flags, end = INDIRECT, ".nops 4; jmp *%rax"
            else:
                flags, end = FALLS, f".byte 0x0F, 0x84; .long {BLOCK * (jump[0] - n - 1)}"
            code.append(f"{'.nops 5' if callee is None else f'call f{callee}'}; .nops 5; {end}")
            records.append(f".uleb128 {n}, 0, {BLOCK}, {flags}")
    return "\n".join([*code, *records, ""])


def iter_branches(functions, function, block, chance):
    """The taken branches of a run from one block, until it returns from that function."""
    stride, stack, resumed = BLOCK * len(functions[0]), [], False

    def at(function, block, offset=0):
        return TEXT + stride * function + BLOCK * block + offset

    while True:
        callee, jump = functions[function][block]
        if callee is not None and not resumed:
            yield at(function, block), at(callee, 0)
            stack.append((function, block))
            function, block = callee, 0
            continue
        resumed = block == len(functions[0]) - 1
        if resumed and not stack:
            return
        if resumed:
            yield at(function, block, 15), at(*stack[-1], 5)
            function, block = stack.pop()
        elif jump == SWITCH or chance.random() < jump[1]:
            target = chance.randrange(2, len(functions[0])) if jump == SWITCH else jump[0]
            yield at(function, block, 14 if jump == SWITCH else 10), at(function, target)
            block = target
        else:
            block += 1


def write_recording(functions, path, chance):
    """As `perf script` text: a short burst from every block, so counts are far from conserved."""
    with path.open("w") as text:
        for function, blocks in enumerate(functions):
            for block in range(len(blocks) if len(functions) == 1 else 1):
                branches = iter_branches(functions, function, block, chance)
                if burst := [pair for _, pair in zip(range(16), branches, strict=False)][::-1]:
                    entries = " ".join(f"{a:#x}/{b:#x}/P/-/-/0" for a, b in burst)
                    text.write(f" {burst[0][1]:x} {entries}\n")


def made_up(shape, size):
    with kept(f"layout/{shape.__name__}-{size}") as program:
        recording = program.with_suffix(".txt")
        if not program.exists():
            chance = random.Random(size)
            functions = shape(size, chance)
            write_recording(functions, recording, chance)
            linking = ["-fuse-ld=lld", "-nostdlib", "-static", f"-Wl,-e,f0,-Ttext={TEXT:#x}"]
            source = assembly(functions).encode()
            call("clang-22", "-x", "assembler", "-", *linking, "-o", program, input=source)
    return program, recording


def growth(folder):
    rows = []
    for shape in (loops_and_branches, jumps_to_anywhere, one_large_switch, many_functions):
        largest = 100_000 if shape is many_functions else 20_000
        for size in (largest // 4, largest // 2, largest):
            files = ["--clusters", folder / "clusters", "--symbol-order", folder / "order"]
            command = [*POSTLINK, "layout", *made_up(shape, size), *files, "--json"]
            cost = min(measure(command, folder / "summary") for _ in range(2))
            summary = json.loads((folder / "summary").read_text())
            assert summary["after"]["score"] >= summary["before"]["score"], summary
            hot = summary["functions"], summary["hot_blocks"]
            assert max(hot) > 0.9 * size, summary
            figures = [f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.megabytes:.0f}"]
            rows.append([shape.__name__.replace("_", " "), *(f"{n:,}" for n in hot), *figures])
    print_table(["Shape", "Hot functions", "Hot blocks", "Seconds", "CPU seconds", "Peak MB"], rows)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for runs in (1, 10):
            against_perf2bolt(Path(scratch), runs)
        growth(Path(scratch))
