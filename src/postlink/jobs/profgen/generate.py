"""The steps from recordings to a profile."""

from collections.abc import Iterable
from typing import NamedTuple

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.files import PathLike, output_file
from postlink.core.parallel import Workers
from postlink.core.typed import Paths, expand_inputs
from postlink.jobs.profgen import binaries
from postlink.profiles import shaping
from postlink.profiles.formats import unsymbolized as unsymbolized_format
from postlink.profiles.gcc import source_counts as gcc_counts
from postlink.profiles.lines import branch_records, timer
from postlink.profiles.lines.program import OffsetBase, Program
from postlink.profiles.lines.source_counts import symbolize
from postlink.profiles.model import CUTOFFS, SampleProfile
from postlink.profiles.probes.probe_counts import correlate
from postlink.profiles.probes.program import ProbedProgram
from postlink.profiles.sample_size import warn_if_too_few
from postlink.profiles.vtable_reads import read_vtables
from postlink.program.binary import Binary, image_of
from postlink.program.image import Image
from postlink.recordings.counts import Counts
from postlink.recordings.reading import Recorded, Recordings, read_counts
from postlink.recordings.target import Target
from postlink.tables import block_map, pseudo_probes

#: The share of samples that may lack branch records without a warning.
_MOST_PLAIN_SAMPLES = 0.1


class _Subject(NamedTuple):
    """One of the binaries that the profile is for."""

    image: Image
    program: Program
    #: None for a profile by lines.
    probed: ProbedProgram | None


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
) -> SampleProfile:
    """The profile of one binary or several, summed over files, directories and `@lists`.

    It is by pseudo probes if there are any, and otherwise, or with `ignore_probes`, by lines.
    Vtable counts are taken from `data_recordings`, or with `vtables` from `recordings`.
    `all_functions`, `totals_from_lines` and `trim_cold` are `--fill-zero-for-all-funcs`,
    `--update-total-samples` and `--trim-cold-profile`. With no `recordings`, the counts come from
    `unsymbolized` profiles; `write_unsymbolized_profile` explains the keywords that follow that.
    With `for_gcc` it is for the GCC that built `binary`, or for one that reads `gcov_version`.
    """
    listed = list(binary) if isinstance(binary, Iterable) else [binary]
    if not listed:
        raise UsageError("no binary was given")
    if len(listed) > 1 and (debug_binary or dwp or unsymbolized):
        raise UsageError("a debug file, package or unsymbolized profile is of one binary alone")
    for_gcc |= gcov_version is not None
    if for_gcc and (vtables or data_recordings):
        raise UsageError("GCC's profile cannot hold vtable counts")
    subjects = _subjects([image_of(each, debug_binary) for each in listed], dwp, ignore_probes)
    if len(subjects) > 1:
        recordings = _read_once(subjects, recordings, workers, pid)
        data_recordings = data_recordings and _read_once(subjects, data_recordings, workers, pid)
        subjects = _those_sampled(subjects, recordings, pid)

    parts, sampled = [], {}
    for image, program, probed in subjects:
        samples, counts = _read(
            image, recordings, unsymbolized, offsets_from, ignore_call_stacks, workers, pid
        )
        reads = None
        if data_recordings:
            reads = read_vtables(program, read_counts(image.file, data_recordings, workers, pid))
        elif vtables:
            reads = read_vtables(program, samples or counts)
        if for_gcc:
            parts.append(gcc_counts.symbolize(program, counts, gcov_version, all_functions))
        elif probed:
            parts.append(correlate(probed, counts, reads))
        else:
            parts.append(symbolize(program, counts, reads, all_functions))
        if samples:
            sampled[image.file.name] = samples

    profile, name = binaries.add_up(parts), subjects[0].image.file.name
    if totals_from_lines:
        shaping.total_from_lines(profile.functions.values())
    if trim_cold:
        cold = shaping.count_at(profile.line_counts(), CUTOFFS[-1])
        profile.functions = {key: f for key, f in profile.functions.items() if f.total >= cold}
    shaping.drop_ambiguous(profile)
    if not profile.functions:
        raise AbsentError("only its static initializers ran; record a longer run", name)
    if (vtables or data_recordings) and not any(each.vtables for each in profile.iter_nested()):
        warn(f"{name}: no sampled instruction read a vtable, so there are no vtable counts")
    for name, samples in sampled.items():
        warn_if_too_few(name, samples)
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
) -> None:
    """Write counts of ranges and branches, which takes no debug information.

    They come from `recordings`, or are the sum of `unsymbolized` profiles. Addresses are offsets
    from the "code" segment or the "first" one, or with None link addresses. Call stacks get a
    warning without `ignore_call_stacks`.
    """
    image = image_of(binary)
    base = _program(image, None).base_address(offsets_from)
    _, counts = _read(
        image, recordings, unsymbolized, offsets_from, ignore_call_stacks, workers, pid
    )
    with output_file(path) as stream:
        unsymbolized_format.write(counts, stream, base)


