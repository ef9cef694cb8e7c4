"""What a second round does to code size, with llvm-cgdata's file and with `--baseline`.

The size model was fitted to gtest. convert is the check on it, and convert-odr is the same
program with the outliner let into inline functions, so that merging does not change its reach.
"""

import sys

from benchmarks.measure import print_table
from kit import two_round
from kit.two_round import behaviour, builds, sizes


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
