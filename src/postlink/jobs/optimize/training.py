"""Recording the training commands, for as long as the samples are too few."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.user_input import Paths
from postlink.jobs.optimize.project import Build, Project
from postlink.jobs.optimize.toolchain import RECORD
from postlink.profiles.recorded import read_recordings
from postlink.profiles.sample_size import is_clustered, shortfall
from postlink.program.binary import Binary, image_of
from postlink.program.binary import open as open_binary
from postlink.recordings.counts import ANOTHER_BINARY
from postlink.recordings.reading import Recordings, namesake_of, read_counts

#: Training is doubled until it has enough samples, or has passed either of these.
_MOST_RUNS, _MOST_SECONDS = 32, 120
#: Samples that are just enough still take lukewarm code for cold. So training goes on towards this
#: many, for as long as that takes less time than the build did.
_AMPLE_SAMPLES = 30_000
#: A binary with a smaller share of the samples, such as a helper of the training, is passed over.
_LEAST_SHARE = 0.005
#: With fewer, a profile or a layout takes so much hot code for cold that it does harm.
_LEAST_SAMPLES = 100


class ScarceSamplesError(AbsentError):
    """However often it was run, the training gave next to no samples."""


@dataclass(frozen=True)
class Trained:
    #: Those that ran, busiest first, by the path where the build links them.
    binaries: dict[str, Binary]
    recordings: Recordings
    #: Of the busiest.
    samples: int
    is_enough: bool


@contextlib.contextmanager
def opened(paths: Iterable[str]) -> Iterator[list[Binary]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(open_binary(path)) for path in paths]


def read(binaries: dict[str, Binary], paths: Paths, call_stacks: bool) -> Trained | None:
    """None if no sample is in any of the binaries."""
    recordings = read_recordings(binaries.values(), paths, call_stacks=call_stacks)
    return _trained(binaries, recordings)


def _trained(binaries: dict[str, Binary], recordings: Recordings) -> Trained | None:
    counts = {}
    for path, binary in binaries.items():
        with contextlib.suppress(AbsentError):
            counts[path] = read_counts(image_of(binary).file, recordings, None, None)
    weights = {path: int(c.ranges.counts.sum() or c.ips.counts.sum()) for path, c in counts.items()}
    least = _LEAST_SHARE * sum(weights.values())
    ran = sorted((path for path in weights if weights[path] > least), key=lambda p: -weights[p])
    if not ran:
        return None
    busiest = counts[ran[0]]
    samples = int(busiest.ips.counts.sum())
    is_enough = not (shortfall(busiest) or is_clustered(busiest.bursts))
    return Trained({p: binaries[p] for p in ran}, recordings, samples, is_enough)


def _read_training(binaries: dict[str, Binary], folder: Path, call_stacks: bool) -> Trained | None:
    """The training may run the system's copy of a file, by mistake or as a tool."""
    recordings = read_recordings(binaries.values(), folder, call_stacks=call_stacks)
    others = {path: namesake_of(image_of(b).file, recordings) for path, b in binaries.items()}
    trained = _trained({p: b for p, b in binaries.items() if not others[p]}, recordings)
    for path, other in others.items():
        if other:
            cause = f"the training runs {other}, and not the {os.path.relpath(path)} that was built"
            if not (trained and trained.samples >= _LEAST_SAMPLES):
                raise UsageError(f"{cause}; check its PATH and LD_LIBRARY_PATH")
            warn(f"{cause}, so that file is not optimized")
    return trained


def _warn_of_work_elsewhere(trained: Trained) -> None:
    counts = [read_counts(image_of(b).file, trained.recordings) for b in trained.binaries.values()]
    elsewhere = {
        path: remainder.samples
        for (reason, path), remainder in counts[0].remainders.items()
        if reason == ANOTHER_BINARY
    }
    busiest = max(elsewhere, key=elsewhere.__getitem__, default="")
    if elsewhere.get(busiest, 0) > sum(each.bursts.samples for each in counts):
        warn(
            f"the training does more of its work in {busiest} than in all that the build links, "
            "and that file is not optimized"
        )


@contextlib.contextmanager
def train(
    project: Project, build: Build, commands: Sequence[str], call_stacks: bool = False
) -> Iterator[Trained]:
    build, steps = project.put_in_place(build), project.steps
    steps.begin(f"{build.name} training")
    folder = steps.work / "recordings" / build.name.replace(" ", "-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    record = [*RECORD, *["--call-stacks"] * call_stacks, "-o"]
    runs, seconds = 0, 0.0
    with opened(build.linked.values()) as binaries:
        while True:
            repeats = runs or 1
            for number, command in enumerate(commands):
                path = folder / f"{runs}-{number}.data"
                script = f'for _ in {"x " * repeats}; do sh -c "$0" || exit; done'
                words = [*record, str(path), "--", "sh", "-c", script, command]
                seconds += steps.run(words, shown=command)
            runs += repeats
            named = dict(zip(build.linked, binaries, strict=True))
            trained = _read_training(named, folder, call_stacks)
            if not (lack := _lack(trained, runs, seconds, build)):
                break
            steps.progress(f"{build.name} training: {lack}, so {runs} more of each run")
        if trained is None or trained.samples < _LEAST_SAMPLES:
            raise ScarceSamplesError(
                f"{not_trained(build)}, each time for more than a few milliseconds"
            )
        _warn_of_work_elsewhere(trained)
        yield trained


def _lack(trained: Trained | None, runs: int, seconds: float, build: Build) -> str | None:
    """Why the training so far should be doubled, if it should."""
    if seconds > _MOST_SECONDS:
        return None
    if not (trained and trained.is_enough):
        return "too few samples" if runs < _MOST_RUNS else None
    if trained.samples < _AMPLE_SAMPLES and 2 * seconds < build.seconds:
        return f"{trained.samples:,} samples, and there is time for more"
    return None


def not_trained(build: Build) -> str:
    names = ", ".join(sorted({Path(path).name for path in build.linked})[:5])
    return (
        f"the training spent next to no time in what the build links ({names}); "
        "it must run those files, and not an installed copy"
    )
