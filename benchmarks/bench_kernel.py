"""Reading and verifying Debian's 6.12 vmlinux, beside BOLT's dump of its tables."""

import json
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure, print_costs, side_by_side
from kit import POSTLINK, kernels
from kit.corpus import call

PEER = "llvm-bolt-22 --dump-*"
#: What BOLT prints once for each entry of a table.
ENTRY_LINES = {
    "static_calls": "Static Call Site: ",
    "exceptions": "Exception Entry: ",
    "pci_fixups": "PCI fixup entry: ",
    "jump_labels": "Static key jump entry: ",
}
#: Tables that it prints twice or not at all, but counts.
COUNT_LINES = {"orc": "ORC", "bugs": "bug table", "alternatives": "alternative instruction"}


def check_counts(dump, tables):
    theirs = {name: dump.count(line) for name, line in ENTRY_LINES.items()}
    for name, words in COUNT_LINES.items():
        theirs[name] = int(re.search(rf"parsed (\d+) {words} entries", dump)[1])
    ours = {name: tables[name]["rows"] for name in theirs}
    if ours != theirs:
        sys.exit(f"the counts differ: postlink has {ours}, BOLT {theirs}")


def main():
    vmlinux = kernels.debian("6.12").vmlinux
    inspect = [*POSTLINK, "inspect", vmlinux]
    (result,) = json.loads(call(*inspect, "--json", capture_output=True).stdout)
    with tempfile.TemporaryDirectory() as scratch:
        dump = Path(scratch, "dump")
        costs = {PEER: measure(kernels.dump_command("6.12"), stdout=dump)}  # Too slow to repeat.
        check_counts(dump.read_text(), result["tables"])
        repair = ["kernel", "repair", kernels.bolted("6.12"), "-o", Path(scratch, "repaired")]
        ours = {
            "postlink inspect": inspect,
            "postlink kernel verify": [*POSTLINK, "kernel", "verify", vmlinux],
            "postlink kernel repair (of BOLT's output)": [*POSTLINK, *repair],
        }
        costs |= side_by_side(ours, rounds=5)
    print_costs(costs, PEER)
