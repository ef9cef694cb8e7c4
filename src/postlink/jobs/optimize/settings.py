"""What `optimize` is asked to do, and the postlink.toml that can hold it."""

import os
import tomllib
from dataclasses import dataclass
from typing import Any

from postlink.core.errors import CorruptError, UsageError
from postlink.core.files import PathLike
from postlink.core.user_input import read_text
from postlink.core.wording import did_you_mean, option
from postlink.jobs.optimize.recipes import ProfileKind
from postlink.jobs.optimize.timing import FEWEST_ROUNDS

GOALS = ("speed", "size")
RECIPES = (*map(str, ProfileKind), "all")
_TEXTS = ("build", "clean", "test", "measure", "goal", "recipe", "output")
_LISTS = ("train", "recordings", "binaries")
_NUMBERS: dict[str, tuple[str, tuple[type, ...]]] = {
    "rounds": ("a whole number", (int,)),
    "min_match": ("a number", (int, float)),
}


@dataclass(frozen=True)
class Settings:
    build: str
    clean: str | None
    train: tuple[str, ...]
    recordings: tuple[str, ...]
    binaries: tuple[str, ...]
    test: str | None
    measure: str | None
    goal: str
    recipe: str | None
    rounds: int
    min_match: float

    def __post_init__(self) -> None:
        commands = [self.build, self.clean, self.test, self.measure, *self.train]
        if any(each is not None and (not each.strip() or "\0" in each) for each in commands):
            raise UsageError("a command is empty, or has a NUL in it")
        for what, value, known in (("goal", self.goal, GOALS), ("recipe", self.recipe, RECIPES)):
            if value is not None and value not in known:
                raise UsageError(f"the {what} must be one of {', '.join(known)}, not {value!r}")
        if self.rounds < FEWEST_ROUNDS:
            raise UsageError(f"an interval takes {FEWEST_ROUNDS} rounds or more, not {self.rounds}")
        if not 0 <= self.min_match <= 100:
            raise UsageError(f"{option('--min-match')} is a percentage, not {self.min_match}")
        train, recording = option("--train"), option("--recording", "recordings=")
        if self.binaries and not self.recordings:
            raise UsageError(f"{option('--binary', 'binaries=')} goes with {recording}")
        if self.goal == "size":
            if self.recipe or self.recordings:
                raise UsageError(f"{option('--recipe')} and {recording} are for the goal of speed")
        elif not self.train and not self.recordings:
            raise UsageError(f"give {train}, a command that does typical work, or {recording}")
        elif not self.timed:
            raise UsageError(f"with no {train}, give {option('--measure')}, a command to time")

    @property
    def timed(self) -> tuple[str, ...]:
        return (self.measure,) if self.measure else self.train


def read_options(path: PathLike) -> dict[str, Any]:
    """The table `[optimize]`, as keywords for `optimize`."""
    name = os.fspath(path)
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise CorruptError(f"not valid TOML: {error}", name) from error
    table = document.get("optimize")
    if not isinstance(table, dict):
        raise CorruptError("it has no table [optimize]", name)
    options = {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in options.items():
        if problem := _problem(key, value):
            raise CorruptError(problem, name, f"optimize.{key}")
    return options


def _problem(key: str, value: object) -> str | None:
    if key in _TEXTS:
        return None if isinstance(value, str) else "must be a string"
    if key in _LISTS:
        items = value if isinstance(value, list) else [value]
        return None if all(isinstance(i, str) for i in items) else "must be a list of strings"
    if key in _NUMBERS:
        wanted, types = _NUMBERS[key]
        return None if type(value) in types else f"must be {wanted}"
    return f"unknown key{did_you_mean(key, [*_TEXTS, *_LISTS, *_NUMBERS])}"
