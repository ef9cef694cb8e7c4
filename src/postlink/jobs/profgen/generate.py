"""The steps from recordings to a profile."""

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.files import PathLike, output_file
from postlink.core.parallel import Workers
from postlink.core.typed import Paths, expand_inputs
from postlink.profiles.formats import unsymbolized as unsymbolized_format
from postlink.profiles.lines import branch_records, timer
from postlink.profiles.lines.program import OffsetBase, Program
from postlink.profiles.lines.source_counts import symbolize
from postlink.profiles.model import SampleProfile, percentiles
from postlink.profiles.sample_size import warn_if_too_few
from postlink.profiles.vtable_reads import read_vtables
from postlink.program.binary import Binary, image_of
from postlink.program.image import Image
from postlink.recordings.counts import Counts
from postlink.recordings.reading import Recorded, read_counts
from postlink.tables import block_map

#: The share of samples that may lack branch records without a warning.
_MOST_PLAIN_SAMPLES = 0.1
# Every unit has its own functions of these names, so their counts would be mixed up.
_AMBIGUOUS = ("__cxx_global_var_init", "__tls_init")


def sample_profile(
    binary: Binary,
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
) -> SampleProfile:
    """The line-based profile of `binary`, summed over files, directories and `@lists`.

    Vtable counts are taken from `data_recordings`, or with `vtables` from `recordings`.
    `all_functions`, `totals_from_lines` and `trim_cold` are `--fill-zero-for-all-funcs`,
    `--update-total-samples` and `--trim-cold-profile`. With no `recordings`, the counts come from
    `unsymbolized` profiles; `write_unsymbolized_profile` explains the keywords that follow that.
    """
    image = image_of(binary, debug_binary)
    program, name = _program(image, dwp, ignore_probes), image.file.name
    program.require_symbolizer()  # Before the long wait for the recordings.
    samples, counts = _read(
        image, recordings, unsymbolized, offsets_from, ignore_call_stacks, workers, pid
    )
    reads = None
    if data_recordings:
        reads = read_vtables(program, read_counts(image.file, data_recordings, workers, pid))
    elif vtables:
        reads = read_vtables(program, samples or counts)

    profile = symbolize(program, counts, reads, all_functions)
    if totals_from_lines:
        _total_from_lines(profile)
    if trim_cold:
        _trim_cold(profile)
    _drop_ambiguous(profile)
    if not profile.functions:
        raise AbsentError("only its static initializers ran; record a longer run", name)
    if reads is not None and not any(function.vtables for function in profile.iter_nested()):
        warn(f"{name}: no sampled instruction read a vtable, so there are no vtable counts")
    if samples:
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
    from the "code" segment or the "first" one, or with None link addresses. Pseudo probes are an
    error without `ignore_probes`, and call stacks get a warning without `ignore_call_stacks`.
    """
    image = image_of(binary)
    base = _program(image, None, ignore_probes).base_address(offsets_from)
    _, counts = _read(
        image, recordings, unsymbolized, offsets_from, ignore_call_stacks, workers, pid
    )
    with output_file(path) as stream:
        unsymbolized_format.write(counts, stream, base)


def _program(image: Image, dwp: PathLike | None, ignore_probes: bool) -> Program:
    program = Program(image.file, dwp)
    program.require_known_machine()
    if not ignore_probes:
        program.refuse_pseudo_probes()
    return program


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


def _total_from_lines(profile: SampleProfile) -> None:
    """Make each total the sum of the counts of its lines, in place of executed bytes."""
    for function in reversed(list(profile.iter_nested())):
        inlined = sum(callee.total for callee in function.inlined.values())
        function.total = sum(function.lines.values()) + inlined


def _trim_cold(profile: SampleProfile) -> None:
    """Drop the functions whose total is below the count that the compiler takes as cold."""
    _, cold, _ = percentiles(profile.line_counts())[-1]
    profile.functions = {name: f for name, f in profile.functions.items() if f.total >= cold}


def _drop_ambiguous(profile: SampleProfile) -> None:
    for name in [name for name in profile.functions if name.startswith(_AMBIGUOUS)]:
        del profile.functions[name]
    for function in profile.iter_nested():
        for key in [key for key in function.inlined if key[1].startswith(_AMBIGUOUS)]:
            del function.inlined[key]
