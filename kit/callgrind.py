"""Event counts from Valgrind's simulated processor, which do not depend on the machine's load."""

import re
import tempfile
from collections import Counter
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


def _report(program, arguments, *options):
    with tempfile.TemporaryDirectory() as scratch:
        # Valgrind 3.19 gives up on clang's DWARF 5. GNU strip would damage what BOLT wrote.
        copy, report = Path(scratch, "program"), Path(scratch, "report")
        call("llvm-objcopy-22", "--rename-section=.debug_info=.hidden_info", program, copy)
        valgrind = ["valgrind", "--tool=callgrind", *options, f"--callgrind-out-file={report}"]
        call(*valgrind, copy, *arguments, capture_output=True)
        return report.read_text(errors="replace")


def count(program, arguments):
    options = ["--cache-sim=yes", *CACHES, "--collect-jumps=yes", "--dump-instr=yes"]
    text = _report(program, arguments, *options)
    names, totals = (
        re.search(f"^{key}: (.*)", text, re.M)[1].split() for key in ("events", "totals")
    )
    events = dict(zip(names, map(int, totals), strict=False))
    # A conditional jump is written as taken/executed.
    taken = re.findall(r"^(?:jump|jcnd|calls)=(\d+)", text, re.M)
    return Counts(events["Ir"], events["I1mr"], sum(map(int, taken)))


def exact_profile(program, arguments):
    """How often each instruction and call of the program ran, as an unsymbolized profile."""
    plainly = ["--compress-pos=no", "--compress-strings=no", "--dump-line=no", "--skip-plt=no"]
    lines = iter(_report(program, arguments, "--dump-instr=yes", *plainly).splitlines())
    ranges, calls = Counter(), Counter()
    is_ours = stays_ours = False
    for line in lines:
        key, _, value = line.partition("=")
        if key == "ob":
            is_ours = stays_ours = value.endswith("/program")
        elif key == "cob":  # Of the next call only.
            stays_ours = value.endswith("/program")
        elif key == "calls":
            (times, target), source = value.split(), next(lines).split()[0]
            if is_ours and stays_ours:
                calls[f"{source[2:]}->{target[2:]}"] += int(times)
            stays_ours = is_ours
        elif is_ours and line.startswith("0x"):
            address, times = line[2:].split()
            ranges[f"{address}-{address}"] += int(times)
    parts = ([len(part), *(f"{key}:{n}" for key, n in part.items())] for part in (ranges, calls))
    return "".join(f"{line}\n" for part in parts for line in part)
