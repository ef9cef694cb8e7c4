"""Sets the bound for a random program against the stack that it really uses."""

import hashlib
from typing import NamedTuple

import postlink
from kit import painted_stack
from kit.painted_stack import TARGETS, is_close
from kit.random_programs import random_program
from postlink.jobs.stack.depths import stack_depths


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


def run_trial(folder, seed, target, level):
    source, pointer_types = random_program(seed)
    program = folder / f"{seed} {target} {level} {digest(source)}"
    recorded = program.with_suffix(".depth")
    if not recorded.exists():
        painted_stack.build(source, target, [level], program)
        recorded.write_text(str(painted_stack.measured_depth(program, target)))
    with postlink.open(program) as binary:
        (root,) = stack_depths(binary, ["root"]).roots
        has_types = binary.has_table("indirect_calls") and len(binary.table("indirect_calls")) > 0
    # A call that the outliner moves loses its type id, and on Arm targets -Oz runs the outliner.
    has_types &= level != "-Oz" or not TARGETS[target].emulator
    # Without type ids, a call through a pointer is taken to reach the targets of all types.
    is_exact = has_types or pointer_types <= 1
    return Trial(program.name, int(recorded.read_text()), root.bytes, root.bounded, is_exact)
