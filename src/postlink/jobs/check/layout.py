"""The share of a layout whose blocks and functions lie as asked in a built binary."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from postlink.core.errors import AbsentError, warn
from postlink.core.suffixes import sample_profile_name, whole_of_part
from postlink.jobs.check.blocks import BuiltBlocks, has_stale_ids, judge_blocks
from postlink.jobs.check.losses import Loss, LossTally, Match, Names
from postlink.profiles.formats.clusters import ListedFunction
from postlink.profiles.model import SampleProfile
from postlink.program.control_flow import check_is_as_linked
from postlink.program.functions import Functions
from postlink.program.image import Image
from postlink.tables import block_map

#: The rank of a function that is not in the order. No other follows it.
_UNLISTED = -2


def check_layout(
    image: Image,
    clusters: Sequence[ListedFunction],
    order: Sequence[str],
    profile: SampleProfile | None,
) -> Match:
    """A function counts only if both its blocks and its place are right."""
    check_is_as_linked(image.file)
    functions = Functions(image.file)
    starts = functions.starts_by_name
    clustered = {name for function in clusters for name in function.names}
    wholes = [name for name in dict.fromkeys(order) if not whole_of_part(name)]
    listed = [*clusters, *(ListedFunction((name,)) for name in wholes if name not in clustered)]
    if not listed:
        raise AbsentError("the symbol order lists only split-off parts, and no whole function")
    names = Names(starts, clustered.union(order))
    misplaced = _misplaced(functions, wholes)
    blocks = _Blocks(image, functions, clusters, order)
    weights, unit = _weights(listed, profile)
    losses = LossTally()
    for function, weight in zip(listed, weights, strict=True):
        name = next((name for name in function.names if name in starts), function.names[0])
        if missing := names.why_missing(name):
            losses.add(name, missing, weight)
            continue
        # Of static functions with one name, the one that fits best is taken to be meant.
        lost, reason = min(blocks.judge(function, start) for start in starts[name])
        losses.add(name, reason, weight * lost)
        if starts[name] <= misplaced:
            losses.add(name, Loss.FUNCTION_ORDER, weight - round(weight * lost))
    blocks.warn_of_guesses()
    return losses.of(sum(weights), unit)


def _weights(listed: list[ListedFunction], profile: SampleProfile | None) -> tuple[list[int], str]:
    """The best that there is: only some cluster files have counts, and no order file has."""
    if any(counts := [sum(function.counts.values()) for function in listed]):
        return counts, "counts"
    if profile is not None:
        own: Counter[str] = Counter()
        for each in profile.iter_counted():
            own[each.name] += sum(each.lines.values())
        if any(samples := [max(own[sample_profile_name(n)] for n in f.names) for f in listed]):
            return samples, "counts"
    sizes = [sum(map(len, function.clusters)) for function in listed]
    return [max(size, 1) for size in sizes], "blocks" if any(sizes) else "functions"


def _misplaced(functions: Functions, order: Sequence[str]) -> set[int]:
    """The listed functions that are next to neither of their neighbors in the list."""
    starts, rank_of = functions.starts_by_name, dict[int, int]()
    rank = 0
    for name in order:
        if new := starts.get(name, set()).difference(rank_of):  # An alias keeps the first place.
            rank_of |= dict.fromkeys(new, rank)
            rank += 1
    if rank < 2:
        return set()
    is_whole = np.array([not whole_of_part(name) for name in functions.names], bool)
    addresses = functions.address[is_whole & (functions.size > 0)].tolist()
    ranks = np.array([rank_of.get(address, _UNLISTED) for address in addresses])
    follows = np.diff(ranks) == 1
    in_order = {*ranks[:-1][follows].tolist(), *ranks[1:][follows].tolist()}
    return {address for address, rank in rank_of.items() if rank not in in_order}


class _Blocks:
    """Judges by the block map, or where that cannot tell, by which functions were split."""

    def __init__(
        self,
        image: Image,
        functions: Functions,
        clusters: Sequence[ListedFunction],
        order: Sequence[str],
    ) -> None:
        self._file = image.file.name
        reading = image.reading(block_map.READER) if clusters else None
        self._map = BuiltBlocks(reading) if reading else None
        self._split = set(map(whole_of_part, functions.symbol_names))
        self._to_be_split = set(map(whole_of_part, order))
        self._any_is_split = any(self._split.intersection(each.names) for each in clusters)
        self._wanted_flags: set[str] = set()

    def judge(self, function: ListedFunction, start: int) -> tuple[float, Loss]:
        if not function.clusters and not function.hashes:
            return 0, Loss.BLOCK_ORDER
        built = self._map.of(start) if self._map else []
        verdict = judge_blocks(function, built) if built else (1, Loss.NO_MAP)
        lacks_hashes = bool(built and function.hashes) and built[0].hash is None
        lacks_hashes = lacks_hashes and not has_stale_ids(function, built)
        if verdict[0] and (lacks_hashes or not built) and self._seems_applied(function):
            self._wanted_flags.add("-mllvm -emit-bb-hash" if built else "-fbasic-block-address-map")
            return 0, Loss.BLOCK_ORDER
        return verdict

    def warn_of_guesses(self) -> None:
        if self._wanted_flags:
            warn(
                f"{self._file}: only its split functions show that the clusters were applied; "
                f"to check the blocks, build with {' '.join(sorted(self._wanted_flags))}"
            )

    def _seems_applied(self, function: ListedFunction) -> bool:
        if self._split.intersection(function.names):
            return True
        return self._any_is_split and self._to_be_split.isdisjoint(function.names)
