"""What `stack_depths` returns. The fields are the keys of `postlink stack --json`."""

from dataclasses import dataclass, field

#: In the chain of calls that a gap shows, what stands for a call whose targets are not listed.
POINTER = "(pointer)"


@dataclass(frozen=True, slots=True)
class PathFrame:
    """One function on a path."""

    function: str
    #: What it has on the stack while the next one runs: nothing, if that is a tail call.
    bytes: int
    #: How it is reached: "root", "call", "tail" or "indirect".
    via: str
    #: What gave its frame's size: "stack_sizes", "call_frame_information", "su_file", "orc",
    #: "code", "annotation" or "none".
    source: str
    #: More than 1 in limited recursion.
    times: int = 1
    #: Tells functions of one name apart. None for one that is not in the file.
    address: int | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Gap:
    """A reason why a depth is no bound."""

    #: "recursion", "alloca", "unknown_frame", "library_call", "unknown_target", "unchecked",
    #: "unlisted_target", "new_call_site", "nesting", "unreached", "unknown_task",
    #: "unknown_stack_size" or "direct_only".
    cause: str
    function: str
    detail: str


@dataclass(frozen=True)
class RootDepth:
    name: str
    #: The exception frame and all of the path. Unless `bounded`, the truth may be more or less.
    bytes: int
    bounded: bool
    path: list[PathFrame]
    gaps: list[Gap]
    #: For a handler, what is pushed before it starts. For any other root, what an interrupt and a
    #: context switch leave on its stack: on RISC-V, that may be the handlers' whole depth.
    exception_frame: int = 0
    budget: int | None = None
    #: For a task: its name, and the size of its stack if the program gives that as a constant.
    task: str | None = None
    allotted: int | None = None


@dataclass(frozen=True)
class NestedDepth:
    """The deepest root that is no handler or task, and on top of it the handlers that can nest.

    The root's own exception frame is the first handler's, and counts once.
    """

    #: Their names. A handler is there once for each vector that leads to it, if it returns.
    roots: list[str]
    bytes: int
    bounded: bool
    budget: int | None = None


@dataclass(frozen=True)
class StackDepths:
    roots: list[RootDepth]
    #: None if no interrupt handler is among the roots.
    with_interrupts: NestedDepth | None = None
    #: Code that may run, and that no root accounts for. Named roots have none.
    gaps: list[Gap] = field(default_factory=list)
    #: The budget of the whole program, which those gaps break. None with named roots.
    budget: int | None = None
    #: The libraries that were recognized, and whose built-in annotations were used.
    presets: list[str] = field(default_factory=list)

    @property
    def within_budget(self) -> bool:
        """Whether every budget is proved to hold."""
        if self.gaps and self.budget is not None:
            return False
        nested = self.with_interrupts
        return all(map(keeps_budget, self.roots)) and (nested is None or keeps_budget(nested))


def keeps_budget(depth: RootDepth | NestedDepth) -> bool:
    return depth.budget is None or (depth.bounded and depth.bytes <= depth.budget)
