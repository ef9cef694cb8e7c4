"""Decoding a real warning and oops of Debian's 6.12, beside the kernel's decode_stacktrace.sh."""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure, print_costs, side_by_side
from kit import POSTLINK, kernels
from kit.oops import oops, our_lines, script_lines

PEER = "decode_stacktrace.sh"


def compare(ours, theirs):
    """At a function's very end the script gives the next function's line, so that is left out."""
    if [name for name, _ in ours] != [name for name, _ in theirs]:
        sys.exit(f"the frames differ: postlink has {ours}, the script {theirs}")
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a[1] is not None]
    for a, b in pairs:
        if a != b:
            print(f"postlink has {a}, the script {b}")
    same = sum(a == b for a, b in pairs)
    print(f"{same} of {len(pairs)} frames have the same lines; {len(ours) - len(pairs)} left out\n")
    return same == len(pairs)


def main():
    vmlinux, (log, modules, script) = kernels.debian("6.12").vmlinux, oops()
    decode = [*POSTLINK, "kernel", "decode", vmlinux, log, "--modules", modules]
    with tempfile.TemporaryDirectory() as scratch, log.open("rb") as text:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        costs = {PEER: measure([script, vmlinux, "auto", modules], stdout=theirs, stdin=text)}
        costs |= side_by_side({"postlink kernel decode": decode}, stdout=ours)
        agree = compare(our_lines(ours.read_text()), script_lines(theirs.read_text()))
    print_costs(costs, PEER)
    if not agree:
        sys.exit("the lines differ")


if __name__ == "__main__":
    main()
