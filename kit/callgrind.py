"""Event counts from Valgrind's simulated processor, which do not depend on the machine's load."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from kit.corpus import call

CACHES = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"]


class Counts(NamedTuple):
    """For the whole process, shared libraries included."""

    instructions: int
    l1i_misses: int
    #: Jumps and calls. There is a return for each call, which no layout changes.
    taken_branches: int


def count(program, arguments):
    with tempfile.TemporaryDirectory() as scratch:
        # Valgrind 3.19 gives up on clang's DWARF 5. GNU strip would damage what BOLT wrote.
        copy, report = Path(scratch, "program"), Path(scratch, "report")
        call("llvm-objcopy-22", "--rename-section=.debug_info=.hidden_info", program, copy)
        options = ["--cache-sim=yes", *CACHES, "--collect-jumps=yes", "--dump-instr=yes"]
        valgrind = ["valgrind", "--tool=callgrind", *options, f"--callgrind-out-file={report}"]
        call(*valgrind, copy, *arguments, capture_output=True)
        text = report.read_text(errors="replace")
    names, totals = (
        re.search(f"^{key}: (.*)", text, re.M)[1].split() for key in ("events", "totals")
    )
    events = dict(zip(names, map(int, totals), strict=False))
    # A conditional jump is written as taken/executed.
    taken = re.findall(r"^(?:jump|jcnd|calls)=(\d+)", text, re.M)
    return Counts(events["Ir"], events["I1mr"], sum(map(int, taken)))
