"""The steps from recordings to a profile, for the library and for `postlink profgen`."""

from dataclasses import dataclass

from postlink.core.errors import AbsentError, warn
from postlink.core.files import PathLike
from postlink.core.parallel import Workers
from postlink.core.typed import Paths, as_list
from postlink.profiles.lines import address_counts, timer
from postlink.profiles.lines.address_counts import AddressCounts
from postlink.profiles.lines.program import Program
from postlink.profiles.lines.source_counts import symbolize
from postlink.profiles.model import SampleProfile, percentiles
from postlink.profiles.sample_size import warn_if_too_few
from postlink.profiles.vtable_reads import VtableReads, read_vtables
from postlink.program.binary import Binary, image_of
from postlink.program.image import Image
from postlink.recordings.samples import SampleCounts, read_counts
from postlink.tables import block_map

# Every unit has its own functions of these names, so their counts would be mixed up.
_AMBIGUOUS = ("__cxx_global_var_init", "__tls_init")


def sample_profile(
    binary: Binary,
    recordings: Paths,
    *,
    vtables: bool = False,
    data_recordings: Paths = (),
    debug_binary: PathLike | None = None,
    dwp: PathLike | None = None,
    pid: int | None = None,
    workers: Workers | None = None,
    all_functions: bool = False,
    totals_from_lines: bool = False,
    trim_cold: bool = False,
) -> SampleProfile:
    """The line-based profile of `binary`, summed over files, directories and `@lists`.

    Vtable counts are taken from `data_recordings`, or with `vtables` from `recordings`. The last
    three are `--fill-zero-for-all-funcs`, `--update-total-samples` and `--trim-cold-profile`.
    """
    image = image_of(binary, debug_binary)
    job = Job(image, Program(image.file, dwp), pid, workers)
    job.program.require_known_machine()
    job.program.refuse_pseudo_probes()
    job.program.require_symbolizer()
    samples = job.read(recordings)
    counts = job.address_counts(samples)
    reads = job.vtable_reads(samples if vtables else None, data_recordings)
    profile = job.profile(counts, reads, all_functions, totals_from_lines, trim_cold)
    warn_if_too_few(image.file.name, samples)
    return profile


@dataclass(frozen=True)
class Job:
    image: Image
    program: Program
    pid: int | None = None
    workers: Workers | None = None

    def read(self, recordings: Paths) -> SampleCounts:
        return read_counts(self.image, recordings, workers=self.workers, pid=self.pid)

    def address_counts(self, samples: SampleCounts, ignore_stacks: bool = True) -> AddressCounts:
        """From the branch records if there are any, and else estimated from plain samples."""
        name = self.program.file.name
        if not len(samples.branches.counts):
            reading = self.image.reading(block_map.READER)
            counts = timer.infer(self.program, reading.blocks if reading else None, *samples.ips)
            warn(
                f"{name}: there are no branch records, so counts are inferred from plain samples; "
                "postlink record or perf record -b gives a better profile"
            )
            return counts
        if samples.has_call_stacks and not ignore_stacks:
            warn(
                "the samples have call stacks, which are ignored: the profile is line-based, "
                "as with --ignore-stack-samples"
            )
        plain = samples.samples - samples.branch_samples - samples.data_accesses
        if plain > samples.samples // 10:
            warn(f"{name}: {plain:,} samples have no branch records and are left out")
        return address_counts.from_branch_records(self.program, samples)

    def vtable_reads(
        self, samples: SampleCounts | None, data_recordings: Paths
    ) -> VtableReads | None:
        """From the data recordings if any are given, and else from `samples`."""
        if paths := as_list(data_recordings):
            samples = self.read(paths)
        return None if samples is None else read_vtables(self.program, samples)

    def profile(
        self,
        counts: AddressCounts,
        reads: VtableReads | None,
        all_functions: bool,
        totals_from_lines: bool,
        trim_cold: bool,
    ) -> SampleProfile:
        name = self.program.file.name
        profile = symbolize(self.program, counts, reads, all_functions)
        if totals_from_lines:
            _total_from_lines(profile)
        if trim_cold:
            _trim_cold(profile)
        _drop_ambiguous(profile)
        if not profile.functions:
            raise AbsentError("only its static initializers ran; record a longer run", name)
        if reads is not None and not any(function.vtables for function in profile.iter_nested()):
            warn(f"{name}: no sampled instruction read a vtable, so there are no vtable counts")
        return profile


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
