"""Says what is wrong with recordings, and why nothing in them fell in a binary."""

from postlink.core.errors import FileError, warn
from postlink.objfile.base import ObjectFile
from postlink.objfile.kernel_module import module_name
from postlink.recordings._mappings import Region
from postlink.recordings.counts import OUTSIDE, Traces
from postlink.recordings.perf_text import SCRIPT_COMMAND
from postlink.recordings.tallies import Statistic, Tallies, Where
from postlink.recordings.target import MappedFile

REASONS = {
    Region.KERNEL: "kernel",
    Region.NO_MAPPING: "no mapping",
    Region.ANOTHER_PROCESS: "another process",
}
_UNPLACED_FRAMES = (
    "some call stacks of the text start at no mapped address, as when perf prints offsets in files "
    f"that it does not name; print it with: {SCRIPT_COMMAND}"
)


def report_other_builds(file: ObjectFile, tallies: Tallies) -> None:
    if not tallies.left_out:
        return
    left_out = sum(each.recordings for each in tallies.left_out.values())
    build_id, (_, path, _) = next(iter(tallies.left_out.items()))
    ids = f"build id {build_id.hex()}, but {file.name} has {(file.build_id or b'').hex()}"
    if used := tallies.totals[Statistic.RECORDINGS]:
        warn(
            f"left out {left_out:,} of {left_out + used:,} recordings, which are of another build; "
            f"the first, {path}, has {ids}"
        )
        return
    what = "the recording is" if left_out == 1 else f"all {left_out:,} recordings are"
    cause = f"{what} of another build: this one has {ids}; use the binary that was recorded"
    raise FileError(cause, path)


def why_empty(file: ObjectFile, tallies: Tallies, pid: int | None) -> str:
    total = tallies.samples.total()
    if not tallies.totals[Statistic.RECORDINGS]:
        return "nothing could be read"
    if total == 0:
        return _lack(tallies) or (
            "no samples were recorded; record a longer run, or at a higher frequency"
        )
    none_is = "the one sample is not" if total == 1 else f"none of the {total:,} samples is"
    none = f"{none_is} in {file.name}"
    if tallies.samples[Region.ANOTHER_PROCESS] == total:
        return f"{none_is} of process {pid}"
    if pid is not None:
        none = f"no sample of process {pid} is in {file.name}"
    if tallies.totals[Statistic.HIDING_THE_KERNEL] and file.is_relocatable:
        return (
            f"{none}: the recording does not say where the module was; "
            "record as root with kernel.kptr_restrict below 2"
        )
    if tallies.totals[Statistic.HIDING_THE_KERNEL]:
        return (
            f"{none}: the recording does not say where the kernel's _text was, or the file lacks "
            "that symbol; record as root with kernel.kptr_restrict below 2, and give the symbols"
        )
    if lack := _lack(tallies):
        return f"{none}: {lack}"
    if tallies.totals[Statistic.WITHOUT_MAPPINGS]:
        return f"{none}: the text shows no mappings; print it with: {SCRIPT_COMMAND}"
    places = tallies.samples.keys() - {Region.ANOTHER_PROCESS}
    busiest = max(places, key=lambda place: (tallies.samples[place], repr(place)))
    if busiest == Region.NO_MAPPING and tallies.totals[Statistic.WITH_UNPLACED_FRAMES]:
        return f"{none}: {_UNPLACED_FRAMES}"
    verb = "is" if tallies.samples[busiest] == 1 else "are"
    most = f"{tallies.samples[busiest]:,} {verb} in {_describe(busiest)}"
    if tallies.totals[Statistic.MAPPING_THE_TARGET]:
        return f"{none}, though it was loaded; {most}; record a run that spends time in it"
    if name := module_name(file):
        return f"{none}: no module called {name} was loaded when the recording began; {most}"
    identity = (
        f"of that name or with its build id {file.build_id.hex()}"
        if file.build_id
        else "of that name"
    )
    return (
        f"{none}: no file {identity} was loaded; {most}; "
        "use the binary that was recorded, under the name that it had"
    )


def _lack(tallies: Tallies) -> str | None:
    if not tallies.lack:
        return None
    lack, path = tallies.lack
    return lack if tallies.totals[Statistic.RECORDINGS] == 1 else f"as for {path}, {lack}"


def _describe(place: Where) -> str:
    if isinstance(place, MappedFile):
        return f"{place.path} (build id {place.build_id.hex()})" if place.build_id else place.path
    return "the kernel" if place == Region.KERNEL else REASONS[place]


def report_oddities(traces: Traces, tallies: Tallies) -> None:
    """One line for all the branch entries that no program can have produced."""
    is_backward = (traces.end < traces.target) & (traces.target != OUTSIDE)
    # An entry that repeats is a loop if it jumps back, and otherwise the hardware's mistake.
    is_repeat = is_backward & (traces.end == traces.source)
    oddities = {
        "zero": tallies.totals[Statistic.ZERO_ENTRIES],
        "duplicated": int(traces.counts[is_repeat].sum()),
        "backward": int(traces.counts[is_backward & ~is_repeat].sum()),
        "kernel-to-user": tallies.totals[Statistic.KERNEL_ENTRIES],
    }
    if listed := ", ".join(f"{count:,} {reason}" for reason, count in oddities.items() if count):
        entries = (
            tallies.ranges.total() + tallies.totals[Statistic.BRANCH_SAMPLES] + oddities["zero"]
        )
        warn(f"some of the {entries:,} branch entries are irregular: {listed}")
    if filtered := tallies.totals[Statistic.FILTERED_SAMPLES]:
        warn(
            f"the branch stacks of {filtered:,} samples hold only some kinds of branch, "
            "and are not used; record with perf record -b, without -j or --call-graph lbr"
        )
    if tallies.totals[Statistic.WITH_UNPLACED_FRAMES]:
        warn(_UNPLACED_FRAMES)
    if tallies.totals[Statistic.WITH_SEVERAL_EVENTS]:
        warn("the samples of several events are added together")
    if tallies.totals[Statistic.WITHOUT_MAPPINGS]:
        warn("the text shows no mappings, so its addresses are taken as link addresses")
