"""A function's instructions as plain lists, and every place where a run of them can begin."""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from postlink.arch.catalog import Translation
from postlink.arch.flow import Flow
from postlink.arch.steps import Op
from postlink.core.arrays import Addresses, Indices
from postlink.program.control_flow import DIRECT, STOPS
from postlink.program.walk.survey import Survey
from postlink.program.walk.terms import LOW_HALF, Finding

#: How a switch's table may give a case: an entry's type, and what it is multiplied by.
_ENTRIES = (("i4", 1), ("u1", 2), ("i1", 2), ("u2", 2), ("i2", 2))
_FROM_CODE = (("u1", 4), ("i1", 4), ("u2", 4), ("i2", 4), ("i4", 4), ("i4", 1))
_LONGEST_TABLE = 1 << 14


class BodyRow(NamedTuple):
    address: int
    flow: int
    #: Its direct target, or the value of its `Op.NEARBY`.
    operand: int
    is_conditional: bool
    steps: list[list[int]]


class Body(NamedTuple):
    instructions: list[BodyRow]
    row_at: dict[int, int]
    #: For each row the one that follows it in memory, or -1.
    following: list[int]
    starts: set[int]
    #: Where a switch may lead. There may be too many, but never too few.
    cases: set[int]
    #: The starts that nothing is seen to lead to: landing pads, and dead code.
    orphans: set[int]

    def branches(self, row: int) -> Collection[int]:
        """The rows of the function that an instruction may go to, other than the next."""
        _, flow, target, *_ = self.instructions[row]
        inner = self.row_at.get(target) if flow in DIRECT else None
        if inner is not None and (inner or flow != Flow.CALL):
            return (inner,)
        # GCC's Thumb-1 switch is a call that picks a case from the table after it.
        is_switch = flow == Flow.INDIRECT_JUMP or (flow == Flow.CALL and self.following[row] < 0)
        return self.cases if is_switch else ()


def iter_bodies(survey: Survey, functions: Indices) -> Iterator[Body]:
    pieces = [survey.pieces(function) for function in functions.tolist()]
    ranges, extents = [piece for group in pieces for piece in group], survey.functions
    code = survey.catalog.translate(
        extents.address[ranges], extents.size[ranges], extents.is_sized[ranges]
    )

    @cache
    def steps_of(shape: int) -> list[list[int]]:
        return list(code.steps[code.first_step[shape] : code.first_step[shape + 1]].tolist())

    bounds = code.instructions.first[np.cumsum([0, *map(len, pieces)])].tolist()
    for function, span in zip(functions.tolist(), pairwise(bounds), strict=True):
        rows, part = code.instructions, slice(*span)
        columns = (rows.address, rows.flow, code.operand, rows.condition)
        steps = map(steps_of, code.shape[part].tolist())
        instructions = list(map(BodyRow, *(c[part].tolist() for c in columns), steps))
        yield _body(survey, function, instructions, code, part)


def _body(
    survey: Survey, function: int, instructions: list[BodyRow], code: Translation, part: slice
) -> Body:
    row_at = {i.address: row for row, i in enumerate(instructions) if i.flow != Flow.DATA}
    ends = code.instructions.address[part] + code.instructions.size[part]
    following = [row_at.get(end, -1) for end in ends.tolist()]
    starts = {row_at.get(i.operand, 0) for i in instructions if i.flow in DIRECT} | {0}
    starts |= {after for row, after in enumerate(following) if after not in (-1, row + 1)}
    fallen_to = {
        after
        for i, after in zip(instructions, following, strict=True)
        if i.flow not in STOPS or i.is_conditional or i.flow == Flow.CONDITIONAL_JUMP
    }
    orphans = set()
    for row in set(row_at.values()) - fallen_to - starts:
        while row >= 0 and row not in starts and _is_padding(instructions[row]):
            row = following[row]
        if row >= 0 and row not in starts:
            orphans.add(row)
    cases: set[int] = set()
    if survey.findings[function] & Finding.DISPATCHES:
        cases = _cases(survey, function, instructions, row_at)
        if orphans and orphans.isdisjoint(cases):  # Its table was not understood.
            cases = set(row_at.values())
    return Body(instructions, row_at, following, starts | orphans | cases, cases, orphans - cases)


def _is_padding(instruction: BodyRow) -> bool:
    return bool(instruction.steps) and instruction.steps[0][0] == Op.PADDING


def _cases(
    survey: Survey, function: int, instructions: list[BodyRow], row_at: dict[int, int]
) -> set[int]:
    """Read whatever the function refers to as a table, in each of the ways that compilers have."""
    file, references = survey.file, survey.references
    addresses = np.array(sorted(row_at), np.uint64)
    mine = references[references["function"] == function]
    formed = np.unique(mine["number"][mine["value"] < LOW_HALF])
    labels = np.intersect1d(file.code_addresses(formed), addresses)
    inline = [b.address for a, b in pairwise(instructions) if b.flow == Flow.DATA != a.flow]
    found = [labels, file.code_addresses(survey.pointers.value)]
    for table in {*np.setdiff1d(formed, addresses).tolist(), *inline}:
        readings = [(table, *entry) for entry in (_ENTRIES if table in inline else _ENTRIES[:1])]
        if table % 4 and table in inline:  # Thumb-1 aligns a table of words.
            found.append(_read_table(survey, table + 2, (table + 2, "i4", 1), addresses))
        readings += [(label, *entry) for label in labels.tolist() for entry in _FROM_CODE]
        readings.append((0, "u4", 1))
        found += [_read_table(survey, table, reading, addresses) for reading in readings]
    cases = np.intersect1d(np.concatenate(found), addresses)
    return {row_at[case] for case in cases.tolist()} - {0}


def _read_table(
    survey: Survey, table: int, reading: tuple[int, str, int], addresses: Addresses
) -> Addresses:
    """The targets of the entries up to the first that leads to none of the `addresses`."""
    file, (base, kind, scale) = survey.file, reading
    if (number := int(file.section_at(np.array([table], np.uint64))[0])) < 0:
        return addresses[:0]
    section, dtype = file.sections[number], np.dtype((">" if file.big_endian else "<") + kind)
    content = file.content(section)[table - section.address :][:_LONGEST_TABLE]
    entries = np.frombuffer(content, dtype, len(content) // dtype.itemsize).astype(np.int64)
    targets = file.code_addresses((entries * scale).astype(np.uint64) + np.uint64(base))
    is_case = addresses[np.searchsorted(addresses[:-1], targets)] == targets
    return targets[: np.argmin(np.append(is_case, False))]
