"""Rewrites ORC for moved code, in a table that cannot grow.

The table is a step function from address to state. The new one has the old range's steps in the
new range, and the old function's value everywhere else but inside the old range:

    before   |-A-|-B--|-C-|--D--|.........U.........|
                   [ old   )           [ new   )
    after    |-A-|-B-------|-D--|...U..|B-|-C-|D|.U.|

The old range keeps its opening state, for the jump that is usually left there.
"""

import re

import numpy as np

from postlink.core.arrays import Addresses, Mask, pick, run_heads
from postlink.core.errors import UnsupportedError
from postlink.jobs.kernel.moves import Moves
from postlink.jobs.kernel.patches import Patch, replacing
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.orc import OrcReading

# int3, and nops of every length.
_PADDING = re.compile(
    rb"(?:\xcc|[\x66\x2e]*+(?:\x90|\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5})))+"
)
_LONGEST_PADDING = 128
_ROWS_AT_ONCE = 1024


def relocate_orc(reading: OrcReading, moves: Moves) -> list[Patch]:
    file, room = reading.file, len(reading.entries.slots)
    if len(moves.old) == 0 or len(reading.sites) == 0:
        return []
    addresses, states = _moved_steps(reading, moves)
    changes = run_heads(states)
    addresses, states = addresses[changes], states[changes]
    if len(addresses) > room:
        kept = _without_padding_entries(file, addresses, states, moves, len(addresses) - room)
        addresses, states = addresses[kept], states[kept]
    if len(addresses) > room:
        cause = f"the moved code needs {len(addresses):,} ORC entries, but the table holds {room:,}"
        raise UnsupportedError(cause, file.name)

    rows = np.minimum(np.arange(room), len(addresses) - 1)  # The last entry fills spare slots.
    entries = reading.entries.with_all_slots()
    return [
        replacing(entries, entries.encoded({"site": addresses[rows]})),
        replacing(reading.states, reading.state_bytes(states[rows])),
    ]


def _moved_steps(reading: OrcReading, moves: Moves) -> tuple[Addresses, Addresses]:
    """Every address where the state may change, and the state there."""
    order = np.argsort(reading.sites, kind="stable")
    sites, states = reading.sites[order], reading.state_numbers[order]
    edges = [moves.new, moves.new + moves.size, moves.old + moves.size]
    addresses = np.unique(np.concatenate([moves.forward(sites), moves.old, *edges]))
    vacated = moves.leaving(addresses)
    sources = np.where(vacated >= 0, pick(moves.old, vacated), addresses)
    sources = np.where(moves.arriving(addresses) >= 0, moves.backward(addresses), sources)
    return addresses, pick(states, np.searchsorted(sites, sources, "right") - 1)


def _without_padding_entries(
    file: ObjectFile, addresses: Addresses, states: Addresses, moves: Moves, excess: int
) -> Mask:
    """Which entries to keep. Terminators that cover only the padding before a function can go.

    Where the function opens with the state from before the padding, its entry goes too. Those
    pairs are taken first: they free two slots, and the padding gets the state of a function entry.
    """
    rows = np.flatnonzero(states[1:-1] == 0) + 1
    starts, ends = addresses[rows], addresses[rows + 1]
    short = (ends - starts <= _LONGEST_PADDING) & (file.functions.starting_at(ends) >= 0)
    rows = rows[short & (moves.arriving(starts) < 0) & (moves.arriving(ends - np.uint64(1)) < 0)]
    paired = states[rows - 1] == states[rows + 1]
    rows = np.concatenate([rows[paired], rows[~paired]])
    kept = np.ones(len(addresses), bool)
    for batch in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
        codes = file.read_bytes(addresses[batch], _LONGEST_PADDING)
        for row, code in zip(batch.tolist(), codes, strict=True):
            if excess <= 0:
                return kept
            if _PADDING.fullmatch(code[: addresses[row + 1] - addresses[row]].tobytes()):
                frees = 2 if states[row - 1] == states[row + 1] else 1
                kept[row : row + frees] = False
                excess -= frees
    return kept
