"""How large a report is, and what it takes to write."""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure, print_table
from kit import POSTLINK, corpus, kernels

MOST_FOR_A_PROGRAM, MOST_FOR_A_KERNEL = 2_000_000, 10_000_000


def main():
    gtest, rows, fits = corpus.gtest(), [], True
    with tempfile.TemporaryDirectory() as scratch:
        recording, page = Path(scratch, "gtest.data"), Path(scratch, "page.html")
        record = ["record", "--call-stacks", "-o", recording, "--", gtest, "--gtest_repeat=20000"]
        measure([*POSTLINK, *record])
        for name, most, arguments in (
            ("gtest", MOST_FOR_A_PROGRAM, [gtest, "--recording", recording, "--source"]),
            ("Linux 6.12", MOST_FOR_A_KERNEL, [kernels.debian("6.12").vmlinux]),
        ):
            cost = measure([*POSTLINK, "report", *arguments, "-o", page])
            size = page.stat().st_size
            rows.append(
                [name, f"{size / 1e6:.2f}", f"{cost.cpu_seconds:.1f}", f"{cost.megabytes:.0f}"]
            )
            fits &= size < most
    print_table(["Report of", "Page MB", "CPU seconds", "Peak MB"], rows)
    if not fits:
        sys.exit("a page is too large")


if __name__ == "__main__":
    main()
