"""The steps from counts by call stack to a context-sensitive profile."""

from collections.abc import Sequence

import numpy as np

from postlink.core.arrays import Addresses
from postlink.core.errors import warn
from postlink.jobs.profgen.binaries import Subject
from postlink.jobs.profgen.sources import Sampled
from postlink.profiles.contexts import by_lines, by_probes, finishing
from postlink.profiles.contexts.sizes import Sizes
from postlink.profiles.contexts.trie import ProfileTrie
from postlink.profiles.model import SampleProfile
from postlink.profiles.options import ProfileOptions
from postlink.profiles.probes.probe_counts import check_probed
from postlink.program.functions import Functions


class ContextProfiler:
    def __init__(self, options: ProfileOptions, trim_cold: bool) -> None:
        self._options, self._trim_cold = options, trim_cold
        self._sizes = Sizes() if options.preinline and options.sizes_in_bytes else None

    def of_counts(
        self, found: Sequence[Sampled], totals_from_lines: bool, vtables: SampleProfile | None
    ) -> SampleProfile:
        """`vtables` is the profile without contexts, if that has vtable counts."""
        trie, options, first = ProfileTrie(self._options), self._options, found[0].subject
        for subject, _, counts, by_stack in found:
            assert by_stack
            if not len(by_stack.ranges.counts) and len(found) > 1:
                continue
            if subject.probed:
                check_probed(subject.probed, counts.ranges)
                short = by_probes.with_short_stacks(by_stack, options)
                self._measure(subject, by_probes.add_counts(trie, subject.probed, short, options))
            else:
                self._measure(subject, by_lines.add_counts(trie, subject.program, by_stack))
        if not first.probed:
            by_lines.complete(trie, totals_from_lines)
        if vtables:
            from postlink.profiles.contexts.vtables import share_out

            share_out(trie.root, vtables, [each.subject.program for each in found])
        return self._finish(trie, first)

    def of_profile(self, subjects: Sequence[Subject], profile: SampleProfile) -> SampleProfile:
        names = {function.name for function in profile.functions.values()}
        names |= {name for function in profile.functions.values() for name, _ in function.callers}
        for subject in subjects:
            known = Functions(subject.program.file).starts_by_name
            starts = [start for name in names for start in known.get(name, ())]
            self._measure(subject, np.array(starts, np.uint64))
        return self._finish(ProfileTrie.of_profile(profile, self._options), subjects[0])

    def _measure(self, subject: Subject, addresses: Addresses) -> None:
        if self._sizes and not subject.program.symbolizer:
            name = subject.program.file.name
            warn(f"{name}: no debug information, so the pre-inliner counts probes and not bytes")
            self._sizes = None
        if self._sizes:
            self._sizes.add_code(
                subject.program, subject.ranges_of(addresses), bool(subject.probed)
            )
            if subject.probed:
                self._sizes.add_bodies(subject.probed, addresses)

    def _finish(self, trie: ProfileTrie, subject: Subject) -> SampleProfile:
        options, size_of = self._options, self._sizes.of if self._sizes else finishing.count_lines
        return SampleProfile(
            finishing.finish(trie.root, size_of, self._trim_cold, options),
            flow_sensitive=subject.program.is_flow_sensitive,
            probe_based=subject.probed is not None,
            context_sensitive=not options.nested,
            preinlined=options.preinline,
        )
