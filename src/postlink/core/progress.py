"""Long work says what it is doing. Only the command line listens, and only on a terminal."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Activity:
    """`total` is 0 if it is not known."""

    def __init__(self, label: str, total: int) -> None:
        self.label, self.total, self.done = label, total, 0


class Listener(NamedTuple):
    #: Those that are under way, the innermost last.
    steps: list[Activity]
    #: Called before output that may reach the terminal.
    stop: Callable[[], None]


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def step(label: str, total: int = 0) -> Iterator[Activity]:
    """Names the work of a block, or as a decorator that of a function."""
    steps = heard.steps if (heard := listener.get()) else []
    steps.append(current := Activity(label, total))
    try:
        yield current
    finally:
        steps.remove(current)


def counting(label: str, items: Iterable[T], total: int) -> Iterator[T]:
    """`items`, as a step that advances with each."""
    with step(label, total) as current:
        for item in items:
            yield item
            current.done += 1


def stop_showing() -> None:
    """From now on the terminal may show results, which a line of progress would garble."""
    if heard := listener.get():
        heard.stop()
