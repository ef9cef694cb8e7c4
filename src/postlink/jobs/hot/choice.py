"""Which function, and which rows, `postlink hot` is to show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from postlink.core.errors import AbsentError, UsageError
from postlink.core.names import mention
from postlink.core.table import Table, concatenate
from postlink.jobs.hot.heat import Heat
from postlink.jobs.hot.spots import Hotspots, hotspots
from postlink.program.binary import Binary, image_of
from postlink.program.control_flow import require_block_map
from postlink.program.lookup_names import as_address, find_symbols
from postlink.recordings.formats import names_recordings
from postlink.recordings.reading import Recordings, read_counts

_FUNCTION_ADDRESSES = ("function_address", "caller_address", "callee_address")


def split_inputs(inputs: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """The binary, if the first is one, and the recordings."""
    if len(inputs) == 1 or names_recordings(inputs[0]):
        return None, inputs
    return inputs[0], inputs[1:]


def check_has_blocks(binary: Binary) -> None:
    """To be asked before the recordings are read, which can take long."""
    require_block_map(image_of(binary))


def check_function(binary: Binary, wanted: str) -> None:
    """Likewise. An address may be one that only the block map knows."""
    if as_address(file := image_of(binary).file, wanted) is None:
        find_symbols(file, wanted)


def find_function(heat: Heat, binary: Binary, wanted: str) -> int:
    """The address of the one sampled function that `wanted` names."""
    file = image_of(binary).file
    named = as_address(file, wanted)
    # In a stripped file, the block map knows of functions that have no symbol.
    if named is None or named[0] not in heat.functions["address"]:
        named = file.symbols.address[find_symbols(file, wanted)]
    matches = heat.functions.take(np.isin(heat.functions["address"], named))
    if len(matches) > 1:
        choices = (f"{row.address:#x} {mention(row.function)}" for row in matches.take(slice(4)))
        cause = f"{len(matches)} sampled functions match {wanted}; give an address"
        raise UsageError(f"{cause}: {', '.join(choices)}", file.name)
    if not len(matches):
        raise AbsentError(f"{wanted} has no samples", file.name)
    return int(matches["address"][0])


def callers_in(binary: Binary, recordings: Recordings, address: int | None) -> Hotspots | None:
    """The binary's functions, or one of them, if the recordings have call stacks."""
    file = image_of(binary).file
    if not read_counts(file, recordings).has_call_stacks:
        return None
    spots = hotspots(recordings, binary).of_binary(binary)
    is_sampled = address is None or address in spots.functions.column("address").values
    return (spots.of_function(hex(address)) if address else spots) if is_sampled else None


def busiest_rows(flow: Table, function_address: int | None) -> Table:
    """The edges or calls that ran, busiest first: all of them, or those of one function."""
    chosen = flow["count"] > 0
    if function_address is not None:
        ends = [name for name in _FUNCTION_ADDRESSES if name in flow]
        chosen &= np.any([flow[name] == function_address for name in ends], axis=0)
    flow = flow.take(chosen)
    return flow.take(np.argsort(~flow["count"], kind="stable"))


def hottest_with_blocks(heat: Heat, binary: Binary) -> int:
    mapped = {row.function_address for row in heat.blocks or () if row.id is not None}
    for row in heat.functions:
        if row.address in mapped:
            return int(row.address)
    raise AbsentError("no function with a block map has samples", binary.path)


def for_users(table: Table, binary: Binary) -> Table:
    """In a kernel module, with each address as an offset in its section."""
    return image_of(binary).for_users(table)


def heat_for_users(heat: Heat, binary: Binary) -> Heat:
    blocks = None if heat.blocks is None else for_users(heat.blocks, binary)
    return replace(heat, functions=for_users(heat.functions, binary), blocks=blocks)


def sample_rows(heat: Heat, by_block: bool) -> Table:
    """One table for scripts, whose rows add up to the totals."""
    table = heat.blocks if by_block and heat.blocks is not None else heat.functions
    return concatenate([table, heat.remainders])
