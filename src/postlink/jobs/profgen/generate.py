"""The steps from recordings to a profile."""

import copy
from collections.abc import Iterable

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.files import PathLike, output_file
from postlink.core.parallel import Workers
from postlink.core.user_input import Paths
from postlink.jobs.profgen.binaries import Subject, subjects_of, sum_profiles
from postlink.jobs.profgen.sources import CountSource, Sampled
from postlink.profiles import shaping
from postlink.profiles.lines import source_counts
from postlink.profiles.model import SampleProfile
from postlink.profiles.options import ProfileOptions
from postlink.profiles.probes import probe_counts
from postlink.profiles.profiled_program import OffsetBase
from postlink.profiles.sample_size import warn_if_clustered, warn_if_too_few
from postlink.profiles.vtable_reads import VtableReads, read_vtables
from postlink.program.binary import Binary, image_of, one_or_more
from postlink.recordings.reading import Recorded, read_counts


def sample_profile(
    binary: Binary | Iterable[Binary],
    recordings: Recorded,
    *,
    vtables: bool = False,
    data_recordings: Recorded = (),
    debug_binary: PathLike | None = None,
    dwp: PathLike | None = None,
    pid: int | None = None,
    workers: Workers | None = None,
    all_functions: bool = False,
    totals_from_lines: bool = False,
    trim_cold: bool = False,
    unsymbolized: Paths = (),
    offsets_from: OffsetBase = "code",
    ignore_probes: bool = False,
    ignore_call_stacks: bool = True,
    for_gcc: bool = False,
    gcov_version: int | None = None,
    options: ProfileOptions | None = None,
    from_profile: SampleProfile | None = None,
) -> SampleProfile:
    """The profile of one binary or several, summed over files, directories and `@lists`.

    It is by pseudo probes if there are any, and otherwise, or with `ignore_probes`, by lines.
    Unless `ignore_call_stacks`, recordings that have those give a context-sensitive profile.
    Vtable counts are taken from `data_recordings`, or with `vtables` from `recordings`.
    `all_functions`, `totals_from_lines` and `trim_cold` are `--fill-zero-for-all-funcs`,
    `--update-total-samples` and `--trim-cold-profile`. With no `recordings`, the counts come from
    `unsymbolized` profiles; `write_unsymbolized_profile` explains the keywords that follow that.
    With `for_gcc` it is for the GCC that built `binary`, or for one that reads `gcov_version`.
    With `from_profile` nothing is counted: a copy of that is trimmed, pre-inlined and nested.
    """
    listed = one_or_more(binary)
    if not listed:
        raise UsageError("no binary was given")
    if len(listed) > 1 and (debug_binary or dwp or unsymbolized):
        raise UsageError("a debug file, package or unsymbolized profile is of one binary alone")
    for_gcc |= gcov_version is not None
    if for_gcc and (vtables or data_recordings):
        raise UsageError("GCC's profile cannot hold vtable counts")
    subjects = subjects_of([image_of(each, debug_binary) for each in listed], dwp, ignore_probes)
    options = options or ProfileOptions()
    if from_profile:
        if recordings or unsymbolized or vtables or data_recordings:
            raise UsageError("give either a profile to start from, or what is to be counted")
        profile = _reshaped(from_profile, subjects, totals_from_lines, trim_cold, options)
        return _completed(profile, subjects, options)

    source = CountSource(recordings, unsymbolized, offsets_from, workers, pid)
    found = source.read(subjects, with_stacks=not (ignore_call_stacks or for_gcc))
    reads = _vtable_reads(source, found, data_recordings) if vtables or data_recordings else {}
    if for_gcc:
        from postlink.profiles.gcc import source_counts as gcc_counts

        parts = [
            gcc_counts.correlate(subject.program, counts, gcov_version, all_functions)
            for subject, _, counts, _ in found
        ]
        profile = _trimmed(sum_profiles(parts), totals_from_lines, trim_cold, options)
    elif found[0].by_stack:
        from postlink.jobs.profgen.by_context import ContextProfiler

        flat = _flat(found, reads, all_functions) if reads else None
        profile = ContextProfiler(options, trim_cold).of_counts(found, totals_from_lines, flat)
    else:
        profile = _trimmed(
            _flat(found, reads, all_functions), totals_from_lines, trim_cold, options
        )
    profile = _completed(profile, subjects, options)
    _warn_of_weak_counts(profile, found, has_reads=bool(reads))
    return profile


