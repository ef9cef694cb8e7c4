"""A program's pseudo probes, joined to the functions whose code they lie in."""

from functools import cached_property

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask, find_sorted, group_starts, pick
from postlink.core.errors import AbsentError, CorruptError
from postlink.core.suffixes import sample_profile_name, split_from
from postlink.objfile.symbols import how_to_unstrip
from postlink.profiles.model import FunctionProfile, Location
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sampled_code import SampledCode
from postlink.program.functions import DwarfFunctions, Functions
from postlink.tables.pseudo_probes import DESCRIPTORS_SECTION_NAME, ProbeKind, PseudoProbes


class ProbedProgram:
    """Like `DwarfFunctions`, it has one function for each name, with any number of ranges.

    Probes name the function that they lie in, so no debug information is needed.
    """

    def __init__(self, program: ProfiledProgram, table: PseudoProbes) -> None:
        file = program.file
        self.program, self.table = program, table
        self.probes, self.bodies = table.probes, table.bodies
        if not self.probes.is_placed.any():
            raise AbsentError(f"its pseudo probes need its symbols; {how_to_unstrip()}", file.name)
        if (self.bodies.function < 0).any():
            cause = "a function that has probes is not described"
            raise CorruptError(cause, file.name, DESCRIPTORS_SECTION_NAME)
        #: A call that lost its probe has id 0. What was inlined there counts as its own function.
        self.caller: Indices = np.where(self.bodies.call_site == 0, -1, self.bodies.parent)
        self._ranges = file.functions

    def new_profile(self, body: int) -> FunctionProfile:
        return FunctionProfile(self.name_of(body), checksum=self.checksum_of(body))

    def checksum_of(self, body: int) -> int:
        return int(self.table.descriptors.checksum[self.bodies.function[body]])

    def name_of(self, body: int) -> str:
        return self.table.descriptors.names[int(self.bodies.function[body])]

    def locations(self, rows: Indices | slice) -> list[Location]:
        ids, discriminators = self.probes.id[rows], self.probes.discriminator[rows]
        return list(zip(ids.tolist(), discriminators.tolist(), strict=True))

    def probes_of(self, body: int) -> slice:
        return slice(self._first_probe[body], self._first_probe[body + 1])

    def functions_at(self, addresses: Addresses) -> Indices:
        """A number for the function at each address, which its parts share; or -1."""
        return pick(self._function, self._ranges.containing(addresses), -1)

    def all_ranges_of(self, addresses: Addresses) -> tuple[Addresses, Addresses]:
        """The first and last bytes of every range of the functions at these addresses."""
        chosen = np.isin(self._function, self.functions_at(addresses)) & (self._ranges.size > 0)
        starts = self._ranges.address[chosen]
        return starts, starts + self._ranges.size[chosen] - np.uint64(1)

    def bodies_in(self, addresses: Addresses) -> Mask:
        """Which bodies belong to the functions at these addresses."""
        return np.isin(self.bodies.function[self._root], self.functions_at(addresses))

    def last_trees_in(self, addresses: Addresses) -> Mask:
        """Like `bodies_in`, but only one tree for each function, as llvm-profgen measures them."""
        roots = np.flatnonzero(self.bodies_in(addresses) & (self.bodies.parent < 0))[::-1]
        return np.isin(
            self._root, roots[np.unique(self.bodies.function[roots], return_index=True)[1]]
        )

    def probes_in(self, addresses: Addresses) -> Indices:
        """The probes of the functions at these addresses, in address order."""
        rows = self.table.by_address
        chosen: Indices = rows[self.bodies_in(addresses)[self.probes.body[rows]]]
        return chosen

    def entered_at(self, addresses: Addresses) -> list[str | None]:
        """The function whose entry is at each address."""
        distinct, inverse = np.unique(addresses, return_inverse=True)
        entries = self._ranges.starting_at(distinct)
        names: list[str | None] = [None] * len(distinct)
        described, unprobed = self.table.descriptors.names, []
        for row in np.flatnonzero(pick(self._ranges.size, entries)).tolist():
            symbol, function = self._ranges.name(entries[row]), self._function[entries[row]]
            if function >= len(described):
                unprobed.append(row)
            if not split_from(symbol):
                name = described[function] if function < len(described) else symbol
                names[row] = sample_profile_name(name)
        if unprobed and (symbolizer := self.program.symbolizer):
            starts = distinct[unprobed]
            functions = DwarfFunctions(Functions(self.program.file), symbolizer, starts)
            for row, known in zip(unprobed, functions.entered_at(starts), strict=True):
                names[row] = known or names[row]
        return [names[row] for row in inverse.tolist()]

    def calls_at(self, addresses: Addresses) -> Indices:
        """The probe of the call at each address, or -1."""
        return pick(self._calls, find_sorted(self.probes.address[self._calls], addresses), -1)

    def virtual_calls_after(self, ips: Addresses) -> Indices:
        """The probe of the call that uses what each instruction read from a vtable, or -1."""
        calls = self._calls[self.probes.kind[self._calls] == ProbeKind.INDIRECT_CALL]
        following = np.append(calls, -1)[self.probes.address[calls].searchsorted(ips)]
        sites = np.where(following >= 0, self.probes.address[following], ips)
        reaches = SampledCode.around(self.program.file, ips).falls_through(ips, sites)
        return np.where(reaches, following, -1)

    @cached_property
    def _calls(self) -> Indices:
        rows = self.table.by_address
        calls: Indices = rows[self.probes.kind[rows] != ProbeKind.BLOCK]
        return calls

    @cached_property
    def _first_probe(self) -> list[int]:
        counts = np.bincount(self.probes.body, minlength=len(self.bodies.parent))
        return list(group_starts(counts).tolist())

    @cached_property
    def _root(self) -> Indices:
        """For each body, the outermost one around it. A tree's bodies lie side by side."""
        is_root = self.bodies.parent < 0
        roots: Indices = np.flatnonzero(is_root)[np.cumsum(is_root) - 1]
        return roots

    @cached_property
    def _function(self) -> Indices:
        """For each range, its row of the descriptors; with no probes, a number past those."""
        rows = self.table.by_address
        # A tree's last probe may lie just past its code, but its first never does.
        roots, firsts = np.unique(self._root[self.probes.body[rows]], return_index=True)
        holders = self._ranges.containing(self.probes.address[rows[firsts]])
        roots, holders = roots[holders >= 0], holders[holders >= 0]
        numbers = np.arange(len(self._ranges)) + len(self.table.descriptors.names)
        # Of the functions that the linker folded into one, the first stands for all.
        numbers[holders[::-1]] = self.bodies.function[roots[::-1]]
        # A probe that lost its inline stack has a tree of its own, in another function's code.
        shared = np.flatnonzero(np.bincount(holders)[holders] > 1)[::-1]
        aliases = Functions(self.program.file).aliases(self._ranges.address[holders[shared]])
        for root, holder, symbols in zip(roots[shared], holders[shared], aliases, strict=True):
            if any(f"{symbol}.".startswith(f"{self.name_of(root)}.") for symbol in symbols):
                numbers[holder] = self.bodies.function[root]
        return numbers
