"""Codegen data in memory: an outlined hash tree and a stable function map, each as columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
from postlink.tables.cgdata import _trie


@dataclass(frozen=True)
class Tree:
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


def link_tree(columns: Sequence[Array], refuse: Callable[[int, str], PostlinkError]) -> Tree:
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
    tree = Tree(parent, hashes[rows], terminals[rows], (terminals[rows] > 0).astype(np.uint32))
    for node in np.flatnonzero(tree.depth < 0)[:1]:
        fault = "is no node's successor" if parent[node] < 0 else "is in or below a cycle"
        raise refuse(rows[node], f"node {ascending[node]} {fault}")
    return tree


class TreeUnion:
    """Unites the paths of any number of trees, and adds up their counts."""

    def __init__(self) -> None:
        self._trie = _trie.Trie()

    def add(self, tree: Tree) -> None:
        parents_first = np.arange(len(tree))
        if (tree.parent >= parents_first).any():
            parents_first = np.argsort(tree.depth)
        self._trie.add(parents_first, tree.parent, tree.hash, tree.terminals, tree.modules)

    def finish(self) -> Tree:
        """The union as LLVM numbers it: depth first, and among siblings by descending hash."""
        parent, hashes, terminals, modules = self._trie.columns()
        ids = _trie.preorder(parent, np.argsort(~hashes))
        rows = np.empty_like(ids)
        rows[ids] = np.arange(len(ids))
        parent = ids[parent[rows]]
        parent[0] = -1
        return Tree(parent, hashes[rows], terminals[rows], modules[rows])


@dataclass(frozen=True)
class FunctionMap:
    """An entry for each function: a hash that ignores some constant operands, and those operands.

    An entry's operands are a run in the two operand columns, in ascending order of place.
    """

    #: Functions and modules share this table. After `concatenate_maps` a name may repeat.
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
        names = np.array(self.names, object)
        order = np.argsort(names, kind="stable")
        ranks = np.empty(len(names), np.uint32)
        ranks[order] = np.cumsum(run_heads(names[order]))
        return self.take(np.lexsort((ranks[self.function], ranks[self.module], self.hash)))

    def with_used_names(self) -> "FunctionMap":
        """With only the names that the entries use, each once, in order of first use."""
        uses = np.column_stack([self.function, self.module]).ravel()
        used = uses[np.sort(np.unique(uses, return_index=True)[1])]
        ids: dict[bytes, int] = {}
        new = np.zeros(len(self.names), np.uint32)
        new[used] = [ids.setdefault(name, len(ids)) for name in np.array(self.names, object)[used]]
        return replace(self, names=list(ids), function=new[self.function], module=new[self.module])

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


def concatenate_maps(maps: Sequence[FunctionMap]) -> FunctionMap:
    """All entries, in order. As in LLVM, one that repeats counts each time."""
    if len(maps) <= 1:
        return maps[0] if maps else empty_map()
    name_starts = group_starts(np.array([len(each.names) for each in maps])).tolist()
    operand_starts = group_starts(np.array([len(each.operand_hash) for each in maps])).tolist()

    def joined(column: str, starts: Sequence[int] = ()) -> Array:
        parts = [getattr(each, column) for each in maps]
        return np.concatenate([p + s for p, s in zip(parts, starts, strict=False)] or parts)

    return FunctionMap(
        [name for each in maps for name in each.names],
        joined("hash"),
        joined("function", name_starts),
        joined("module", name_starts),
        joined("inst_count"),
        joined("first_operand", operand_starts),
        joined("operand_count"),
        joined("operand_place"),
        joined("operand_hash"),
    )


@dataclass(frozen=True)
class Records:
    """The codegen data of one file as it is stored: a record for each module that it came from."""

    trees: Sequence[Tree] = ()
    maps: Sequence[FunctionMap] = ()
    #: The version of an indexed file, or those whose layouts the maps have. Text has none.
    versions: Sequence[int] = ()


@dataclass(frozen=True)
class CodegenData:
    """What one file for round two holds. Give it to `write_codegen_data`."""

    tree: Tree | None
    functions: FunctionMap | None
    #: That of the input, or 0 for text.
    version: int
    #: After a merge, a hash of all the input's data, in order.
    combined_hash: int | None = None
