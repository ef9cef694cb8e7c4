"""The recipes for speed: the flags of each, and which of them a toolchain allows."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from postlink.core.errors import AbsentError
from postlink.core.wording import option
from postlink.jobs.optimize.project import Flags
from postlink.jobs.optimize.toolchain import Toolchain
from postlink.jobs.optimize.tree import SourceTree

#: The first clang whose driver and lld take a block map apart from block sections.
_BLOCK_MAP_SINCE = 19
_BOLT_FLAGS = [
    *("-reorder-blocks=ext-tsp", "-reorder-functions=cdsort", "-split-functions"),
    *("-split-all-cold", "-split-eh", "-update-debug-sections"),
    "-no-huge-pages",  # Or else even a small file is padded by megabytes.
]
#: The build may have -Werror, and must not fail for what only our flags bring.
QUIET_CLANG = ["-Wno-unused-command-line-argument", "-Wno-backend-plugin"]


class ProfileKind(StrEnum):
    """A recipe is named after its kind of profile."""

    PROBES = "probes"
    CONTEXTS = "contexts"
    LINES = "lines"
    INSTRUMENTED = "instrumented"


class LayoutMethod(StrEnum):
    BLOCKS = "a layout of blocks and functions"
    BOLT = "BOLT"
    FUNCTIONS = "an order of functions"
    NONE = "no layout"


_PROFILES = {
    ProfileKind.PROBES: "a sample profile by pseudo probes",
    ProfileKind.CONTEXTS: "a context-sensitive sample profile",
    ProfileKind.LINES: "a sample profile by lines",
    ProfileKind.INSTRUMENTED: "instrumented PGO",
}
#: For each family, the recipes from best to worst, and why the first is first.
_PREFERENCE = {
    "clang": (
        (ProfileKind.PROBES, ProfileKind.CONTEXTS, ProfileKind.INSTRUMENTED, ProfileKind.LINES),
        "with clang, probes gain the most and survive changes to the source",
    ),
    "gcc": (
        (ProfileKind.INSTRUMENTED, ProfileKind.LINES),
        "GCC gains more from its own counters than from samples",
    ),
    "rustc": (
        (ProfileKind.INSTRUMENTED, ProfileKind.LINES),
        "rustc has no pseudo probes, and takes samples only by unstable flags",
    ),
}


@dataclass(frozen=True)
class Recipe:
    profile: ProfileKind
    layout: LayoutMethod
    tools: Toolchain
    tree: SourceTree = field(default_factory=SourceTree)

    def __str__(self) -> str:
        return f"{_PROFILES[self.profile]}, then {self.layout}"

    @property
    def common(self) -> Flags:
        """What every build of the recipe has, so that names and blocks stay the same."""
        tools = self.tools
        flags = Flags(tools.family, link=tools.for_linker("-Wl,--build-id"))
        if tools.family == "rustc":
            flags = flags.plus(["-Cstrip=none"], [])
        else:
            flags = flags.plus(
                ["-ffunction-sections", f"-ffile-prefix-map={self.tree.source}/="], []
            )
        if tools.family == "clang":
            flags = flags.plus([*QUIET_CLANG, "-funique-internal-linkage-names"], QUIET_CLANG)
        return self._for_layout(self._for_samples(flags))

    def _for_samples(self, flags: Flags) -> Flags:
        if self.profile == ProfileKind.INSTRUMENTED:
            return flags
        if self.profile != ProfileKind.LINES:
            probes = ["-fpseudo-probe-for-profiling"]
            return flags.plus(["-g", *probes], probes)
        if flags.family == "rustc":
            flags = replace(flags, environment={"RUSTC_BOOTSTRAP": "1"})
            return flags.plus(["-Cdebuginfo=1", "-Zdebug-info-for-profiling"], [])
        return flags.plus(["-g", *["-fdebug-info-for-profiling"] * (flags.family == "clang")], [])

    def _for_layout(self, flags: Flags) -> Flags:
        if self.layout == LayoutMethod.BOLT:
            # BOLT splits functions itself, and cannot always follow GCC's splitting.
            unsplit = ["-fno-reorder-blocks-and-partition"] * (flags.family == "gcc")
            return flags.plus(unsplit, [*unsplit, *self.tools.for_linker("-Wl,--emit-relocs")])
        if self.layout != LayoutMethod.NONE:
            flags = flags.plus([], self.tools.lld_flags or [])
        if self.layout == LayoutMethod.BLOCKS:  # With LTO, the linker generates the code.
            return flags.plus(["-fbasic-block-address-map"], ["-Wl,--lto-basic-block-address-map"])
        return flags

    @property
    def sampling(self) -> Flags:
        """For the build that is trained for a sample profile.

        A conditional tail call loses its probe, so that clang would take a hot call for cold.
        """
        has_probes = self.profile in (ProfileKind.PROBES, ProfileKind.CONTEXTS)
        return self.common.plus(["-fno-optimize-sibling-calls"] * has_probes, [])

    def counting(self, folder: Path) -> Flags:
        """For the instrumented build, whose programs write their counts into `folder`."""
        if self.tools.family == "rustc":
            return self.common.plus([f"-Cprofile-generate={folder}"], [])
        flags = [f"-fprofile-generate={folder}", *self._gcc_prefix]
        return self.common.plus(flags, flags)

    def using(self, profile: Path) -> Flags:
        family, is_counted = self.tools.family, self.profile == ProfileKind.INSTRUMENTED
        if family == "rustc":
            # Inference makes the counts of lines add up, as it does for probes unasked.
            sampled = [f"-Zprofile-sample-use={profile}", "-Cllvm-args=-sample-profile-use-profi"]
            return self.common.plus([f"-Cprofile-use={profile}"] if is_counted else sampled, [])
        if family == "clang":
            flags = [f"-fprofile{'' if is_counted else '-sample'}-use={profile}"]
        elif is_counted:  # Threads lose counts, which GCC takes for corruption.
            flags = [f"-fprofile-use={profile}", "-fprofile-correction", *self._gcc_prefix]
            # Code whose counts are stale or not found is compiled without, with a warning.
            flags += ["-Wno-error=coverage-mismatch", "-Wno-error=missing-profile"]
        else:
            flags = [f"-fauto-profile={profile}"]
        return self.common.plus(flags, flags)

    @property
    def _gcc_prefix(self) -> list[str]:
        """GCC names each file of counts after its object's path."""
        return [f"-fprofile-prefix-path={self.tree.objects}"] * (self.tools.family == "gcc")

    def laid_out(self, flags: Flags, clusters: Path | None, order: Path) -> Flags:
        link = [f"-Wl,--symbol-ordering-file={order}", "-Wl,--no-warn-symbol-ordering"]
        if clusters:
            link.append(f"-Wl,--lto-basic-block-sections={clusters}")
            flags = replace(flags, layout_compile=[f"-fbasic-block-sections=list={clusters}"])
        return replace(flags, layout_link=self.tools.for_linker(*link))

    def bolt_command(self, profile: Path) -> list[str]:
        return [str(self.tools.bolt), f"-data={profile}", *_BOLT_FLAGS]


