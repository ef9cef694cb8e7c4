"""One map-and-merge over many input files: in this process, in local ones, or on a Dask cluster."""

import contextlib
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from postlink.core.errors import PostlinkError, UsageError, warn
from postlink.core.extras import require
from postlink.core.files import check_readable, file_errors, note_inputs, watching_mapped_files
from postlink.core.progress import step
from postlink.core.threads import on_one_core

T = TypeVar("T")

_MOST_FILES_A_BATCH = 64
_BATCHES_A_WORKER = 4  # At least this many, so that workers finish at about the same time.
_BATCHES_AHEAD_A_WORKER = 2  # Results wait in the driver until their turn, so few may be pending.
_POLL_SECONDS = 0.05
# Warning filters and the working directory belong to a process, and a Dask worker has threads.
_ONE_BATCH_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Workers:
    """Where and how a job over many files runs. The result does not depend on it."""

    #: Local processes. With 1, everything runs in this one.
    jobs: int = 1
    #: The address of a Dask scheduler, whose workers see the files under the same paths.
    cluster: str | None = None
    #: Warn about an unreadable file and go on, instead of failing.
    keep_going: bool = False
    #: Called with the number of files done, and their total.
    progress: Callable[[int, int], None] | None = None


def map_and_merge(
    paths: Sequence[str],
    read: Callable[[str], T],
    merge: Callable[[Iterable[T]], T],
    workers: Workers | None = None,
) -> T:
    """`merge(read(path) for path in paths)`, with the work spread over `workers`.

    `merge` takes its parts one at a time, in input order, and may get none. It is also applied
    to batches, so it must be associative. Both functions and their results must pickle.
    """
    workers = workers or Workers()
    note_inputs(paths)  # Other processes may be the ones to open them.
    if workers.cluster and workers.jobs > 1:
        raise UsageError("give either local jobs or a cluster, not both")
    is_spread = workers.cluster or (workers.jobs > 1 and len(paths) > 1)
    if is_spread and "-" in paths:
        raise UsageError("workers cannot read standard input; save it to a file")
    for path in () if workers.keep_going or workers.cluster else paths:
        if path != "-":
            check_readable(path)  # Not only once all before it are read.
    with step("Reading", len(paths)) as reading:

        def advance(done: int, total: int) -> None:
            reading.done = done
            if workers.progress:
                workers.progress(done, total)

        if is_spread:
            return merge(_read_in_batches(paths, read, merge, replace(workers, progress=advance)))
        return merge(_read_each(paths, read, workers.keep_going, advance))


def _read_each(
    paths: Sequence[str],
    read: Callable[[str], T],
    keep_going: bool,
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[T]:
    for done, path in enumerate(paths, 1):
        try:
            yield read(path)
        except PostlinkError as error:
            if not keep_going:
                raise
            warn(f"{error}; skipped")
        if progress:
            progress(done, len(paths))


def _run_batch(
    paths: Sequence[str],
    read: Callable[[str], T],
    merge: Callable[[Iterable[T]], T],
    keep_going: bool,
    directory: str,
) -> tuple[T | PostlinkError, list[str]]:
    """Runs in a worker. Its warnings and its error travel back, to be raised in input order."""
    result: T | PostlinkError
    with _ONE_BATCH_AT_A_TIME, on_one_core(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            # A worker on another machine may lack the directory, which absolute paths do not need.
            is_needed = Path(directory).is_dir() or not all(map(os.path.isabs, paths))
            entered = contextlib.chdir(directory) if is_needed else contextlib.nullcontext()
            with file_errors(directory, "enter on a worker"), entered, watching_mapped_files():
                result = merge(_read_each(paths, read, keep_going))
        except PostlinkError as error:
            result = error
    return result, [str(warning.message) for warning in caught]


def _read_in_batches(
    paths: Sequence[str],
    read: Callable[[str], T],
    merge: Callable[[Iterable[T]], T],
    workers: Workers,
) -> Iterator[T]:
    # Relative paths, also those that `read` holds, mean what they mean to the driver.
    directory = str(Path.cwd())
    executor = _cluster(workers.cluster) if workers.cluster else _local_processes(workers.jobs)
    with executor as (submit, count):
        size = max(1, min(_MOST_FILES_A_BATCH, len(paths) // (count * _BATCHES_A_WORKER)))
        starts = deque(range(0, len(paths), size))
        pending: deque[tuple[int, Any]] = deque()
        while starts or pending:
            while starts and len(pending) <= count * _BATCHES_AHEAD_A_WORKER:
                start = starts.popleft()
                batch = paths[start : start + size]
                future = submit(_run_batch, batch, read, merge, workers.keep_going, directory)
                pending.append((start + len(batch), future))
            done, future = pending.popleft()
            result, messages = future.result()
            for message in messages:
                warn(message)
            if isinstance(result, PostlinkError):
                raise result
            yield result
            if workers.progress:
                workers.progress(done, len(paths))


@contextlib.contextmanager
def _local_processes(count: int) -> Iterator[tuple[Callable[..., Any], int]]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # A fork would copy the locks that other threads hold, so only the program may ask for one.
    method = multiprocessing.get_start_method(allow_none=True) or "spawn"
    context = multiprocessing.get_context(method)
    stop_signal, stop = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start_worker, (stop_signal,))
    try:
        yield pool.submit, count
    except BrokenProcessPool as error:
        raise PostlinkError("a worker process died; if memory ran out, use fewer jobs") from error
    finally:
        with stop, stop_signal:
            stop.send_bytes(b"stop")
            pool.shutdown(cancel_futures=True)


def _start_worker(stop_signal: Any) -> None:
    import signal

    # Ctrl-C reaches every process of the terminal, and only the driver should answer it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_driver, args=(stop_signal,), daemon=True).start()


def _end_with_driver(stop_signal: Any) -> None:
    """End this worker once the driver is dead, or has no more use for the batch in hand."""
    from multiprocessing import connection, parent_process

    driver = parent_process()
    assert driver is not None
    connection.wait([driver.sentinel, stop_signal])
    # Between batches a result may be half sent, and a living driver would wait for the rest.
    while driver.is_alive() and not _ONE_BATCH_AT_A_TIME.locked():
        driver.join(_POLL_SECONDS)
    os._exit(1)


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[tuple[Callable[..., Any], int]]:
    from concurrent.futures import CancelledError

    distributed = require("distributed", extra="cluster")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    # Dask logs a traceback for each failure that is handled, or put in one line, here.
    with distributed.utils.silence_logging_cmgr("CRITICAL"), client:
        count = len(client.nthreads())
        if count == 0:
            raise UsageError(f"the Dask scheduler at {address} has no workers")
        try:
            yield lambda *task: client.submit(*task, pure=False), count
        except distributed.KilledWorker as error:
            raise PostlinkError(
                f"one batch killed every worker of {address} that ran it"
            ) from error
        except (CancelledError, distributed.client.ClosedClientError, OSError) as error:
            raise PostlinkError(f"lost the Dask scheduler at {address}") from error
        except (ImportError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            cause = f"the Dask cluster at {address} cannot run postlink: {reason}"
            cure = "install the same release on its scheduler and workers"
            raise UsageError(f"{cause}; {cure}") from error