def write_unsymbolized_profile(
    binary: Binary,
    recordings: Recorded,
    path: PathLike | None = None,
    *,
    pid: int | None = None,
    workers: Workers | None = None,
    unsymbolized: Paths = (),
    offsets_from: OffsetBase = "code",
    ignore_probes: bool = False,
    ignore_call_stacks: bool = True,
    options: ProfileOptions | None = None,
) -> None:
    """Write counts of ranges and branches, which takes no debug information.

    They come from `recordings`, or are the sum of `unsymbolized` profiles. Addresses are offsets
    from the "code" segment or the "first" one, or with None link addresses. Unless
    `ignore_call_stacks`, those of a binary with pseudo probes are kept apart by call stack.
    """
    from postlink.profiles.contexts.by_probes import with_short_stacks
    from postlink.profiles.formats import unsymbolized as unsymbolized_format

    subject = Subject.of(image_of(binary), None, ignore_probes or ignore_call_stacks)
    base = subject.program.base_address(offsets_from)
    source = CountSource(recordings, unsymbolized, offsets_from, workers, pid)
    ((_, recorded, counts, by_stack),) = source.read([subject], subject.probed is not None)
    if recorded and recorded.has_call_stacks and not (subject.probed or ignore_call_stacks):
        warn(
            "the samples have call stacks, which are ignored as with --ignore-stack-samples: "
            "an unsymbolized profile holds them only for a binary with pseudo probes"
        )
    with output_file(path) as stream:
        if by_stack:
            short = with_short_stacks(by_stack, options or ProfileOptions())
            unsymbolized_format.write_by_stack(short, stream, base)
        else:
            unsymbolized_format.write(counts, stream, base)


def _vtable_reads(
    source: CountSource, found: list[Sampled], apart: Recorded
) -> dict[str, VtableReads]:
    """By the name of each binary. `apart` has the data accesses, if the other recordings do not."""
    data = apart and source.read_once([each.subject for each in found], apart)
    reads = {}
    for (_, program, _), recorded, counts, _ in found:
        accesses = read_counts(program.file, data, pid=source.pid) if data else recorded or counts
        reads[program.file.name] = read_vtables(program, accesses)
    return reads


def _reshaped(
    profile: SampleProfile,
    subjects: list[Subject],
    totals_from_lines: bool,
    trim_cold: bool,
    options: ProfileOptions,
) -> SampleProfile:
    """A copy, trimmed and pre-inlined as if it had just been counted."""
    if profile.probe_based != bool(subjects[0].probed) or profile.hashed_names:
        cause = f"the profile ({profile.kind}) is not of this kind of build"
        raise UsageError(cause, subjects[0].program.file.name)
    if profile.context_sensitive:
        from postlink.jobs.profgen.by_context import ContextProfiler

        return ContextProfiler(options, trim_cold).of_profile(subjects, profile)
    return _trimmed(copy.deepcopy(profile), totals_from_lines, trim_cold, options)


def _warn_of_weak_counts(profile: SampleProfile, found: list[Sampled], has_reads: bool) -> None:
    if has_reads and not any(each.vtables for each in profile.iter_nested()):
        name = found[0].subject.program.file.name
        warn(f"{name}: no sampled instruction read a vtable, so there are no vtable counts")
    for subject, recorded, *_ in found:
        if recorded:
            warn_if_clustered(subject.program.file.name, recorded.bursts)
            warn_if_too_few(subject.program.file.name, recorded)


def _flat(found: list[Sampled], reads: dict[str, VtableReads], fill_all: bool) -> SampleProfile:
    parts = []
    for (_, program, probed), _, counts, _ in found:
        own = reads.get(program.file.name)
        parts.append(
            probe_counts.correlate(probed, counts, own)
            if probed
            else source_counts.correlate(program, counts, own, fill_all)
        )
    return sum_profiles(parts)


def _trimmed(
    profile: SampleProfile, totals_from_lines: bool, trim_cold: bool, options: ProfileOptions
) -> SampleProfile:
    if totals_from_lines:
        shaping.total_from_lines(profile.functions.values())
    if trim_cold:
        cold = options.cold_below(profile.line_counts())
        profile.functions = {key: f for key, f in profile.functions.items() if f.total >= cold}
    return profile


def _completed(
    profile: SampleProfile, subjects: list[Subject], options: ProfileOptions
) -> SampleProfile:
    name = subjects[0].program.file.name
    if not profile.functions:
        raise AbsentError("no function has counts, or all were trimmed as cold", name)
    shaping.drop_ambiguous(profile)
    if not profile.functions:
        raise AbsentError("only its static initializers ran; record a longer run", name)
    if options.list_functions:
        profile.symbols = set().union(*(subject.function_names() for subject in subjects))
    return profile
