"""A kernel's code, and the x86 branches in it that get patched."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postlink.arch.instructions import Flow, Instructions, decode
from postlink.core.arrays import Addresses, Array, Mask, find_sorted
from postlink.objfile.base import Machine, ObjectFile
from postlink.tables.kernel.landmarks import addresses_named, addresses_with_prefix
from postlink.tables.kernel.memory import bytes_at
from postlink.tables.kernel.static_calls import TRAMPOLINE_PREFIX

CALL, JUMP, SHORT_JUMP = 0xE8, 0xE9, 0xEB
SHORT_NOP, LONG_NOP = "66 90", "0f 1f 44 00 00"
_CS_PREFIX = 0x2E  # Makes room for the longer form of a retpoline call.
_STRETCHES_A_BATCH = 8192


class Branches(NamedTuple):
    site: Addresses
    #: Values of `Flow`; `PLAIN` where there is no branch with a 32-bit displacement.
    flow: Array
    target: Addresses

    def take(self, rows: Array) -> "Branches":
        return Branches(self.site[rows], self.flow[rows], self.target[rows])


def holds(file: ObjectFile, sites: Addresses, *patterns: str) -> Mask:
    """Which sites are in code that begins with one of these hex strings."""
    wanted = [np.frombuffer(bytes.fromhex(pattern), np.uint8) for pattern in patterns]
    code = bytes_at(file, sites, max(map(len, wanted)))
    matches = [(code[:, : len(start)] == start).all(axis=1) for start in wanted]
    result: Mask = np.logical_or.reduce(matches) & file.is_code(sites)
    return result


def out_of_short_reach(sites: Addresses, targets: Addresses) -> Mask:
    distance = (targets - sites).view(np.int64) - 2
    return (distance < -128) | (distance > 127)


def branches_at(file: ObjectFile, sites: Addresses) -> Branches:
    """What the kernel would find at each site, whether or not an instruction starts there."""
    code = bytes_at(file, sites, 7)
    prefixed = code[:, 0] == _CS_PREFIX
    code[prefixed, :-1] = code[prefixed, 1:]
    conditional = (code[:, 0] == 0x0F) & (code[:, 1] & 0xF0 == 0x80)
    flow = np.select(
        [~file.is_code(sites), code[:, 0] == CALL, code[:, 0] == JUMP, conditional],
        [Flow.PLAIN, Flow.CALL, Flow.JUMP, Flow.CONDITIONAL_JUMP],
        Flow.PLAIN,
    )
    displacement = np.where(conditional[:, None], code[:, 2:6], code[:, 1:5]).view("<i4").ravel()
    distance = displacement.astype(np.int64) + 5 + prefixed + conditional
    return Branches(sites, flow, (sites + distance.view(np.uint64)) * (flow != Flow.PLAIN))


class Code:
    """A kernel's or module's code, with the thunks that its tables are about."""

    def __init__(self, file: ObjectFile) -> None:
        self.file = file
        self.has_symbols = len(file.symbols) > 0

    @cached_property
    def trampolines(self) -> Addresses:
        return addresses_with_prefix(self.file, TRAMPOLINE_PREFIX)

    @cached_property
    def return_thunk(self) -> Addresses:
        return addresses_named(self.file, "__x86_return_thunk")

    @cached_property
    def indirect_thunks(self) -> Addresses:
        return addresses_with_prefix(self.file, "__x86_indirect_thunk_")

    def goes_to(self, branches: Branches, places: Addresses) -> Mask:
        """Without symbols to say where the places are, any branch passes."""
        is_branch: Mask = branches.flow != Flow.PLAIN
        return is_branch & np.isin(branches.target, places) if self.has_symbols else is_branch

    def is_retpoline(self, branches: Branches) -> Mask:
        return self.goes_to(branches, self.indirect_thunks)

    def is_return(self, branches: Branches) -> Mask:
        is_jump: Mask = branches.flow == Flow.JUMP
        return is_jump & self.goes_to(branches, self.return_thunk)

    def in_sections(self, addresses: Addresses, *names: str) -> Mask:
        numbers = [section.number for section in self.file.sections_named(*names)]
        return np.isin(self.file.section_at(addresses), numbers)

    @cached_property
    def branches(self) -> Branches:
        """Every long direct branch, in address order."""
        parts = []
        for found in self._sweep(*self._stretches):
            long = found.having(Flow.CALL, Flow.JUMP, Flow.CONDITIONAL_JUMP) & (found.size >= 5)
            parts.append(Branches(found.address, found.flow, found.target).take(long))
        return Branches(*map(np.concatenate, zip(*parts, strict=True)))

    def is_inside_instruction(self, addresses: Addresses) -> Mask:
        """Which addresses are in code, but past the first byte of an instruction."""
        inside = self.file.is_code(addresses)
        if self.file.machine == Machine.AARCH64:
            misaligned: Mask = addresses % 4 != 0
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
            yield decode(self.file, starts[batch], sizes[batch])
