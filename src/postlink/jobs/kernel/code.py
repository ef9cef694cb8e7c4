"""A kernel's code, and the branches in it that get patched."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.patch_sites import PatchSites
from postlink.arch.x86_64.opcodes import NEAR_SIZE
from postlink.arch.x86_64.patch_sites import INDIRECT_THUNK_PREFIX, RETURN_THUNK, NearBranches
from postlink.core.arrays import Addresses, Mask, find_sorted
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.landmarks import addresses_named, addresses_with_prefix
from postlink.tables.kernel.static_calls import TRAMPOLINE_PREFIX

_STRETCHES_A_BATCH = 8192


class KernelCode:
    """A kernel's or module's code, with the thunks that its tables are about."""

    def __init__(self, file: ObjectFile) -> None:
        self.file = file
        self.has_symbols = len(file.symbols) > 0

    @cached_property
    def patch_sites(self) -> PatchSites:
        return architecture_of(self.file).patch_sites

    @cached_property
    def trampolines(self) -> Addresses:
        return addresses_with_prefix(self.file, TRAMPOLINE_PREFIX)

    @cached_property
    def return_thunk(self) -> Addresses:
        return addresses_named(self.file, RETURN_THUNK)

    @cached_property
    def indirect_thunks(self) -> Addresses:
        return addresses_with_prefix(self.file, INDIRECT_THUNK_PREFIX)

    def goes_to(self, branches: NearBranches, places: Addresses) -> Mask:
        """Without symbols to say where the places are, any branch passes."""
        is_branch: Mask = branches.flow != Flow.PLAIN
        return is_branch & np.isin(branches.target, places) if self.has_symbols else is_branch

    def is_retpoline(self, branches: NearBranches) -> Mask:
        return self.goes_to(branches, self.indirect_thunks)

    def is_return(self, branches: NearBranches) -> Mask:
        is_jump: Mask = branches.flow == Flow.JUMP
        return is_jump & self.goes_to(branches, self.return_thunk)

    def in_sections(self, addresses: Addresses, *names: str) -> Mask:
        numbers = [section.number for section in self.file.sections_named(*names)]
        return np.isin(self.file.section_at(addresses), numbers)

    @cached_property
    def branches(self) -> NearBranches:
        """Every near direct branch, in address order."""
        parts = []
        for found in self._sweep(*self._stretches):
            near = found.having(Flow.CALL, Flow.JUMP, Flow.CONDITIONAL_JUMP) & (
                found.size >= NEAR_SIZE
            )
            parts.append(NearBranches(found.address, found.flow, found.target).take(near))
        return NearBranches(*map(np.concatenate, zip(*parts, strict=True)))

    def is_inside_instruction(self, addresses: Addresses) -> Mask:
        """Which addresses are in code, but past the first byte of an instruction."""
        inside = self.file.is_code(addresses)
        if size := self.patch_sites.instruction_size:
            misaligned: Mask = addresses % size != 0
            return inside & misaligned
        if not self.has_symbols:  # A sweep would lose step at the first constant among the code.
            return np.zeros(len(addresses), bool)
        starts, sizes = self._stretches
        needed = np.unique(np.searchsorted(starts, addresses[inside], "right") - 1)
        for found in self._sweep(starts[needed], sizes[needed]):
            inside[inside] = find_sorted(found.address, addresses[inside]) < 0
        return inside

    @cached_property
    def _stretches(self) -> tuple[Addresses, Addresses]:
        """The start and size of the code between each symbol and the next."""
        file = self.file
        sections = [section for section in file.sections if section.is_code]
        edges = [(s.address + offset) % 2**64 for s in sections for offset in (0, s.size)]
        symbols = file.symbols.address[file.section_at(file.symbols.address) >= 0]
        bounds = np.unique(np.concatenate([symbols, np.array(edges, np.uint64)]))
        inside = file.is_code(bounds[:-1])
        return bounds[:-1][inside], np.diff(bounds)[inside]

    def _sweep(self, starts: Addresses, sizes: Addresses) -> Iterator[Instructions]:
        for first in range(0, len(starts) or 1, _STRETCHES_A_BATCH):
            batch = slice(first, first + _STRETCHES_A_BATCH)
            yield architecture_of(self.file).decode(starts[batch], sizes[batch])
