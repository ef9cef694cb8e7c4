"""Annotations, with names turned into the nodes of a call graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Task:
    """Code that runs on a stack of its own."""

    name: str
    entry: int
    #: The size of that stack, if the program gives it as a constant or an annotation does.
    allotted: int | None = None
    budget: int | None = None
    #: What a context switch saves below the exception frame. None leaves it to the architecture.
    context: int | None = None
    #: The function that calls the entry through a pointer, and the one that the entry returns to.
    wrapper: int | None = None
    exit: int | None = None
    #: What the scheduler may leave unused at the top of the stack, to align it.
    slack: int = 0
    is_annotated: bool = False


def least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def greatest(*sizes: int | None) -> int | None:
    return max((size for size in sizes if size is not None), default=None)


def around_tasks(tasks: Iterable[Task]) -> set[int]:
    """The scheduler's own functions that run on these tasks' stacks."""
    return {node for task in tasks for node in (task.wrapper, task.exit) if node is not None}


@dataclass
class Annotations:
    """Where several entries match a function, the safest counts."""

    file: str = ""
    frames: dict[int, int] = field(default_factory=dict)
    calls: dict[int, set[int]] = field(default_factory=dict)
    #: How many indirect calls and jumps a function had when its `calls` were listed.
    sites: dict[int, int] = field(default_factory=dict)
    #: Functions that no annotated call reaches, and that are no task or handler.
    dismissed: set[int] = field(default_factory=set)
    recursion: dict[int, int] = field(default_factory=dict)
    budgets: dict[int, int] = field(default_factory=dict)
    #: Chains of calls that cannot happen: their key in the file, and the nodes of each step.
    impossible: list[tuple[str, list[list[int]]]] = field(default_factory=list)
    #: Handlers that cannot interrupt each other; how many can be active; what an entry pushes.
    levels: list[dict[int, str]] = field(default_factory=list)
    nesting: int | None = None
    exception_frame: int | None = None
    nested_budget: int | None = None
    tasks: list[Task] = field(default_factory=list)
    #: A task that only annotations name is run by the same scheduler, so it starts as this one.
    usual_task: Task = Task("", -1)
    has_scheduler: bool = False
    #: The functions that create a task whose entry is no constant.
    vague_creators: list[int] = field(default_factory=list)
    #: Those of them that the annotations leave open.
    unanswered_creators: list[int] = field(default_factory=list)
    #: The presets that apply, and the functions that they account for.
    presets: list[str] = field(default_factory=list)
    claimed: set[int] = field(default_factory=set)
    #: The file and key that gave each fact: a key such as "frame" with a node, or a chain's key.
    #: A fact that is optional has none, and nothing is said if it does not fit this build.
    places: dict[tuple[str, int] | str, tuple[str, str]] = field(default_factory=dict)

    def warning_place(self, key: str, node: int = -1) -> str | None:
        place = self.places.get((key, node))
        return ": ".join(place) if place else None
