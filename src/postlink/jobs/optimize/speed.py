"""Following one recipe: a profile, a build with it, a layout, and a build with both."""

import contextlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from postlink.core.errors import AbsentError, PostlinkError, warn
from postlink.core.wording import option
from postlink.jobs.check.gate import check_profile
from postlink.jobs.check.losses import CURES, Loss, Match, passes
from postlink.jobs.layout.bolt import bolt_profile
from postlink.jobs.layout.plan import CodeLayout, plan_layout
from postlink.jobs.optimize import training
from postlink.jobs.optimize.project import Build, Flags, Project
from postlink.jobs.optimize.recipes import LayoutMethod, ProfileKind, Recipe
from postlink.jobs.optimize.settings import Settings
from postlink.jobs.optimize.training import Trained
from postlink.jobs.profgen.generate import sample_profile
from postlink.profiles.files import write_sample_profile
from postlink.profiles.formats.clusters import Cluster, write_clusters, write_symbol_order
from postlink.profiles.formats.fdata import write_bolt_profile


class CheckError(PostlinkError):
    """A build did not take the profile or the layout that it was given."""


class Attempt:
    def __init__(self, project: Project, recipe: Recipe, settings: Settings) -> None:
        self._project, self._steps = project, project.steps
        self.recipe, self._settings = recipe, settings
        #: Holds the profile and the layout.
        self.folder = self._steps.output / recipe.profile
        #: The share of each that the last build took, from 0 to 1.
        self.matches: dict[str, float] = {}

    def run(self) -> Build:
        name = self.recipe.profile
        is_counted = name == ProfileKind.INSTRUMENTED
        make_profile = self._count if is_counted else self._sample
        profile = Path(self._steps.once(f"{name} profile", make_profile))
        build = self._project.build(f"{name} profiled", self.recipe.using(profile))
        if not is_counted:
            self._check_profile(build, profile)
        if self.recipe.layout == LayoutMethod.NONE:
            return build
        try:
            flags = self._steps.once(f"{name} layout", lambda: asdict(self._lay_out(build)))
        except training.ScarceSamplesError:
            warn("the training gives too few samples for a layout; longer runs would give more")
            self.recipe = replace(self.recipe, layout=LayoutMethod.NONE)
            return build
        build = self._project.build(f"{name} laid-out", Flags(**flags))
        if self.recipe.layout != LayoutMethod.BOLT:  # BOLT leaves no tables that still hold.
            if not is_counted:
                self._check_profile(build, profile)
            self._check_layout(build)
        return build

    def _start_afresh(self) -> None:
        """Only what we wrote is removed, since the folder is the user's."""
        self.folder.mkdir(exist_ok=True)
        shutil.rmtree(self.folder / "counts", ignore_errors=True)
        for pattern in ("profile.*", "clusters.txt", "order.txt", "*.fdata"):
            for path in self.folder.glob(pattern):
                path.unlink()

    def _count(self) -> str:
        raw, tools = self._steps.work / "counts", self.recipe.tools
        build = self._project.build("instrumented counting", self.recipe.counting(raw))
        self._project.put_in_place(build)
        self._steps.begin("instrumented counting training")
        shutil.rmtree(raw, ignore_errors=True)  # The build may have run its own programs.
        for command in self._settings.train:
            self._steps.run(command)
        if not any(raw.rglob("*.*")):
            raise AbsentError(f"{training.not_trained(build)}, and they must exit normally")
        self._start_afresh()
        if tools.family == "gcc":
            return str(shutil.copytree(raw, self.folder / "counts"))
        profile = self.folder / "profile.profdata"
        self._steps.run([str(tools.profdata), "merge", raw, "-o", profile])
        return str(profile)

    def _sample(self) -> str:
        for_gcc = self.recipe.tools.family == "gcc"
        has_contexts = self.recipe.profile == ProfileKind.CONTEXTS
        with self._first_recordings(has_contexts) as trained:
            profile = sample_profile(
                trained.binaries.values(),
                trained.recordings,
                for_gcc=for_gcc,
                ignore_probes=self.recipe.profile == ProfileKind.LINES,
                ignore_call_stacks=not has_contexts,
            )
        if has_contexts and not profile.preinlined:
            raise AbsentError("the recordings have no call stacks; record with --call-stacks")
        self._start_afresh()
        path = self.folder / ("profile.afdo" if for_gcc else "profile.prof")
        write_sample_profile(profile, path, format="gcc" if for_gcc else "extbinary")
        return str(path)

    @contextlib.contextmanager
    def _first_recordings(self, call_stacks: bool = False) -> Iterator[Trained]:
        """The user's, or else those of the training, on a build without a profile."""
        settings = self._settings
        files = {path: path for path in settings.binaries}
        if not files:
            flags = self.recipe.common if settings.recordings else self.recipe.sampling
            build = self._project.build(f"{self.recipe.profile} first", flags)
            files = build.linked
        if not settings.recordings:
            with training.train(self._project, build, settings.train, call_stacks) as trained:
                yield trained
            return
        with training.opened(files.values()) as binaries:
            named = dict(zip(files, binaries, strict=True))
            found = training.read(named, settings.recordings, call_stacks)
            if found is None:
                sought = ", ".join(settings.binaries) or "this build"
                raise AbsentError(
                    f"the recordings have no sample of {sought}; name the unstripped files "
                    f"that were recorded with {option('--binary', 'binaries=')}"
                )
            yield found

    def _lay_out(self, build: Build) -> Flags:
        if self._settings.train and not self.recipe.tools.why_no_recording:
            recorded = training.train(self._project, build, self._settings.train)
        else:  # Names of functions outlast a rebuild, which blocks do not.
            recorded = self._first_recordings()
        with recorded as trained:
            if self.recipe.layout == LayoutMethod.BOLT:
                return replace(build.flags, rewrite=self._bolt_commands(trained))
            move_blocks = self.recipe.layout == LayoutMethod.BLOCKS
            layouts = [
                plan_layout(binary, trained.recordings, move_blocks=move_blocks)
                for binary in trained.binaries.values()
            ]
        layout = _joined(layouts, _namesakes(build) if move_blocks else set())
        clusters = self.folder / "clusters.txt" if layout.clusters else None
        if clusters:
            write_clusters(layout, clusters)
        write_symbol_order(layout, self.folder / "order.txt")
        # A binary is checked against its own part, or the others' functions would count as lost.
        own: dict[str, dict[str, str]] = {}
        listed = set(layout.clusters)
        for path, part in zip(trained.binaries, layouts, strict=True):
            stem = self._steps.work / f"{self.recipe.profile}-{len(own)}"
            kept = [cluster for cluster in part.clusters if cluster in listed]
            own[path] = {"symbol_order": f"{stem}.order"}
            write_symbol_order(part, f"{stem}.order")
            if kept:
                own[path]["clusters"] = f"{stem}.clusters"
                write_clusters(replace(part, clusters=kept), f"{stem}.clusters")
        self._steps.remember(f"{self.recipe.profile} parts", own)
        return self.recipe.laid_out(build.flags, clusters, self.folder / "order.txt")

    def _bolt_commands(self, trained: Trained) -> dict[str, list[str]]:
        commands: dict[str, list[str]] = {}
        for path, binary in trained.binaries.items():
            profile = self.folder / f"{Path(path).name}.fdata"
            if profile.exists():
                profile = profile.with_suffix(f".{len(commands)}.fdata")
            write_bolt_profile(bolt_profile(binary, trained.recordings), profile)
            commands[path] = self.recipe.bolt_command(profile)
        return commands

    def _check_profile(self, build: Build, profile: Path) -> None:
        with training.opened(build.linked.values()) as binaries:
            self._judge(build, "profile", [check_profile(binaries, profile=profile).profile])

    def _check_layout(self, build: Build) -> None:
        parts = self._steps.result_of(f"{self.recipe.profile} parts")
        own = {build.linked[path]: files for path, files in parts.items() if path in build.linked}
        with training.opened(own) as binaries:
            found = [check_profile(binary, **own[binary.path]).layout for binary in binaries]
        self._judge(build, "layout", found)

    def _judge(self, build: Build, what: str, found: list[Match | None]) -> None:
        worst = min(filter(None, found), key=lambda each: each.match, default=None)
        if worst is None:
            return
        self.matches[what] = worst.match
        verdict = f"{worst.match:.1%} of the {what} was applied"
        if not passes(worst.match, self._settings.min_match):
            reason = Loss(next(iter(worst.reasons)))
            raise CheckError(
                f"in the {build.name} build only {verdict} ({reason}: {CURES[reason]})"
            )
        self._steps.progress(f"{build.name} check: {verdict}")


def _namesakes(build: Build) -> set[str]:
    """Names that stand for different code in different binaries, as `main` does."""
    sizes = defaultdict(set)
    with training.opened(build.linked.values()) as binaries:
        for binary in binaries:
            own = defaultdict(list)
            for row in binary.table("functions"):
                own[row.name].append(row.size)
            for name, found in own.items():
                sizes[name].add(tuple(sorted(found)))
    return {name for name, found in sizes.items() if len(found) > 1}


def _joined(layouts: list[CodeLayout], left_out: set[str]) -> CodeLayout:
    """One layout for all compiles, since nothing says which binary an object will be part of."""
    clusters: dict[object, Cluster] = {}
    for cluster in (cluster for layout in layouts for cluster in layout.clusters):
        if left_out.isdisjoint(cluster.names):
            clusters.setdefault((cluster.names[0], cluster.source_file), cluster)
    return replace(
        layouts[0],
        clusters=list(clusters.values()),
        symbols=list(dict.fromkeys(name for each in layouts for name in each.symbols)),
        cold_symbols=list(dict.fromkeys(name for each in layouts for name in each.cold_symbols)),
    )
