"""The graph that a linker's garbage collection walks, rebuilt from its output.

The address space is cut into nodes: a node for each function, variable and import's slot, and in
the bytes between those one for each place that is referred to, such as a string.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from postlink.arch.interrupts import Vectors
from postlink.core.arrays import Addresses, Array, Indices, Mask, find_rows, pick, run_heads
from postlink.core.ranges import RangeIndex
from postlink.jobs.why.references import Evidence, find_references
from postlink.objfile.link_map import InputSection
from postlink.objfile.symbols import LOCAL, SymbolType
from postlink.program.calls.search import Adjacency, cycle_numbers
from postlink.program.walk.linkage import Holds
from postlink.program.walk.pointers import in_init_arrays
from postlink.program.walk.survey import Survey
from postlink.tables.sizes import pieces_of

EDGE = np.dtype([("caller", np.int32), ("callee", np.int32), ("evidence", np.uint8)])
#: Tables are full of smaller numbers, which in firmware are addresses too.
_SMALL_NUMBERS = 1 << 16


class ReferenceGraph:
    """`cuts`: more addresses at which a node must start, if no symbol holds them."""

    def __init__(
        self, survey: Survey, vectors: Vectors, inputs: Sequence[InputSection], cuts: Addresses
    ) -> None:
        self._survey, self._vectors, self.file = survey, vectors, survey.file
        starts, sizes, names, kinds = self._named_ranges()
        references = find_references(survey)
        spans = np.array([(i.address, i.size) for i in inputs], np.uint64).reshape(-1, 2).T
        loaded = [s for s in self.file.sections if s.is_loaded]
        edges = np.array([(s.address, (s.address + s.size) % 2**64) for s in loaded], np.uint64)
        cuts = np.concatenate([cuts, references["target"], spans[0], spans.sum(0), edges.ravel()])
        cuts = cuts[RangeIndex(starts, sizes).find(cuts) < 0]
        bounds = np.unique(np.concatenate([cuts, starts, starts + sizes]))
        is_loaded = self.file.section_at(bounds[:-1]) >= 0
        self.address: Addresses = bounds[:-1][is_loaded]
        self.size: Addresses = np.diff(bounds)[is_loaded]
        self._index = RangeIndex(self.address, self.size)
        rows = find_rows(starts, self.address)
        self.names = [names[row] if row >= 0 else None for row in rows.tolist()]
        #: "function", "variable", "import", or for bytes without a symbol "unnamed".
        self.kinds = np.array([*kinds, "unnamed"])[rows]
        start_up = self._start_up_code(references)
        found = np.append(self._edges(references, start_up), self._neighbours(spans))
        self.edges = self._best(found, start_up)

    def __len__(self) -> int:
        return len(self.address)

    def holding(self, addresses: Addresses) -> Indices:
        return self._index.find(addresses)

    @cached_property
    def is_linkage(self) -> Mask:
        """The GOT and the PLT, which the linker makes only for what is kept."""
        linkage = self._survey.linkage
        return linkage.in_got(self.address) | linkage.in_plt(self.address)

    @cached_property
    def roots(self) -> dict[int, str]:
        """What a linker keeps in any case, and why."""
        file, exports = self.file, self._survey.linkage.symbols
        is_exported = (exports.section > 0) & (exports.type != SymbolType.THREAD_LOCAL)
        hooks = [section.number for section in file.sections_named(".init", ".fini", ".ctors")]
        runs_itself = in_init_arrays(file, self.address)
        runs_itself |= np.isin(file.section_at(self.address), hooks)
        reasons = {
            "exported": self.holding(exports.address[is_exported]),
            "run at start or exit": np.flatnonzero(runs_itself),
            "the vector table": np.flatnonzero(self._vectors.holds(self.address)),
            "the entry point": self._entry,
        }
        return {n: why for why, nodes in reasons.items() for n in nodes.tolist() if n >= 0}

    @cached_property
    def orphans(self) -> list[int]:
        """What is in the file though nothing was found to keep it. It keeps all that it uses."""
        unreached = ~Adjacency.forward(self.edges, len(self)).reach(list(self.roots))
        edges = self.edges[unreached[self.edges["caller"]] & unreached[self.edges["callee"]]]
        cycle = cycle_numbers(edges, len(self))[0]
        group = np.where(cycle >= 0, cycle + len(self), np.arange(len(self)))
        tails, heads = group[edges["caller"]], group[edges["callee"]]
        is_entered = np.isin(group, heads[tails != heads])
        return list(np.flatnonzero(unreached & ~is_entered & ~self.is_linkage).tolist())

    @cached_property
    def _entry(self) -> Indices:
        entry = self.file.code_addresses(np.array([self.file.entry], np.uint64))
        return self.holding(entry[entry != 0])

    def _named_ranges(self) -> tuple[Addresses, Addresses, list[str], list[str]]:
        file, functions, linkage = self.file, self._survey.functions, self._survey.linkage
        pieces = pieces_of(file)
        has_address = file.section_at(pieces.address) == file.symbols.section[pieces.symbol]
        # With relocations, a linker may keep the compiler's own labels of strings and constants.
        is_label = np.array(
            [n.startswith(".L") for n in file.symbols.names.take(pieces.symbol)], bool
        )
        rows, starts, sizes = (column[has_address & ~is_label] for column in pieces)
        names = file.symbols.names.take(rows)
        kinds = np.where(file.symbols.is_function[rows], "function", "variable").tolist()

        # Assembly often gives a function no size, and then the walk has guessed one.
        is_bare = RangeIndex(starts, sizes).find(functions.address) < 0
        bare = np.flatnonzero(is_bare & ~linkage.in_plt(functions.address))
        following = np.sort(np.append(starts, np.iinfo(np.uint64).max))
        room = following[np.searchsorted(following, functions.address[bare])]
        bare_sizes = np.minimum(functions.size[bare], room - functions.address[bare])
        names += [functions.names[function] for function in bare.tolist()]

        is_import = (linkage.holds == Holds.IMPORT) & linkage.in_got(linkage.slot)
        names += linkage.symbols.names.take(linkage.value[is_import].astype(np.int64))
        slots = linkage.slot[is_import]
        return (
            np.concatenate([starts, functions.address[bare], slots]),
            np.concatenate(
                [sizes, bare_sizes, [file.address_size] * len(slots)], dtype="u8", casting="unsafe"
            ),
            names,
            kinds + ["function"] * len(bare) + ["import"] * len(slots),
        )

    def _edges(self, references: Array, start_up: Indices) -> Array:
        file, targets, evidence = self.file, references["target"], references["evidence"].copy()
        tails, heads = self.holding(references["place"]), self.holding(targets)
        is_number = np.isin(evidence, (Evidence.NUMBER, Evidence.GUESS))
        to_function = self.kinds[heads] == "function"
        starts = self._survey.arch.pointers_to(np.append(self.address, file.functions.address))
        # A pointer leads to where a function starts, and a fall or a jump has no Thumb bit.
        is_start = np.isin(targets, starts)
        is_start |= (evidence == Evidence.GUESS) & (targets == self.address[heads])
        is_chance = is_number & to_function & ~is_start

        is_inside = (targets != self.address[heads]) | (self.kinds[heads] == "unnamed")
        is_small = (targets < _SMALL_NUMBERS) & (self.kinds[tails] != "function")
        # Start-up code runs a pointer through all of `.data` and `.bss`.
        is_doubtful = is_inside & (is_small | np.isin(tails, start_up))
        is_doubtful |= np.isin(targets, self._linker_symbols())
        evidence[is_number & ~to_function & is_doubtful] = Evidence.GUESS
        edges = np.zeros(len(references), EDGE)
        edges["caller"], edges["callee"], edges["evidence"] = tails, heads, evidence
        return np.array(edges[(tails >= 0) & (heads >= 0) & (tails != heads) & ~is_chance])

    def _linker_symbols(self) -> Addresses:
        """Start-up code that has `__bss_start` does not keep the variable that lies there."""
        symbols = self.file.symbols
        is_label = (symbols.type == SymbolType.NONE) & (symbols.size == 0)
        return np.array(symbols.address[is_label & (symbols.binding != LOCAL)])

    def _start_up_code(self, references: Array) -> Indices:
        """The entry point, `.init`, and what has several linker symbols: both ends of `.bss`."""
        bounds = references[np.isin(references["target"], self._linker_symbols())]
        pairs = np.unique(
            [self.holding(bounds["place"]), bounds["target"].astype(np.int64)], axis=1
        )
        init = [section.number for section in self.file.sections_named(".init")]
        in_init = np.flatnonzero(np.isin(self.file.section_at(self.address), init))
        return np.concatenate([self._entry, in_init, pairs[0][~run_heads(pairs[0])]])

    def _neighbours(self, spans: Addresses) -> Array:
        """Edges both ways between the first symbol of each input section and all else in it."""
        sections = RangeIndex(spans[0], spans[1]).find(self.address)
        has_symbols = np.isin(sections, sections[np.isin(self.kinds, ("function", "variable"))])
        nodes = np.flatnonzero((sections >= 0) & has_symbols)
        nodes = nodes[np.lexsort((self.kinds[nodes] == "unnamed", sections[nodes]))]
        is_first = run_heads(sections[nodes])
        firsts, others = nodes[is_first][np.cumsum(is_first) - 1][~is_first], nodes[~is_first]
        edges = np.zeros(2 * len(others), EDGE)
        edges["caller"], edges["callee"] = np.append(firsts, others), np.append(others, firsts)
        edges["evidence"] = Evidence.SECTION
        return edges

    def _best(self, edges: Array, start_up: Indices) -> Array:
        """One edge for each pair, and a guess only where nothing else leads."""
        is_guess = edges["evidence"] == Evidence.GUESS
        doubt = is_guess.astype(np.int8) + (is_guess & np.isin(edges["caller"], start_up))
        least = np.full(len(self), np.iinfo(np.int8).max)
        np.minimum.at(least, edges["callee"], doubt)
        edges = np.sort(edges[doubt == pick(least, edges["callee"])], order=list(EDGE.names or ()))
        return np.array(edges[run_heads(edges["caller"], edges["callee"])])
