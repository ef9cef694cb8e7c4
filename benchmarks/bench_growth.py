"""Each command on an input and on one ten times as large. Nothing may grow more than tenfold."""

import tempfile
from pathlib import Path

from benchmarks.measure import measure, print_table
from kit import POSTLINK, corpus
from postlink.demo import PROGRAM, RECORDING

OVER_A_BINARY = [
    "inspect FILE",
    "dump blocks FILE --format csv",
    "dump blocks FILE --format parquet -o OUT",
    "lookup FILE 0x2000000",
    "readobj --call-graph-info --stack-sizes FILE",
    "sql @QUERY FILE",
    "diff SMALL FILE",
    "report FILE -o OUT",
    "calls FILE --cycles",
    "stack FILE",
]
OVER_RECORDINGS = [
    "hot PROGRAM @LIST",
    "vtables PROGRAM @LIST",
    "layout PROGRAM @LIST --clusters OUT --symbol-order ORDER",
    "report PROGRAM --recording @LIST -o OUT",
]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        query, listing = Path(scratch, "query"), Path(scratch, "list")
        query.write_text("SELECT function, sum(size) FROM blocks GROUP BY ALL")
        words = {"@QUERY": f"@{query}", "@LIST": f"@{listing}", "PROGRAM": PROGRAM}
        words |= {"OUT": Path(scratch, "out"), "ORDER": Path(scratch, "order")}
        words["SMALL"] = corpus.gtest()
        for command in OVER_A_BINARY + OVER_RECORDINGS:
            costs = []
            for scale in (10, 100):
                words["FILE"] = corpus.gtest_copies(scale)
                listing.write_text(f"{RECORDING}\n" * 10 * scale)
                costs.append(measure([*POSTLINK, *(words.get(w, w) for w in command.split())]))
            small, large = costs
            rows.append([f"`{command}`", f"{large.seconds:.2f}", f"{large.megabytes:.0f}"])
            rows[-1] += [f"{large.seconds / small.seconds:.1f}x"]
            rows[-1] += [f"{large.megabytes / small.megabytes:.1f}x"]
    print_table(["Command", "Seconds", "Peak MB", "Time grew", "Memory grew"], rows)