@dataclass(frozen=True)
class Situation:
    """What decides the recipe, besides the toolchain."""

    #: Whether the profile is to come from recordings that the user brought.
    has_recordings: bool
    #: Whether those are of a program without pseudo probes.
    lacks_probes: bool
    can_train: bool
    #: Whether the build strips a file after its link. GNU strip would break what BOLT wrote.
    strips_later: bool = False
    #: Whether the training has turned out to give next to no samples.
    is_too_brief: bool = False


def choose(tools: Toolchain, asked: str | None, given: Situation) -> tuple[list[Recipe], str]:
    """The recipes to try, and why."""
    preferred, why_first = _PREFERENCE[tools.family]
    layout, layout_note = _best_layout(tools, given)
    recipes, obstacles = [], []
    for profile in preferred if asked in (None, "all") else [ProfileKind(asked)]:
        recipe = Recipe(profile, layout, tools)
        if obstacle := _obstacle(recipe, given):
            obstacles.append(f"{profile} {obstacle}")
            continue
        recipes.append(recipe)
        if asked is None:
            break
    if not recipes:
        raise AbsentError(f"no recipe works with {tools.name}: {'; '.join(obstacles)}")
    reasons = [f"{option('--recipe')} asks for it"] if asked else [] if obstacles else [why_first]
    return recipes, "; ".join([*reasons, *obstacles, *filter(None, [layout_note])])


def _best_layout(tools: Toolchain, given: Situation) -> tuple[LayoutMethod, str | None]:
    """The layout, and what a better one lacks."""
    if given.is_too_brief:
        return LayoutMethod.NONE, None
    if given.can_train and tools.why_no_recording:
        if not given.has_recordings:
            return LayoutMethod.NONE, f"a layout needs a recording: {tools.why_no_recording}"
        note = f"a layout of blocks needs a recording: {tools.why_no_recording}"
    elif not given.can_train:
        note = f"a layout of blocks needs {option('--train')}, to record the new build"
    elif tools.family == "clang" and tools.major >= _BLOCK_MAP_SINCE and tools.lld_flags:
        return LayoutMethod.BLOCKS, None
    elif tools.bolt and given.strips_later:
        note = "BOLT needs a build that does not strip, since GNU strip breaks its output"
    elif tools.bolt:
        return LayoutMethod.BOLT, None
    else:
        other = f", or clang {_BLOCK_MAP_SINCE} and lld" * (tools.family == "clang")
        note = f"a layout of blocks needs llvm-bolt{other}"
    # lld cannot read GCC's LTO objects, and GCC orders functions by its profile anyway.
    if tools.family == "gcc":
        return LayoutMethod.NONE, note
    if tools.lld_flags is None:
        return LayoutMethod.NONE, f"{note}; an order of functions needs lld"
    return LayoutMethod.FUNCTIONS, note


def _obstacle(recipe: Recipe, given: Situation) -> str | None:
    tools = recipe.tools
    if recipe.profile not in _PREFERENCE[tools.family][0]:
        return "needs clang"
    if recipe.profile == ProfileKind.INSTRUMENTED:
        if given.has_recordings:
            return "cannot use recordings"
        if tools.family != "gcc" and not tools.profdata:
            return f"needs the llvm-profdata of LLVM {tools.llvm_major}"
        refusal = tools.refusal(recipe.counting(Path("unused")))
        return refusal and f"needs the compiler's profiling runtime ({refusal})"
    if given.is_too_brief:
        return "needs more samples than the training gives"
    if given.lacks_probes and recipe.profile != ProfileKind.LINES:
        return "needs recordings of a build with pseudo probes"
    if not given.has_recordings and tools.why_no_recording:
        return f"needs `postlink record` ({tools.why_no_recording})"
    refusal = tools.refusal(recipe.common)
    return refusal and f"needs a newer compiler ({refusal})"
