"""What it costs to be stopped by each limit, with memory capped at 2 GB."""

import tempfile
from pathlib import Path

from benchmarks.measure import measure, print_table
from kit import POSTLINK, oversized


def main():
    rows = []
    for build, variable in oversized.INPUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            command = [*POSTLINK, *build(Path(scratch))]
            size = sum(path.stat().st_size for path in Path(scratch).iterdir())
            cost = measure(command, complaint=variable, preexec_fn=oversized.cap_memory)
        name = build.__name__.replace("_000", ",000").replace("_", " ")
        rows.append([name, f"{size / 1e3:,.0f}", f"{cost.seconds:.1f}", f"{cost.megabytes:.0f}"])
    print_table(["Input", "Its size, kB", "Seconds", "Peak MB"], rows)
