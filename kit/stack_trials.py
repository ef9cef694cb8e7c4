"""Sets the bound for a random program against the stack that it really uses."""

import hashlib
from typing import NamedTuple

import postlink
from kit import painted_stack
from kit.painted_stack import TARGETS, is_close
from kit.random_programs import random_program
from kit.tools import run
from postlink.jobs.stack.depths import stack_depths

BOTH = "-g and type ids"
#: What postlink is given to go by, and how llvm-objcopy takes the rest away.
VIEWS = {
    "no -g": ["--strip-debug"],
    "-g alone": ["-R", ".llvm.callgraph", "-R", ".stack_sizes"],
    BOTH: [],
}


class Trial(NamedTuple):
    name: str
    depth: int
    bound: int
    bounded: bool
    #: Whether the program takes the deepest path of the graph that can be known from its build.
    takes_worst_path: bool

    @property
    def fault(self):
        if self.bounded and self.bound < self.depth:
            return "too low"
        if self.takes_worst_path and not (self.bounded and is_close(self.bound, self.depth)):
            return "too high" if self.bounded else "no bound"
        return None


def digest(source):
    """For the names of kept programs, so that a change to their source builds them again."""
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def run_trials(folder, seed, target, level):
    """One build and one run, and a trial for each of `VIEWS` that its compiler allows."""
    generated = random_program(seed)
    program = folder / f"{seed} {target} {level} {digest(generated.source)}"
    recorded = program.with_suffix(".depth")
    if not recorded.exists():
        flags = [level, "-g", *["-fno-rtti"] * (generated.language == "c++")]
        painted_stack.build(generated.source, target, flags, program, generated.language)
        recorded.write_text(str(painted_stack.measured_depth(program, target)))
    # A call that the outliner moves loses its type id, and -Oz runs it on all but x86.
    keeps_types = generated.has_distinct_types and (level != "-Oz" or not TARGETS[target].emulator)
    trials = {}
    for view, removed in VIEWS.items():
        if view == BOTH and not TARGETS[target].has_tables:
            continue
        copy = program.with_suffix(".view")
        run("llvm-objcopy-22", *removed, program, copy)
        with postlink.open(copy) as binary:
            (root,) = stack_depths(binary, ["root"]).roots
            has_types = binary.has_table("indirect_calls") and len(binary.table("indirect_calls"))
        copy.unlink()
        # Without type ids, a call through a pointer may be taken to reach every group.
        is_exact = generated.groups <= 1 or bool(has_types and keeps_types)
        depth = int(recorded.read_text())
        trials[view] = Trial(f"{program.name}, {view}", depth, root.bytes, root.bounded, is_exact)
    return trials
