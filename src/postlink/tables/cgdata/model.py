"""Codegen data in memory: an outlined hash tree and a stable function map, each as columns."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from postlink.core.arrays import (
    Array,
    Indices,
    find_sorted,
    group_starts,
    owners,
    run_heads,
    spread,
)
from postlink.core.errors import PostlinkError
from postlink.core.threads import ordered_map
from postlink.tables.cgdata import _names, _trie

_NODES_A_BATCH = 1 << 15


@dataclass(frozen=True)
class HashTree:
    """A trie of instruction hashes, with a path for each outlined sequence. Row 0 is the root."""

    parent: Indices
    hash: Array
    #: At how many sites the sequence that ends here was outlined.
    terminals: Array
    #: How many of the records that were united had such a site.
    modules: Array

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def depth(self) -> Indices:
        """Edges from the root, or -1 for a node that the root does not lead to."""
        return _trie.depths(self.parent)


def link_tree(columns: Sequence[Array], refuse: Callable[[int, str], PostlinkError]) -> HashTree:
    """A tree from nodes as files list them. `refuse` makes the error for the node in a row."""
    ids, hashes, terminals, child_counts, child_ids = columns
    rows = np.argsort(ids, kind="stable")
    ascending = ids[rows]
    if ascending[0] != 0:
        raise refuse(0, "the tree has no root: no node has id 0")
    for row in rows[~run_heads(ascending)][:1]:
        raise refuse(row, f"two nodes have id {ids[row]}")

    children, parent_rows = find_sorted(ascending, child_ids), owners(child_counts)
    for edge in np.flatnonzero(children <= 0)[:1]:
        row, child = parent_rows[edge], child_ids[edge]
        fault = "which does not exist" if child else "the root, which makes a cycle"
        raise refuse(row, f"node {ids[row]} has successor {child}, {fault}")
    for child in np.flatnonzero(np.bincount(children) > 1)[:1]:
        row = parent_rows[children == child][1]
        cause = f"node {ascending[child]} is a successor twice, which makes a cycle or a join"
        raise refuse(row, cause)

    parent = np.full(len(ids), -1, np.int32)
    parent[children] = np.searchsorted(ascending, ids)[parent_rows]
    tree = HashTree(parent, hashes[rows], terminals[rows], (terminals[rows] > 0).astype(np.uint32))
    for node in np.flatnonzero(tree.depth < 0)[:1]:
        fault = "is no node's successor" if parent[node] < 0 else "is in or below a cycle"
        raise refuse(rows[node], f"node {ascending[node]} {fault}")
    return tree


def unite_trees(trees: Iterable[HashTree]) -> HashTree:
    """The paths of all the trees with their counts added up, numbered as LLVM does: depth first,
    and among siblings by descending hash. Threads unite them while the next are being read.
    """
    trie, lock = _trie.HashTrie(), threading.Lock()

    def add(batch: list[Array]) -> None:
        with lock:  # In any order, since the numbering does not depend on it.
            trie.add(*batch)

    list(ordered_map(add, _batches(trees), ahead=1))
    parent, hashes, terminals, modules = trie.columns()
    siblings = np.flatnonzero(np.bincount(parent[1:])[parent[1:]] > 1) + 1
    ids = _trie.preorder(parent, siblings[np.argsort(~hashes[siblings])])
    rows = np.empty_like(ids)
    rows[ids] = np.arange(len(ids))
    parent = ids[parent[rows]]
    parent[0] = -1
    return HashTree(parent, hashes[rows], terminals[rows], modules[rows])


def _batches(trees: Iterable[HashTree]) -> Iterator[list[Array]]:
    """The arguments of `Trie.add`, each time for trees enough to be worth waking a thread."""
    batch, nodes = [], 0
    for tree in trees:
        parents_first = np.arange(len(tree))
        if (tree.parent >= parents_first).any():
            parents_first = np.argsort(tree.depth)
        batch.append((parents_first, tree.parent, tree.hash, tree.terminals, tree.modules))
        nodes += len(tree)
        if nodes >= _NODES_A_BATCH:
            yield [np.concatenate(column) for column in zip(*batch, strict=True)]
            batch, nodes = [], 0
    if batch:
        yield [np.concatenate(column) for column in zip(*batch, strict=True)]


@dataclass(frozen=True)
class FunctionMap:
    """An entry for each function: a hash that ignores some constant operands, and those operands.

    An entry's operands are a run in the two operand columns, in ascending order of place.
    """

    #: Functions and modules share this table. In a `MapUnion` a name may repeat.
    names: list[bytes]
    hash: Array
    function: Array
    module: Array
    inst_count: Array
    first_operand: Array
    operand_count: Array
    #: The instruction's index in the high 32 bits, and the operand's index in the low ones.
    operand_place: Array
    operand_hash: Array

    def __len__(self) -> int:
        return len(self.hash)

    def take(self, rows: Array) -> "FunctionMap":
        columns = ("hash", "function", "module", "inst_count", "first_operand", "operand_count")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def in_llvm_order(self) -> "FunctionMap":
        """Sorted by hash, module and function. Entries that are equal in those keep their order."""
        order = np.argsort(self.hash)
        # Sorting names is slow, and those of functions matter only within one hash and module.
        keys = np.cumsum(run_heads(self.hash[order])) << 32 | self._ranks(self.module)[order]
        by_module = np.argsort(keys, kind="stable")
        order, keys = order[by_module], keys[by_module]
        heads = run_heads(keys)
        tied = np.flatnonzero(~(heads & np.roll(heads, -1)))
        rows = order[tied]
        order[tied] = rows[np.lexsort((rows, self._ranks(self.function[rows]), keys[tied]))]
        return self.take(order)

    def _ranks(self, name_ids: Array) -> Array:
        """Numbers that compare as these names do."""
        used = np.flatnonzero(np.bincount(name_ids))
        names = np.array([self.names[name] for name in used.tolist()], object)
        order = np.argsort(names, kind="stable")
        ranks = np.zeros(len(self.names), np.uint32)
        ranks[used[order]] = np.cumsum(run_heads(names[order]))
        return ranks[name_ids]

    def with_used_names(self) -> "FunctionMap":
        """With only the names that the entries use, each once, in order of first use."""
        uses = np.column_stack([self.function, self.module]).ravel()
        names, ids = _names.renumber(self.names, uses)
        return replace(self, names=names, function=ids[::2].copy(), module=ids[1::2].copy())

    def group_starts(self) -> Indices:
        """In a sorted map, where each run of one hash begins, and then where the last ends."""
        return np.append(np.flatnonzero(run_heads(self.hash)), len(self))

    def operand_rows(self) -> Indices:
        """The rows of the operand columns, entry by entry."""
        return spread(self.first_operand, self.operand_count)


def make_map(
    names: list[bytes], entries: Sequence[Array], operand_place: Array, operand_hash: Array
) -> FunctionMap:
    """`entries` has the columns from `hash` to `inst_count`, and then `operand_count`."""
    hashes, function, module, inst_count, counts = entries
    firsts = group_starts(counts)[:-1]
    return FunctionMap(
        names, hashes, function, module, inst_count, firsts, counts, operand_place, operand_hash
    )


def empty_map() -> FunctionMap:
    wide, narrow = np.zeros(0, np.uint64), np.zeros(0, np.uint32)
    return make_map([], [wide, narrow, narrow, narrow, narrow], wide, wide)


class MapUnion:
    """The entries of any number of maps, in order. As in LLVM, one that repeats counts each time.

    Its columns grow in place, so the maps need not all be held until the end.
    """

    def __init__(self) -> None:
        self._names: list[bytes] = []
        self._operands = 0
        self._columns = {field.name: bytearray() for field in fields(FunctionMap)[1:]}

    def add(self, functions: FunctionMap) -> None:
        moved = replace(
            functions,
            function=functions.function + np.uint32(len(self._names)),
            module=functions.module + np.uint32(len(self._names)),
            first_operand=functions.first_operand + self._operands,
        )
        for name, column in self._columns.items():
            column += np.ascontiguousarray(getattr(moved, name)).data
        self._names += functions.names
        self._operands += len(functions.operand_hash)

    def finish(self) -> FunctionMap:
        empty = empty_map()
        columns = {n: np.frombuffer(c, getattr(empty, n).dtype) for n, c in self._columns.items()}
        return FunctionMap(self._names, **columns)


def concatenate_maps(maps: Sequence[FunctionMap]) -> FunctionMap:
    if len(maps) == 1:
        return maps[0]
    union = MapUnion()
    for functions in maps:
        union.add(functions)
    return union.finish()


@dataclass(frozen=True)
class Stored:
    """The codegen data of one file as it is stored: a record for each module that it came from."""

    trees: Sequence[HashTree] = ()
    maps: Sequence[FunctionMap] = ()
    #: The version of an indexed file, or those whose layouts the maps have. Text has none.
    versions: Sequence[int] = ()


@dataclass(frozen=True)
class CodegenData:
    """What one file for round two holds. Give it to `write_codegen_data`."""

    tree: HashTree | None
    functions: FunctionMap | None
    #: That of the input, or 0 for text.
    version: int
    #: After a merge, a hash of all the input's data, in order.
    combined_hash: int | None = None
