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
    "stack FILE --suggest",
    "why FILE c1_main",
]
OVER_RECORDINGS = [
    "hot PROGRAM @LIST",
    "hot PROGRAM @LIST --by line",
    "hot PROGRAM @LIST --format pprof -o OUT",
    "annotate PROGRAM @LIST",
    "profgen --binary PROGRAM @LIST -o OUT",
    "vtables PROGRAM @LIST",
    "layout PROGRAM @LIST --clusters OUT --symbol-order ORDER",
    "report PROGRAM --recording @LIST -o OUT",
]


OVER_A_PROFILE = [
    "profile merge PROFILE PROFILE -o OUT",
    "profile check PROGRAM --profile PROFILE --min-match 0",
    "diff PROFILE PROFILE",
]


def profile_of(functions):
    body = "".join(f" {line}: {line}\n" for line in range(1, 9))
    return "".join(f"f{n}:50:1\n{body} 9: g:14\n  1: 14\n" for n in range(functions))


def main():
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        query, listing = Path(scratch, "query"), Path(scratch, "list")
        query.write_text("SELECT function, sum(size) FROM blocks GROUP BY ALL")
        words = {"@QUERY": f"@{query}", "@LIST": f"@{listing}", "PROGRAM": PROGRAM}
        words |= {"OUT": Path(scratch, "out"), "ORDER": Path(scratch, "order")}
        words |= {"SMALL": corpus.gtest(), "PROFILE": Path(scratch, "profile")}
        for command in OVER_A_BINARY + OVER_RECORDINGS + OVER_A_PROFILE:
            costs = []
            for scale in (10, 100):
                words["FILE"] = corpus.gtest_copies(scale)
                listing.write_text(f"{RECORDING}\n" * 10 * scale)
                words["PROFILE"].write_text(profile_of(500 * scale))
                costs.append(measure([*POSTLINK, *(words.get(w, w) for w in command.split())]))
            small, large = costs
            rows.append([f"`{command}`", f"{large.cpu_seconds:.2f}", f"{large.megabytes:.0f}"])
            rows[-1] += [f"{large.cpu_seconds / small.cpu_seconds:.1f}x"]
            rows[-1] += [f"{large.megabytes / small.megabytes:.1f}x"]
    print_table(["Command", "CPU seconds", "Peak MB", "Time grew", "Memory grew"], rows)
