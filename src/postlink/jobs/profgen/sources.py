"""Where a profile's counts come from: recordings, or unsymbolized profiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.parallel import Workers
from postlink.core.user_input import Paths, expand_inputs
from postlink.jobs.profgen.binaries import Subject
from postlink.profiles.lines import branch_records
from postlink.profiles.patched_code import at_file_instructions
from postlink.profiles.profiled_program import OffsetBase
from postlink.recordings.counts import Counts, StackCounts
from postlink.recordings.reading import (
    Recorded,
    Recordings,
    contexts_of,
    has_contexts,
    read_counts,
)
from postlink.recordings.tallies import WithContexts
from postlink.tables import block_map

#: The share of samples that may lack branch records without a warning.
_MOST_PLAIN_SAMPLES = 0.1


class Sampled(NamedTuple):
    subject: Subject
    #: The counts as they were recorded, if there are recordings.
    recorded: Counts | None
    #: Those that can have run, without call stacks and, if they are wanted and known, with them.
    counts: Counts
    by_stack: StackCounts | None = None


@dataclass(frozen=True)
class CountSource:
    recordings: Recorded
    unsymbolized: Paths
    offsets_from: OffsetBase
    workers: Workers | None
    pid: int | None

    def read(self, subjects: Sequence[Subject], with_stacks: bool) -> list[Sampled]:
        """Either all have counts by stack, or none has."""
        if paths := expand_inputs(self.unsymbolized):
            from postlink.profiles.formats import unsymbolized as unsymbolized_format

            if self.recordings:
                raise UsageError("give either recordings or unsymbolized profiles")
            (subject,) = subjects
            base = subject.program.base_address(self.offsets_from)
            counts, by_stack = unsymbolized_format.read(paths, base)
            code = branch_records.check_fit(subject.program.file, counts)
            if by_stack:
                by_stack = branch_records.keep_possible_by_stack(code, by_stack)
            return [Sampled(subject, None, counts, by_stack if with_stacks else None)]
        recordings = self.read_once(subjects, self.recordings, with_stacks and "if recorded")
        found = [_usable(*each) for each in self._those_sampled(subjects, recordings)]
        return _with_stacks(found, recordings) if with_stacks else found

    def read_once(
        self, subjects: Sequence[Subject], recordings: Recorded, with_contexts: WithContexts = False
    ) -> Recordings:
        if isinstance(recordings, Recordings):
            return recordings
        files = [subject.program.file for subject in subjects]
        return Recordings(files, recordings, self.workers, self.pid, with_contexts)

    def _those_sampled(
        self, subjects: Sequence[Subject], recordings: Recordings
    ) -> list[tuple[Subject, Counts]]:
        """A library that did not run is no reason to fail."""
        sampled, faults = [], []
        for subject in subjects:
            try:
                sampled.append((subject, read_counts(subject.image.file, recordings, pid=self.pid)))
            except AbsentError as error:
                faults.append(error)
        if not sampled:
            raise faults[0]
        for fault in faults:
            warn(f"{fault}; the profile is of the other binaries")
        return sampled


def _usable(subject: Subject, samples: Counts) -> Sampled:
    file = subject.program.file
    samples = at_file_instructions(file, samples)
    if not len(samples.branches.counts):
        from postlink.profiles.lines import timer

        reading = subject.image.reading(block_map.READER)
        counts = timer.infer(subject.program, reading.blocks if reading else None, *samples.ips)
        warn(
            f"{file.name}: there are no branch records, so counts are inferred from plain "
            "samples; postlink record or perf record -b gives a better profile"
        )
        return Sampled(subject, samples, counts)
    plain = samples.samples - samples.branch_samples - samples.data_accesses
    if plain > samples.samples * _MOST_PLAIN_SAMPLES:
        warn(f"{file.name}: {plain:,} samples have no branch records and are left out")
    return Sampled(subject, samples, branch_records.keep_possible(file, samples))


def _with_stacks(found: list[Sampled], recordings: Recordings) -> list[Sampled]:
    samples = found[0].recorded
    if not (samples and samples.has_call_stacks) or any(each.counts.inferred for each in found):
        return found
    if lacking := samples.recordings - samples.with_call_stacks:
        cause = f"{lacking:,} of the {samples.recordings:,} recordings have no call stacks"
    elif not has_contexts(recordings):
        cause = "the recordings were read without call_stacks=True"
    else:
        from postlink.profiles.contexts.unwinding import unwind

        contexts, unwound = contexts_of(recordings), []
        for subject, recorded, counts, _ in found:
            by_stack = unwind(subject.program.file, contexts, counts.ranges, subject.ranges_of)
            unwound.append(Sampled(subject, recorded, counts, by_stack))
        if any(each.by_stack and len(each.by_stack.ranges.counts) for each in unwound):
            return unwound
        cause = "no sample's call stack can be unwound"
    warn(f"{cause}, so the profile is not context-sensitive, as with --ignore-stack-samples")
    return found
