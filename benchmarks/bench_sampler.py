"""How well `postlink record` agrees with callgrind's exact counts."""

import json
import os
import re
import shutil
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from subprocess import DEVNULL

import iced_x86 as iced
import numpy as np

from benchmarks.measure import print_table
from kit import POSTLINK, gnu_as
from kit.corpus import call, kept, output_of
from postlink.objfile.formats import iter_objects

#: Each command is repeated for this long, so that chance plays little part.
SECONDS = 12
REPEAT = f'end=$(($(date +%s) + {SECONDS})); while [ $(date +%s) -lt $end ]; do "$@"; done'
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
TEXTS = Path("/usr/share/common-licenses")
PERL = r"""
my @lines = <>;
for (1..25) {
  my %seen;
  for (@lines) { $seen{lc $1} .= sprintf "%d,", length while /(\w+)/g }
  print join(" ", sort { length $seen{$b} <=> length $seen{$a} or $a cmp $b } keys %seen), "\n";
}
"""
SQL = """
create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 60000)
  select i, i * 7919 % 5003 as k, printf('row %d', i * 31 % 977) as name from n;
create index by_k on t(k);
select name, count(*), sum(k) from t group by name order by 3 limit 3;
select count(*) from t a join t b on a.i = b.k where b.name like '%7%';
"""
BASH = 'for ((i = 0; i < 25000; i++)); do w="k$((i * 31 % 977))"; a[${w#k}]+=${w/1/x}; done'


def subjects(scratch):
    """The file whose branches count, and the command. Only the first was tuned on."""
    assembler = scratch / "as"  # valgrind lacks DWARF 5.
    call("llvm-objcopy-22", "--strip-debug", gnu_as.baseline(), assembler)
    arguments = gnu_as.arguments(gnu_as.training_input(), scratch / "out.o")
    texts = [TEXTS / name for name in ("GPL-3", "GFDL-1.3", "Apache-2.0", "MPL-2.0")]
    return {
        "GNU as (tuned on)": (assembler, [assembler, *arguments]),
        "Perl": (shutil.which("perl"), ["perl", "-e", PERL, *texts]),
        "SQLite": (LIBRARIES / "libsqlite3.so.0", ["sqlite3", ":memory:", SQL]),
        "Bash": (shutil.which("bash"), ["bash", "-c", BASH]),
    }


def exact_counts(program, command):
    """By callgrind: how often each branch instruction ran, and how often it was taken."""
    (elf,) = iter_objects(str(program))
    run = repr((elf.build_id, [Path(word).name for word in command[1:]])).encode()
    with kept(f"branches/{program.name}-{zlib.crc32(run):08x}.json") as path:
        if not path.exists():
            runs, taken = _callgrind(program, command)
            rows = []
            for section in (section for section in elf.sections if section.is_code):
                for found in iced.Decoder(64, bytes(elf.content(section)), ip=section.address):
                    if runs[found.ip] and found.flow_control != iced.FlowControl.NEXT:
                        is_conditional = found.is_jcc_short_or_near
                        count = (taken if is_conditional else runs)[found.ip]
                        rows.append((found.ip, runs[found.ip], count, is_conditional))
            path.write_text(json.dumps(sorted(rows)))
    return np.array(json.loads(path.read_text())).T


def _callgrind(program, command):
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "counts")
        options = [
            *("--tool=callgrind", "--quiet", "--dump-instr=yes", "--collect-jumps=yes"),
            *("--dump-line=no", "--compress-pos=no", "--compress-strings=no", "--skip-plt=no"),
        ]
        call("valgrind", *options, f"--callgrind-out-file={output}", *command, stdout=DEVNULL)
        return read_callgrind(output, program)


def read_callgrind(path, program):
    runs, taken = Counter(), Counter()
    inside, previous = False, ""
    for line in path.read_text().splitlines():
        if line.startswith("ob="):
            inside = line[3:] == str(program)
        elif inside and line.startswith("0x"):
            address, *costs = line.split()
            if previous.startswith("jcnd="):
                taken[int(address, 16)] += int(previous[5:].partition("/")[0])
            elif costs and not previous.startswith("calls="):
                runs[int(address, 16)] += int(costs[0])
        previous = line
    return runs, taken


def sampled_counts(program, recording, sites):
    """By perf script: how often each of `sites` was taken, and how often it was passed."""
    (elf,) = iter_objects(str(program))
    script = ["perf", "script", "-i", recording, "--show-mmap-events", "-F", "ip,brstack"]
    mapping = re.compile(rf"\[(\w+)\(.*r-xp {re.escape(str(program))}$")
    code = next(segment for segment in elf.segments if segment.is_executable)
    bias = 0
    taken, passed = np.zeros((2, len(sites) + 1))
    for line in output_of(*script).splitlines():
        if "PERF_RECORD" in line and (found := mapping.search(line)):
            bias = int(found[1], 16) - (code.address & -4096)
        elif pairs := re.findall(r"0x(\w+)/0x(\w+)/", line):
            source, target = np.array([[int(a, 16) - bias for a in pair] for pair in pairs]).T
            at, after = np.searchsorted(sites, source), np.searchsorted(sites, target)
            # The oldest branch is left out, since we cannot tell what was passed on the way to it.
            np.add.at(taken, at[:-1], sites[at[:-1] % len(sites)] == source[:-1])
            np.add.at(passed, after[1:], 1)
            np.add.at(passed, at[:-1], -1)
    return taken[:-1], passed.cumsum()[:-1]


def overlap(exact, sampled):
    return np.minimum(exact / exact.sum(), sampled / sampled.sum()).sum()


def accuracy(program, recording, exact):
    """The mean error of taken probability, and the overlap for all and for conditional branches."""
    sites, runs, exact_taken, is_conditional = exact
    conditional = is_conditional == 1
    taken, passed = sampled_counts(program, recording, sites)
    # A branch that no sample has is guessed at one half.
    seen = taken + passed
    probability = np.divide(taken, seen, out=np.full(len(sites), 0.5), where=seen > 0)
    errors = abs(probability - exact_taken / runs)
    return (
        np.average(errors[conditional], weights=runs[conditional]),
        overlap(exact_taken, taken),
        overlap(exact_taken[conditional], taken[conditional]),
    )


def main():
    os.environ["PERL_HASH_SEED"] = "1"
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        recording = Path(scratch, "data")
        repeat = ["sh", "-c", REPEAT, "-"]
        for name, (file, command) in subjects(Path(scratch)).items():
            program = Path(file).resolve()
            exact = exact_counts(program, command)
            record = [*POSTLINK, "record", "-o", recording, "--", *repeat, *command]
            said = call(*record, capture_output=True, text=True).stderr
            counts = re.search(r"([\d,]+) samples from ([\d,]+) interrupts", said).groups()
            rows.append([name, *counts, *map("{:.3f}".format, accuracy(program, recording, exact))])
    header = ["Program", "Samples", "Interrupts", "Probability error", "Overlap"]
    print_table([*header, "Overlap, conditional"], rows)
