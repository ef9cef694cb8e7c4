"""A real Dask scheduler and two workers on loopback, for tests and benchmarks."""

import contextlib
import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

from kit import PROJECT

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_PATIENCE_SECONDS = 120


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]


@contextlib.contextmanager
def local_cluster(folder):
    """`folder` takes the cluster's logs and scratch files."""
    import distributed

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "dask.log").open("w"))
        # The workers import what the driver does, from the same places.
        paths = os.pathsep.join([str(PROJECT), *filter(None, sys.path)])
        environment = {**os.environ, "PYTHONPATH": paths, "DASK_TEMPORARY_DIRECTORY": str(folder)}

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *map(str, arguments), *_LOOPBACK]
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        contact = folder / "scheduler.json"
        scheduler = start("scheduler", "--port", 0, "--scheduler-file", contact)
        address = _wait_for_address(scheduler, contact)
        # With no nanny, a worker that is killed stays dead.
        workers = [start("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(2)]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(workers), timeout=_PATIENCE_SECONDS)
        yield Cluster(address, scheduler, workers)


def _wait_for_address(scheduler, contact):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while scheduler.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads(contact.read_text())["address"]
        time.sleep(0.1)
    raise RuntimeError(f"the Dask scheduler did not start; see the log in {contact.parent}")
