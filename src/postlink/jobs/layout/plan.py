"""The whole layout: which blocks go first in each function, and which functions go first."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from postlink.core.arrays import Indices, Mask, group_starts
from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.names import display
from postlink.core.parallel import Workers
from postlink.core.suffixes import COLD_SUFFIX
from postlink.core.wording import option
from postlink.jobs.layout.figures import LayoutFigures, measure_planned, measure_present
from postlink.jobs.layout.hashes import block_profiles, require_hashes
from postlink.jobs.layout.naming import FunctionNames, find_names
from postlink.jobs.layout.orders import order_blocks, order_functions
from postlink.objfile.compilers import Advice
from postlink.objfile.symbols import how_to_unstrip
from postlink.profiles.flow.graphs import FlowCounts, find_flow, function_columns
from postlink.profiles.formats.clusters import Cluster, Placement
from postlink.profiles.sample_size import warn_if_too_few
from postlink.profiles.sampled_code import read_checked_counts
from postlink.program.binary import Binary, image_of
from postlink.program.control_flow import check_is_as_linked, require_block_map
from postlink.program.image import Image
from postlink.recordings.counts import Counts
from postlink.recordings.reading import Recorded
from postlink.tables import block_map, pseudo_probes
from postlink.tables.block_map_layout import BLOCK_IDS_SINCE, Metadata

_FOR_UNIQUE_NAMES = Advice("compile with -funique-internal-linkage-names")
#: The first clang that reads a list of clusters that begins with `v1`.
_NEW_SYNTAX_SINCE = 18


@dataclass(frozen=True)
class CodeLayout(Placement):
    """A placement, with the figures of what it is expected to gain."""

    before: LayoutFigures
    after: LayoutFigures
    #: How many functions ran, and how many of their blocks ran and did not.
    functions: int
    hot_blocks: int
    cold_blocks: int
    #: In the recordings that it rests on.
    samples: int
    #: Whether pseudo probes keep the blocks that never ran from being split off.
    has_probes: bool = False


def plan_layout(
    binary: Binary,
    recordings: Recorded,
    *,
    split: bool = True,
    move_blocks: bool = True,
    hashes: bool = False,
    pid: int | None = None,
    workers: Workers | None = None,
) -> CodeLayout:
    """Order blocks and functions. Unless `split`, blocks that never ran stay in their function.

    Unless `move_blocks`, only whole functions are ordered, which takes no block map, and no
    more than a new link. With `hashes`, the layout has the counts and block hashes by which clang
    matches changed code. A binary with pseudo probes is never split, as clang could not compile it.
    """
    check_can_lay_out(binary, move_blocks, hashes, split)
    image = image_of(binary)
    if _has_probes(image):
        if hashes:
            warn(
                f"{image.file.name}: clang splits what it matches by hashes, and cannot split code "
                "with pseudo probes; so this layout goes by block ids, and fits this source only. "
                "Compile without -basic-block-section-match-infer"
            )
        split = hashes = False
    counts = read_checked_counts(image, recordings, workers, pid, refuse=True)
    layout = _plan(image, counts, split, move_blocks, hashes)
    warn_if_too_few(image.file.name, counts)
    return layout


def check_can_lay_out(binary: Binary, move_blocks: bool, hashes: bool, split: bool) -> None:
    """To be asked before the recordings are read, which can take long."""
    image = image_of(binary)
    if move_blocks:
        require_block_map(image)
    else:
        check_is_as_linked(image.file)
    if hashes and not move_blocks:
        raise UsageError(
            f"hashes go in a cluster file; give {option('--clusters', 'move_blocks=True')}"
        )
    if hashes and not _has_probes(image):
        if not split:
            unsplit = option("--no-split", "split=False")
            raise UsageError(f"clang splits what it matches by hashes; leave out {unsplit}")
        require_hashes(image)


def _has_probes(image: Image) -> bool:
    """A probe's address is stored as a distance from the last, which cannot span two sections."""
    return bool(image.file.sections_named(pseudo_probes.SECTION_NAME))


