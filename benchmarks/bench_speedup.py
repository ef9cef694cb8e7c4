"""How much faster real programs get from postlink's sample profile and layout.

Each program is trained on one input and measured on another. Set SPEEDUP_PROGRAMS to "gnu_as" or
"gold" to run one of the two.
"""

import json
import os
import random
import resource
import shutil
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import print_table
from kit import POSTLINK, callgrind, gnu_as, gold
from kit.corpus import call, kept

PROGRAMS = {"gnu_as": gnu_as, "gold": gold}
BOLT_FLAGS = [
    *("-reorder-blocks=ext-tsp", "-reorder-functions=cdsort"),
    *("-split-functions", "-split-all-cold"),
]
ROUNDS = 60

BASE, PGO = "-O2", "Instrumented PGO"
PROFILE, LAYOUT, BOTH = "Our sample profile", "Our layout", "Our profile, then our layout"
BOLT, EXACT_BOLT = "BOLT, our profile", "BOLT, its own instrumentation"


def train(subject, program, *prefix, **options):
    with tempfile.TemporaryDirectory() as scratch:
        arguments = subject.arguments(subject.training_input(), Path(scratch, "output"))
        call(*prefix, program, *arguments, **options)


def record(subject, program, recording):
    train(subject, program, *POSTLINK, "record", "-o", recording, "--", capture_output=True)
    return recording


def with_instrumented_pgo(subject):
    instrumented = subject.variant("instrumented", ["-fprofile-generate"], ["-fprofile-generate"])
    profile = instrumented.with_name("merged.profdata")
    with kept(profile):
        if not profile.exists():
            raw = profile.with_suffix(".profraw")
            train(subject, instrumented, env={**os.environ, "LLVM_PROFILE_FILE": str(raw)})
            call("llvm-profdata-22", "merge", raw, "-o", profile)
    return subject.variant("pgo", [f"-fprofile-use={profile}"])


def with_bolt(program, profile, output):
    call(
        "llvm-bolt-22", program, f"-data={profile}", *BOLT_FLAGS, "-o", output, capture_output=True
    )
    return output


def with_instrumented_bolt(subject):
    baseline = subject.baseline()
    with kept(baseline.parent.with_name("bolt") / baseline.name) as program:
        if not program.exists():
            counting, profile = program.with_name("counting"), program.with_name("exact.fdata")
            flags = ["-instrument", f"-instrumentation-file={profile}", "-o", counting]
            call("llvm-bolt-22", baseline, *flags, capture_output=True)
            train(subject, counting)
            with_bolt(baseline, profile, program)
    return program


def with_layout(subject, program, recording, output, flags=()):
    clusters, order = output.with_suffix(".clusters"), output.with_suffix(".order")
    files = ["--clusters", clusters, "--symbol-order", order]
    call(*POSTLINK, "layout", program, recording, *files, capture_output=True)
    flags = [*flags, f"-fbasic-block-sections=list={clusters}"]
    return subject.build(output, flags, [f"-Wl,--symbol-ordering-file={order}"])


def build_variants(subject, folder):
    baseline = subject.baseline()
    recording = record(subject, baseline, folder / "baseline.data")
    profile, fdata = folder / "samples.prof", folder / "samples.fdata"
    call(*POSTLINK, "profgen", f"--binary={baseline}", f"--perfdata={recording}", "-o", profile)
    call(*POSTLINK, "layout", baseline, recording, "--bolt", fdata)
    use_profile = [f"-fprofile-sample-use={profile}"]
    profiled = subject.build(folder / "profiled", use_profile)
    # A profile changes the blocks, so the layout needs a recording of the profiled build.
    second = record(subject, profiled, folder / "profiled.data")
    return {
        BASE: baseline,
        PGO: with_instrumented_pgo(subject),
        PROFILE: profiled,
        LAYOUT: with_layout(subject, baseline, recording, folder / "laid-out"),
        BOTH: with_layout(subject, profiled, second, folder / "both", use_profile),
        BOLT: with_bolt(baseline, fdata, folder / "bolted"),
        EXACT_BOLT: with_instrumented_bolt(subject),
    }


def check_outputs_agree(subject, variants, folder):
    for source in (subject.training_input(), subject.held_out_input()):
        outputs = set()
        for program in variants.values():
            call(program, *subject.arguments(source, folder / "output"), capture_output=True)
            outputs.add((folder / "output").read_bytes())
        assert len(outputs) == 1, f"the variants give different outputs for {source}"


def count_events(subject, program, folder):
    """Callgrind's counts on the held-out input. Those of a kept variant are kept beside it."""
    saved = program.with_suffix(".counts.json")
    if not saved.exists():
        output = Path(tempfile.mkdtemp(dir=folder), "output")
        counts = callgrind.count(program, subject.arguments(subject.held_out_input(), output))
        saved.write_text(json.dumps(counts))
    return callgrind.Counts(*json.loads(saved.read_text()))


def user_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    call(*command, capture_output=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def time_ratios(subject, variants, folder):
    """Each variant's user CPU time over -O2's, and a 95% bootstrap interval over the rounds."""
    shuffler = random.Random(1)
    arguments = subject.arguments(subject.held_out_input(), folder / "output")
    # Copies with names of one length, so that all variants start with the same stack.
    copies = {
        name: shutil.copy(p, folder / f"v{n}") for n, (name, p) in enumerate(variants.items())
    }
    rounds = [
        {n: user_seconds(copies[n], *arguments) for n in shuffler.sample(list(copies), len(copies))}
        for _ in range(ROUNDS)
    ]

    def ratio(name, chosen):
        return sum(times[name] for times in chosen) / sum(times[BASE] for times in chosen)

    ratios = {}
    for name in variants:
        resampled = [ratio(name, shuffler.choices(rounds, k=ROUNDS)) for _ in range(1000)]
        low, *_, high = statistics.quantiles(resampled, n=40)
        ratios[name] = f"{ratio(name, rounds):.2f} ({low:.2f} to {high:.2f})"
    return ratios


def print_comparisons(counts):
    def gain(name):
        return counts[BASE].taken_branches - counts[name].taken_branches

    def against(name, other):
        pairs = zip(counts[name][1:], counts[other][1:], strict=True)
        return "{:+.1%} L1i misses, {:+.1%} taken branches".format(*(a / b - 1 for a, b in pairs))

    share = f"{gain(PROFILE) / gain(PGO):.0%} of its reduction in taken branches"
    pairs = [(LAYOUT, BOLT), (LAYOUT, EXACT_BOLT), (BOTH, PGO)]
    rows = [[PROFILE, PGO, share], *([*pair, against(*pair)] for pair in pairs)]
    print_table(["Variant", "Against", "Result"], rows)


def compare(subject, folder):
    variants = build_variants(subject, folder)
    check_outputs_agree(subject, variants, folder)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counted = pool.map(lambda p: count_events(subject, p, folder), variants.values())
        counts = dict(zip(variants, counted, strict=True))
    ratios = time_ratios(subject, variants, folder)
    print_table(
        ["Variant", "User CPU (95%)", "Instructions, M", "L1i misses, M", "Taken branches, M"],
        [[name, ratios[name], *(f"{n / 1e6:.2f}" for n in counts[name])] for name in variants],
    )
    print_comparisons(counts)


def main():
    for name in os.environ.get("SPEEDUP_PROGRAMS", " ".join(PROGRAMS)).split():
        print(f"### {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            compare(PROGRAMS[name], Path(scratch))
