"""Spreads compiled loops that release the GIL over the cores, and keeps their results in order."""

import contextlib
import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds results in memory, and more than these would only wait for the GIL.
_MOST_THREADS = 8
_has_one_core: ContextVar[bool] = ContextVar("has_one_core", default=False)


def usable_cores() -> int:
    """How many threads are worth running here."""
    if _has_one_core.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    """This block starts no threads, since it is itself one of several workers."""
    token = _has_one_core.set(True)
    try:
        yield
    finally:
        _has_one_core.reset(token)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], ahead: int = 2
) -> Generator[R, None, None]:
    """`map(function, items)` on threads, with at most `ahead` results a thread not yet taken.

    Faults come in order, as from `map`, also those of `items`, which the caller's thread draws.
    Warnings would not, so `function` should return them. Leaving early, as on Ctrl-C, waits for the
    calls that are running: keep each well under a second. One core, or one item, needs no thread.
    """
    threads = usable_cores()
    if threads == 1:
        yield from map(function, items)
        return
    faults: list[Exception] = []
    drawn = _until_fault(items, faults)
    first = deque(itertools.islice(drawn, 2))
    if len(first) < 2:
        yield from map(function, first)
    else:
        # Popped, so that no item outlives its call.
        again = itertools.chain((first.popleft() for _ in range(2)), drawn)
        yield from _on_threads(function, again, threads, threads * ahead)
    if faults:
        raise faults[0]


def _until_fault(items: Iterable[T], faults: list[Exception]) -> Iterator[T]:
    try:
        yield from items
    except Exception as fault:
        faults.append(fault)


def _on_threads(
    function: Callable[[T], R], items: Iterator[T], threads: int, most_pending: int
) -> Iterator[R]:
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            # The context tells which mapped files are watched, and which files are inputs.
            with on_one_core():
                context = copy_context()
            pending.append(pool.submit(context.run, function, item))
            if len(pending) >= most_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
