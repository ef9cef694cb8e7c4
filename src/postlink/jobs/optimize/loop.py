"""The whole loop: build plainly, try the recipes, prove the best, and keep it or undo it."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from postlink.core.errors import PostlinkError, UnsupportedError, UsageError, warn
from postlink.core.files import PathLike
from postlink.core.user_input import Paths, as_list
from postlink.jobs.optimize import export, recipes, size, training
from postlink.jobs.optimize.project import PLAIN, Build, Flags, Project
from postlink.jobs.optimize.settings import Settings
from postlink.jobs.optimize.speed import Attempt, CheckError
from postlink.jobs.optimize.steps import StepError, Steps
from postlink.jobs.optimize.timing import Timing, time_builds
from postlink.jobs.optimize.toolchain import Toolchain


@dataclass
class Optimization:
    goal: str
    compiler: str
    #: The recipe that won, what it does, and why it was taken.
    recipe: str = ""
    description: str = ""
    reason: str = ""
    #: Why the plain build is in place again, and the end of the log that shows it.
    failure: str | None = None
    last_lines: list[str] = field(default_factory=list)
    #: The shares of the `profile` and of the `layout` that were applied, from 0 to 1.
    matches: dict[str, float] = field(default_factory=dict)
    tests_passed: bool | None = None
    timing: Timing | None = None
    #: For each program and library, the bytes that it loads: `plain` and `optimized`.
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    #: Where several were tried: the ratio of time, or the bytes, of each.
    candidates: dict[str, float] = field(default_factory=dict)
    #: The flags for later builds.
    files: list[str] = field(default_factory=list)
    #: For each build that was made, where the copy of each of its linked files is.
    builds: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.failure is None


def optimize(
    build: str,
    train: str | Iterable[str] = (),
    *,
    clean: str | None = None,
    test: str | None = None,
    measure: str | None = None,
    recordings: Paths = (),
    binaries: Paths = (),
    goal: str = "speed",
    recipe: str | None = None,
    rounds: int = 10,
    min_match: float = 80,
    output: PathLike = "postlink-out",
    progress: Callable[[str], None] | None = None,
) -> Optimization:
    """Make what the shell command `build` builds, in the current folder, faster or smaller.

    The profile comes from running `train`, or from `recordings` of `binaries`. If `test` fails, or
    `measure` is measurably slower, the result has not `passed`, and the plain build is in place.
    `output` gets the profile, the layout, the flags and the logs. `progress` is told of each step.
    """
    lists = _listed(train), _listed(recordings), _listed(binaries)
    settings = Settings(build, clean, *lists, test, measure, goal, recipe, rounds, min_match)
    if sys.platform != "linux":
        raise UnsupportedError("optimize needs Linux")
    folder = Path(output).resolve()
    if Path.cwd().is_relative_to(folder) or "," in str(folder):  # -Wl, splits at commas.
        cause = "the output needs a folder of its own, with no comma in its path"
        raise UsageError(cause, os.fspath(output))
    with training.opened(settings.binaries) as recorded:
        lacks_probes = bool(recorded) and not any(each.has_table("probes") for each in recorded)
    given = recipes.Situation(bool(settings.recordings), lacks_probes, bool(settings.train))
    key = [str(Path.cwd()), build, clean, lists, goal]
    steps = Steps(folder, key, progress or (lambda line: None))
    with tempfile.TemporaryDirectory(prefix="postlink-") as scratch:
        try:
            project = Project(steps, build, clean, Path(scratch))
            tools = Toolchain(project.build(PLAIN, Flags()).compiler, Path(scratch))
            result = _Run(project, tools, settings, given).finish()
        except BaseException:
            steps.save()  # Its time tells the build's own files from later edits.
            raise
    # After a failed test, the same builds can be tested again.
    steps.save(finished=result.tests_passed is not False)
    return result


def _listed(given: Paths) -> tuple[str, ...]:
    return tuple(os.fspath(item) for item in as_list(given))


class _Run:
    def __init__(
        self, project: Project, tools: Toolchain, settings: Settings, given: recipes.Situation
    ) -> None:
        self._project, self._steps, self._plain = project, project.steps, project.builds[PLAIN]
        self._tools, self._settings, self._given = tools, settings, given
        self._result = Optimization(settings.goal, tools.name)

    def finish(self) -> Optimization:
        result = self._result
        export.remove_flags(self._steps.output)
        try:
            best = self._smallest() if result.goal == "size" else self._fastest()
            best = self._project.put_in_place(best)
            self._prove(best)
        except CheckError as error:
            result.failure = str(error)
        except PostlinkError:
            self._undo_after_error()
            raise
        if result.failure:
            self._project.put_in_place(self._plain)
        elif best.name != PLAIN:
            sources = self._project.written_sources(best) if best.flags.layout_compile else []
            origin = export.Provenance(result.compiler, self._project.tree, sources)
            written = export.write_flags(best.flags, self._steps.output, origin)
            result.files = [os.path.relpath(path) for path in written]
            if best.flags.rewrite:
                warn("strip the result with llvm-strip only: GNU strip breaks what BOLT wrote")
        result.builds = {name: build.linked for name, build in self._project.builds.items()}
        return result

    def _undo_after_error(self) -> None:
        try:
            self._project.put_in_place(self._plain)
        except PostlinkError:
            self._plain.install()
            warn("the plain programs are back in place, but not their objects; build afresh")

    def _fastest(self) -> Build:
        given = replace(self._given, strips_later=self._plain.strips_later)
        try:
            return self._try_recipes(given)
        except training.ScarceSamplesError:
            if self._settings.recipe:
                raise
        return self._try_recipes(replace(given, is_too_brief=True))

    def _try_recipes(self, given: recipes.Situation) -> Build:
        result, settings = self._result, self._settings
        chosen, result.reason = recipes.choose(self._tools, settings.recipe, given)
        attempts, builds = [], []
        for recipe in chosen:
            result.recipe, result.description = str(recipe.profile), str(recipe)
            self._steps.progress(f"recipe {result.recipe}, for {result.compiler}: {recipe}")
            attempt = Attempt(self._project, replace(recipe, tree=self._project.tree), settings)
            try:
                builds.append(attempt.run())
                attempts.append(attempt)
            except PostlinkError as error:
                if recipe is chosen[-1] and not builds:
                    result.matches = attempt.matches
                    raise
                warn(f"the recipe {recipe.profile} is left out: {error}")
        winner = 0
        if len(builds) > 1:  # The winner is timed again later, since luck helped to pick it.
            ratios = [timing.ratio for timing in self._time("timing the recipes", builds)]
            result.candidates = {
                str(a.recipe.profile): r for a, r in zip(attempts, ratios, strict=True)
            }
            winner = ratios.index(min(ratios))
        recipe, result.matches = attempts[winner].recipe, attempts[winner].matches
        result.recipe, result.description = str(recipe.profile), str(recipe)
        return builds[winner]

    def _smallest(self) -> Build:
        result = self._result
        builds = size.build_candidates(self._project, self._tools, self._settings.train)
        result.candidates = {build.name: size.total_bytes(build) for build in builds}
        best = min(builds, key=lambda build: result.candidates[build.name])
        result.recipe, result.description = best.name, size.DESCRIPTIONS[best.name]
        result.reason = "it is the smallest of those built"
        return best

    def _prove(self, best: Build) -> None:
        result, settings = self._result, self._settings
        for path, copy in best.linked.items():
            if plain := self._plain.linked.get(path):
                sizes = {"plain": size.loaded_bytes(plain), "optimized": size.loaded_bytes(copy)}
                result.sizes[os.path.relpath(path)] = sizes
        if settings.test:
            self._test(best, settings.test)
        if result.failure or not settings.timed or best.name == PLAIN:
            return
        (result.timing,) = self._time("timing", [best])
        if result.timing.verdict == "slower" and result.goal == "speed":
            # Of two equal builds, one looks slower in up to one trial of forty.
            (result.timing,) = self._time("timing again", [best])
            if result.timing.verdict == "slower":
                result.failure = "the optimized build is slower"

    def _test(self, best: Build, command: str) -> None:
        self._steps.begin("tests")
        try:  # With the flags, in case the tests build some of the program again.
            self._project.run_with(best.flags, command)
        except StepError as error:
            self._result.failure, self._result.last_lines = str(error), error.last_lines
        self._result.tests_passed = self._result.passed

    def _time(self, step: str, builds: list[Build]) -> list[Timing]:
        self._steps.begin(step)
        settings = self._settings
        return time_builds(self._steps, self._plain, builds, settings.timed, settings.rounds)
