"""What a second round does to code size, with llvm-cgdata's file and with `--baseline`.

The size model was fitted to gtest. convert is the check on it, and convert-odr is the same
program with the outliner let into inline functions, so that merging does not change its reach.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import corpus, two_round
from benchmarks.measure import POSTLINK, print_table

CONVERT_ARGUMENTS = (
    ["a = [1, 2.5, 'x']\n[t]\nwhen = 2020-01-02", "--through-cbor", "--copies=2"],
    ["a = 1", "--pointer=/missing"],  # This one and the next throw.
    ["a = ="],
)


def output_of(*command):
    return corpus.call(*command, capture_output=True, text=True).stdout


def behaviour(program, binary, target):
    """What the program prints. It must succeed."""
    command = two_round.command_to_run(binary, target)
    if program.name == "gtest":
        return re.search(r"\[  PASSED  \] \d+ tests", output_of(*command))[0]
    return [output_of(*command, *arguments) for arguments in CONVERT_ARGUMENTS]


def sizes(binary):
    """Bytes of `.text`, and of all that is loaded read-only, which has the unwind data too."""
    text = re.search(r"^\.text +(\d+)", output_of("llvm-size-22", "-A", binary), re.MULTILINE)[1]
    return int(text), int(output_of("llvm-size-22", binary).splitlines()[1].split()[0])


def builds(program, target):
    """The four builds by name, and the report on round one."""
    baseline = two_round.round_one(program, target)
    objects = two_round.objects_of(baseline)
    trim = [*objects, "--baseline", baseline]
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = Path(scratch, "llvm"), Path(scratch, "postlink")
        corpus.call("llvm-cgdata-22", "--merge", *objects, "-o", theirs)
        corpus.call(*POSTLINK, "cgdata", "--merge", *trim, "-o", ours)
        binaries = {
            "No merging": two_round.plain(program, target),
            "Round one": baseline,
            "llvm-cgdata": two_round.round_two(program, target, theirs),
            "postlink": two_round.round_two(program, target, ours),
        }
    return binaries, json.loads(output_of(*POSTLINK, "cgdata", "--report", "--json", *trim))


def main():
    text_rows, read_only_rows, model_rows = [], [], []
    for program in (two_round.googletest(), two_round.converter(), two_round.converter(True)):
        for target in two_round.TARGETS:
            binaries, report = builds(program, target)
            outputs = [behaviour(program, binary, target) for binary in binaries.values()]
            if any(output != outputs[0] for output in outputs):
                sys.exit(f"the builds of {program.name} for {target} behave differently: {outputs}")
            label = f"{program.name}, {target}"
            text, read_only = zip(*map(sizes, binaries.values()), strict=True)
            for rows, (first, *others) in ((text_rows, text), (read_only_rows, read_only)):
                rows.append(
                    [label, f"{first:,}", *(f"{n:,} ({n / first - 1:+.2%})" for n in others)]
                )
            kept = sum(group["verdict"] == "kept" for group in report["groups"])
            saved = report["predicted_bytes_saved"], text[1] - text[3]
            model_rows.append([label, kept, *(f"{each:,}" for each in saved)])
    print_table(["Bytes of .text", *binaries], text_rows)
    print_table(["All read-only bytes", *binaries], read_only_rows)
    print_table([".text saved against round one", "Groups", "Predicted", "Measured"], model_rows)
