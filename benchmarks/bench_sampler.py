"""`postlink record` on GNU as: its accuracy against exact counts, and what it costs."""

import json
import re
import resource
import statistics
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

import iced_x86 as iced
import numpy as np

from benchmarks.measure import measure, print_table
from kit import POSTLINK, gnu_as
from kit.corpus import call, kept, output_of
from postlink.objfile.formats import iter_objects

ROUNDS = 5


def exact_counts(program, source):
    """By callgrind: how often each branch instruction ran, and how often it was taken."""
    (elf,) = iter_objects(str(program))
    run = repr((elf.build_id, gnu_as.arguments("", ""))).encode() + source.read_bytes()
    with kept(f"gnu-as/branches-{zlib.crc32(run):08x}.json") as path:
        if not path.exists():
            runs, taken = _callgrind(program, source)
            rows = []
            for section in (section for section in elf.sections if section.is_code):
                for found in iced.Decoder(64, bytes(elf.content(section)), ip=section.address):
                    if runs[found.ip] and found.flow_control != iced.FlowControl.NEXT:
                        is_conditional = found.is_jcc_short_or_near
                        count = (taken if is_conditional else runs)[found.ip]
                        rows.append((found.ip, runs[found.ip], count, is_conditional))
            path.write_text(json.dumps(sorted(rows)))
    return np.array(json.loads(path.read_text())).T


def _callgrind(program, source):
    with tempfile.TemporaryDirectory() as scratch:
        stripped, output = Path(scratch, "as"), Path(scratch, "counts")
        call("llvm-objcopy-22", "--strip-debug", program, stripped)  # valgrind lacks DWARF 5.
        options = [
            *("--tool=callgrind", "--quiet", "--dump-instr=yes", "--collect-jumps=yes"),
            *("--dump-line=no", "--compress-pos=no", "--compress-strings=no", "--skip-plt=no"),
        ]
        arguments = gnu_as.arguments(source, Path(scratch, "out.o"))
        call("valgrind", *options, f"--callgrind-out-file={output}", stripped, *arguments)
        return read_callgrind(output, stripped)


def read_callgrind(path, program):
    runs, taken = Counter(), Counter()
    inside, previous = False, ""
    for line in path.read_text().splitlines():
        if line.startswith("ob="):
            inside = line[3:] == str(program)
        elif inside and line.startswith("0x"):
            address, *costs = line.split()
            if previous.startswith("jcnd="):
                taken[int(address, 16)] += int(previous[5:].partition("/")[0])
            elif costs and not previous.startswith("calls="):
                runs[int(address, 16)] += int(costs[0])
        previous = line
    return runs, taken


def sampled_counts(program, recording, sites):
    """By perf script: how often each of `sites` was taken, and how often it was passed."""
    (elf,) = iter_objects(str(program))
    script = ["perf", "script", "-i", recording, "--show-mmap-events", "-F", "ip,brstack"]
    text = output_of(*script)
    start = re.search(rf"\[(\w+)\(.*r-xp {re.escape(str(program))}$", text, re.MULTILINE)[1]
    code = next(segment for segment in elf.segments if segment.is_executable)
    bias = int(start, 16) - (code.address & -4096)
    taken, passed = np.zeros((2, len(sites) + 1))
    for line in text.splitlines():
        if pairs := re.findall(r"0x(\w+)/0x(\w+)/", line):
            source, target = np.array([[int(a, 16) - bias for a in pair] for pair in pairs]).T
            at, after = np.searchsorted(sites, source), np.searchsorted(sites, target)
            # The oldest branch is left out, since we cannot tell what was passed on the way to it.
            np.add.at(taken, at[:-1], np.isin(source[:-1], sites))
            np.add.at(passed, after[1:], 1)
            np.add.at(passed, at[:-1], -1)
    return taken[:-1], passed.cumsum()[:-1]


def overlap(exact, sampled):
    return np.minimum(exact / exact.sum(), sampled / sampled.sum()).sum()


def accuracy(program, recording, exact):
    """The mean error of taken probability, and the overlap for all and for conditional branches."""
    sites, runs, exact_taken, is_conditional = exact
    conditional = is_conditional == 1
    taken, passed = sampled_counts(program, recording, sites)
    # A branch that no sample has is guessed at one half.
    seen = taken + passed
    probability = np.divide(taken, seen, out=np.full(len(sites), 0.5), where=seen > 0)
    errors = abs(probability - exact_taken / runs)
    return (
        np.average(errors[conditional], weights=runs[conditional]),
        overlap(exact_taken, taken),
        overlap(exact_taken[conditional], taken[conditional]),
    )


def _record(recording, frequency, command):
    """In a fresh process: print the samples, interrupts, seconds and CPU seconds."""
    from postlink.recordings.sampler import bursts, record  # noqa: F401

    start = time.perf_counter(), time.process_time()
    result = record.record(command, recording, frequency=int(frequency) or None)
    seconds = time.perf_counter() - start[0]
    cpu = time.process_time() - start[1] + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert result.returncode == 0
    print(json.dumps([result.samples, result.interrupts, seconds, cpu]))


def main():
    program, source = gnu_as.baseline(), gnu_as.training_input()
    exact = exact_counts(program, source)
    figures = {"0": [], "1000": [], "250": []}
    with tempfile.TemporaryDirectory() as scratch:
        recording, plain, traced = (Path(scratch, name) for name in ("data", "plain.o", "traced.o"))
        command = [program, *gnu_as.arguments(source, traced)]
        for _ in range(ROUNDS):
            alone = measure([program, *gnu_as.arguments(source, plain)])
            for frequency, rows in figures.items():
                inner = [sys.executable, "-m", __spec__.name, recording, frequency, *command]
                printed = call(*inner, capture_output=True).stdout
                samples, interrupts, seconds, cpu = json.loads(printed)
                assert traced.read_bytes() == plain.read_bytes()
                added = [seconds - alone.seconds, cpu - alone.cpu_seconds]
                costs = [1000 * added[0] / samples, *(1000 * cost / interrupts for cost in added)]
                quality = accuracy(program, recording, exact)
                rows.append([samples, interrupts, *quality, *costs, seconds / alone.seconds])
        startup = measure([*POSTLINK, "record", "-o", recording, "--", "true"])

    header = ["Frequency", "Samples", "Interrupts", "Probability error", "Overlap"]
    header += ["Overlap, conditional", "ms a sample", "ms an interrupt", "CPU ms an interrupt"]
    forms = [",.0f", ",.0f", ".3f", ".3f", ".3f", ".2f", ".2f", ".2f", ".2f"]
    table = [
        [
            int(frequency) or "default",
            *map(format, map(statistics.median, zip(*rows, strict=True)), forms),
        ]
        for frequency, rows in figures.items()
    ]
    print_table([*header, "Time against unrecorded"], table)
    print(f"Starting the command adds {startup.seconds:.2f} s once.")


if __name__ == "__main__":
    _record(sys.argv[1], sys.argv[2], sys.argv[3:])