def _program(image: Image, dwp: PathLike | None) -> Program:
    program = Program(image.file, dwp)
    program.require_known_machine()
    return program


def _subjects(images: list[Image], dwp: PathLike | None, ignore_probes: bool) -> list[_Subject]:
    """What is wrong with a binary is said here, before the long wait for the recordings."""
    subjects = {}
    for image in images:
        program = _program(image, dwp)
        table = None if ignore_probes else image.reading(pseudo_probes.READER)
        if table is None:
            program.require_symbolizer()
        probed = ProbedProgram(program, table) if table else None
        subjects[Target.of(image.file)] = _Subject(image, program, probed)
    binaries.require_one_kind(
        {
            s.image.file.name: (bool(s.probed), s.program.is_flow_sensitive)
            for s in subjects.values()
        }
    )
    return list(subjects.values())


def _read_once(
    subjects: list[_Subject], recordings: Recorded, workers: Workers | None, pid: int | None
) -> Recordings:
    if isinstance(recordings, Recordings):
        return recordings
    return Recordings([subject.image.file for subject in subjects], recordings, workers, pid)


def _those_sampled(
    subjects: list[_Subject], recordings: Recordings, pid: int | None
) -> list[_Subject]:
    """A library that did not run is no reason to fail."""
    sampled, faults = [], []
    for subject in subjects:
        try:
            read_counts(subject.image.file, recordings, pid=pid)
            sampled.append(subject)
        except AbsentError as error:
            faults.append(error)
    if not sampled:
        raise faults[0]
    for fault in faults:
        warn(f"{fault}; the profile is of the other binaries")
    return sampled


def _read(
    image: Image,
    recordings: Recorded,
    unsymbolized: Paths,
    offsets_from: OffsetBase,
    ignore_call_stacks: bool,
    workers: Workers | None,
    pid: int | None,
) -> tuple[Counts | None, Counts]:
    """The counts as they were recorded, if there are recordings, and those to be symbolized."""
    file = image.file
    if paths := expand_inputs(unsymbolized):
        if recordings:
            raise UsageError("give either recordings or unsymbolized profiles")
        counts = unsymbolized_format.read(paths, Program(file).base_address(offsets_from))
        branch_records.check_fit(file, counts)
        return None, counts
    samples = read_counts(file, recordings, workers, pid)
    if not len(samples.branches.counts):
        return samples, _infer(image, samples)
    if samples.has_call_stacks and not ignore_call_stacks:
        warn(
            "the samples have call stacks, which are ignored: the profile is line-based, "
            "as with --ignore-stack-samples"
        )
    plain = samples.samples - samples.branch_samples - samples.data_accesses
    if plain > samples.samples * _MOST_PLAIN_SAMPLES:
        warn(f"{file.name}: {plain:,} samples have no branch records and are left out")
    return samples, branch_records.keep_possible(file, samples)


def _infer(image: Image, samples: Counts) -> Counts:
    reading = image.reading(block_map.READER)
    counts = timer.infer(Program(image.file), reading.blocks if reading else None, *samples.ips)
    warn(
        f"{image.file.name}: there are no branch records, so counts are inferred from plain "
        "samples; postlink record or perf record -b gives a better profile"
    )
    return counts