def _plan(image: Image, counts: Counts, split: bool, move_blocks: bool, hashes: bool) -> CodeLayout:
    flow = find_flow(image, counts)
    nodes, hot = flow.nodes, flow.repaired.blocks > 0
    is_mapped = nodes.id[nodes.entries] >= 0
    if not len(nodes):
        raise AbsentError(f"no sample is in a known function; {how_to_unstrip()}", image.file.name)
    if move_blocks and not (hot & (nodes.id >= 0)).any():
        cause = "no sample is in a function that has a block map; compile the hot code with it"
        raise AbsentError(cause, image.file.name)
    old_syntax = _needs_old_syntax(image)
    starts = nodes.address[nodes.entries]
    naming = find_names(image.file, starts, not old_syntax, _has_probes(image))
    if not any(naming.names):
        cause = f"its functions have no names; {how_to_unstrip()}"
        raise AbsentError(cause, image.file.name)
    # clang starts every function with block 0.
    movable = (nodes.id[nodes.entries] == 0) & [bool(found) for found in naming.selectors]
    if move_blocks:
        _report_left_out(image, flow, naming, is_mapped, movable)
    movable &= move_blocks

    kept = _hot_parts(flow, split) | ~movable[nodes.function]
    by_function = order_blocks(flow, kept, movable[nodes.function])
    functions = order_functions(flow, by_function)
    rank = np.argsort(functions)
    order = by_function[np.argsort(rank[nodes.function[by_function]], kind="stable")]
    is_split = np.zeros(len(functions), bool)
    is_split[nodes.function[~kept]] = True
    names = [naming.names[function] for function in functions.tolist()]
    split_names = (naming.names[function] for function in functions[is_split[functions]].tolist())
    clusters = _clusters(flow, naming, by_function, functions[movable[functions]])
    profiles = block_profiles(image, flow, kept) if hashes else []
    return CodeLayout(
        clusters=list(clusters),
        block_profiles={c: profiles[function] for c, function in clusters.items() if hashes},
        symbols=list(dict.fromkeys(name for own in names for name in own)),
        cold_symbols=_cold_symbols(split_names),
        before=measure_present(flow),
        after=measure_planned(flow, order),
        functions=len(functions),
        hot_blocks=int((hot & (nodes.id >= 0)).sum()),
        cold_blocks=int((~hot & (nodes.id >= 0)).sum()),
        old_syntax=old_syntax,
        samples=counts.samples,
        has_probes=_has_probes(image),
    )


def _hot_parts(flow: FlowCounts, split: bool) -> Mask:
    nodes = flow.nodes
    # A timer misses so many short blocks that splitting by it would slow the program down.
    kept: Mask = (flow.repaired.blocks > 0) | nodes.is_entry | (not (split and flow.has_branches))
    # A function's landing pads must share a section. Otherwise clang moves them all to a third.
    is_pad = nodes.having(Metadata.IS_LANDING_PAD)
    return kept | (is_pad & np.isin(nodes.function, nodes.function[kept & is_pad]))


def _clusters(
    flow: FlowCounts, naming: FunctionNames, by_function: Indices, functions: Indices
) -> dict[Cluster, int]:
    """Each cluster, and the function that it is for."""
    ids = flow.nodes.id[by_function].tolist()
    first = group_starts(np.bincount(flow.nodes.function[by_function])).tolist()
    clusters: dict[Cluster, int] = {}
    for function in functions.tolist():
        # In a binary built with path cloning, a clone has the id of its original.
        blocks = tuple(dict.fromkeys(ids[first[function] : first[function + 1]]))
        for names, unit in naming.selectors[function]:
            clusters[Cluster(names, unit, blocks)] = function
    return clusters


def _cold_symbols(names: Iterable[list[str]]) -> list[str]:
    """Those that lld will not warn about.

    Of several names, nothing says which one gets the suffix. A C++ function that is not static
    may be compiled in many files, and lld would warn about each copy that it discards.
    """
    certain = (own[0] for own in names if len(own) == 1 and not re.match("_Z[^L]", own[0]))
    return list(dict.fromkeys(name + COLD_SUFFIX for name in certain))


def _needs_old_syntax(image: Image) -> bool:
    reading = image.reading(block_map.READER)
    is_old = reading is not None and bool((reading.blocks.fields.version < BLOCK_IDS_SINCE).any())
    return is_old or any(release < _NEW_SYNTAX_SINCE for release in image.file.clang_releases)


def _report_left_out(
    image: Image, flow: FlowCounts, naming: FunctionNames, is_mapped: Mask, movable: Mask
) -> None:
    nodes = flow.nodes
    heat = np.bincount(nodes.function, flow.repaired.blocks)
    is_shared = [bool(own) and not found for own, found in zip(*naming, strict=True)]
    reasons = {
        f"share their name with another function; {_FOR_UNIQUE_NAMES(image.file)}": (
            is_mapped & is_shared
        ),
        "cannot be described in a cluster file": is_mapped & ~movable & ~np.array(is_shared),
        # Every program has a few, such as _start.
        "have no block map": ~is_mapped & (heat[~is_mapped].sum() > heat.sum() / 100),
    }
    for reason, chosen in reasons.items():
        if chosen.any():
            hottest = nodes.entries[[np.argmax(np.where(chosen, heat, -1))]]
            name, address = function_columns(image, nodes, hottest)
            example = display(name.to_numpy()[0] or hex(address.values[0]))
            warn(
                f"{image.file.name}: the blocks of {chosen.sum():,} of {len(chosen):,} hot "
                f"functions, such as {example}, stay as they are: they {reason}"
            )
