"""The two files of a code layout: clusters for clang, and the symbol order for the linker."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from postlink.core.arrays import Buffer
from postlink.core.errors import CorruptError, UnsupportedError, UsageError
from postlink.core.files import PathLike, output_file
from postlink.core.names import encode
from postlink.core.text_file import iter_lines, unexpected

_NUMBER = "[0-9]{1,9}"
_BLOCK = rf"{_NUMBER}(?:\.{_NUMBER})?"
_COUNTED = f"{_BLOCK}:[0-9]{{1,19}}"
#: For each kind of line that is about a function's blocks: one of its words, and an example.
_WORDS = {
    "c": (re.compile(_BLOCK), "'c BLOCK...'"),
    "g": (re.compile(f"{_COUNTED}(?:,{_COUNTED})*+"), "'g BLOCK:COUNT,SUCCESSOR:COUNT...'"),
    "h": (re.compile(f"{_NUMBER}:[0-9a-fA-F]{{1,16}}"), "'h BLOCK:HASH...'"),
    "p": (re.compile(_NUMBER), "'p BLOCK...'"),
}
#: Prefetch targets and hints, and a function's GUID. They move no block.
_PASSED_OVER = ("t", "i", "u")


class BlockId(NamedTuple):
    """A block's id in the block map. Copies that a `p` line asks for are numbered from 1."""

    id: int
    clone: int = 0


@dataclass(kw_only=True)
class BlockProfile:
    """The counts and hashes from which clang lays out a function that may have changed."""

    counts: dict[BlockId, int] = field(default_factory=dict)
    #: By block and successor.
    edges: dict[tuple[BlockId, BlockId], int] = field(default_factory=dict)
    #: By id.
    hashes: dict[int, int] = field(default_factory=dict)


@dataclass
class ListedFunction(BlockProfile):
    """All that a cluster file can say of one function."""

    names: tuple[str, ...]
    source_file: str | None = None
    #: The blocks of each part, in order. Those in no part are split off as cold.
    clusters: list[list[BlockId]] = field(default_factory=list)


class Cluster(NamedTuple):
    """The hot part of one function."""

    #: The function's linkage names. Any of them may be the one that clang knows it by.
    names: tuple[str, ...]
    #: The compilation unit, if other units have a function of the same name.
    source_file: str | None
    #: Block ids in their new order. The function's other blocks are split off.
    blocks: tuple[int, ...]


@dataclass(frozen=True)
class Placement:
    """What the two files hold."""

    clusters: list[Cluster]
    #: The functions that ran, in their new order.
    symbols: list[str]
    #: The symbols that clang will give to the split-off parts, where they can be foreseen.
    cold_symbols: list[str]
    #: Whether the program was built by a clang before 18, which reads an older cluster syntax.
    old_syntax: bool
    #: For a layout by hashes, what goes with each cluster.
    block_profiles: dict[Cluster, BlockProfile] = field(default_factory=dict, kw_only=True)


def write_clusters(layout: Placement, path: PathLike | None) -> None:
    """Write the file for `clang -fbasic-block-sections=list=FILE`."""
    with output_file(path) as stream:
        stream.write(format_clusters(layout))


def write_symbol_order(layout: Placement, path: PathLike | None) -> None:
    """Write the file for `ld.lld --symbol-ordering-file=FILE`."""
    with output_file(path) as stream:
        stream.write(format_symbol_order(layout))


def format_clusters(layout: Placement) -> bytes:
    _check(layout)
    describe = _old_lines if layout.old_syntax else _lines
    lines = [] if layout.old_syntax else ["v1"]
    for cluster in layout.clusters:
        lines += describe(cluster)
        if cluster in layout.block_profiles:
            lines += _profile_lines(layout.block_profiles[cluster])
    return _join(lines)


def format_symbol_order(layout: Placement) -> bytes:
    return _join([*layout.symbols, *layout.cold_symbols])


def _join(lines: list[str]) -> bytes:
    return encode("".join(f"{line}\n" for line in lines))


def _lines(cluster: Cluster) -> Iterator[str]:
    if cluster.source_file:
        yield f"m {cluster.source_file}"
    yield f"f {' '.join(cluster.names)}"
    yield f"c {' '.join(map(str, cluster.blocks))}"


def _profile_lines(profile: BlockProfile) -> Iterator[str]:
    words = {block: f"{block.id}:{count}" for block, count in profile.counts.items()}
    for (block, successor), count in profile.edges.items():
        words[block] += f",{successor.id}:{count}"
    yield f"g {' '.join(words.values())}"
    yield f"h {' '.join(f'{id}:{value:X}' for id, value in profile.hashes.items())}"


def _old_lines(cluster: Cluster) -> Iterator[str]:
    yield f"!{'/'.join(cluster.names)}"
    yield f"!!{' '.join(map(str, cluster.blocks))}"


def _check(layout: Placement) -> None:
    """clang would pass over some of these mistakes in silence, and stop the build for others."""
    seen: set[tuple[str, str | None]] = set()
    for names, source_file, blocks in layout.clusters:
        keys = {(name, source_file) for name in names}
        words = [*names, source_file] if source_file else list(names)
        if not names or " ".join(words).split() != words:
            problem = "has a name that is empty or has a space in it"
        elif not seen.isdisjoint(keys):
            problem = "is given twice"
        elif not blocks or blocks[0] != 0:
            problem = "does not start with block 0"
        elif len(set(blocks)) < len(blocks):
            problem = "repeats a block"
        else:
            seen |= keys
            continue
        raise UsageError(f"the cluster of {', '.join(names)} {problem}")


def read_clusters(data: Buffer, file: str) -> list[ListedFunction]:
    """Either syntax: version 1, or the older one with exclamation marks."""
    lines = [(place, line) for place, line in iter_lines(data, file) if line[0] != "@"]
    if not lines or lines[0][1].startswith("!"):
        lines = list(_as_version_1(lines, file))
    elif (first := lines.pop(0))[1] != "v1":
        if re.fullmatch("v[0-9]{1,9}", first[1]):
            cause = f"{first[1]} is newer than this release reads"
            raise UnsupportedError(cause, file, first[0])
        raise unexpected("'v1', without which clang ignores the file", first[1], file, first[0])
    functions: list[ListedFunction] = []
    source_file = None
    for place, line in lines:
        kind, words = line[0], line[1:].split()
        if kind == "m" and len(words) == 1:
            source_file = words[0]
        elif kind == "f" and words:
            functions.append(ListedFunction(tuple(words), source_file))
            source_file = None
        elif kind in _WORDS and functions:
            pattern, example = _WORDS[kind]
            if not all(map(pattern.fullmatch, words)):
                raise unexpected(example, line, file, place)
            if problem := _add(functions[-1], kind, words):
                raise CorruptError(problem, file, place)
        elif kind not in _PASSED_OVER or not functions:
            blocks = ", or a line about its blocks" if functions else ""
            raise unexpected(f"'m FILE' or 'f FUNCTION...'{blocks}", line, file, place)
    return functions


def _as_version_1(lines: list[tuple[str, str]], file: str) -> Iterator[tuple[str, str]]:
    for place, line in lines:
        if line.startswith("!!"):
            yield place, f"c {line[2:]}"
        elif match := re.fullmatch(r"!(\S+)(?: +M=(\S+))?", line):
            if match[2]:
                yield place, f"m {match[2]}"
            yield place, f"f {match[1].replace('/', ' ')}"
        else:
            raise unexpected("'!FUNCTION' or '!!BLOCK...'", line, file, place)


def _add(function: ListedFunction, kind: str, words: list[str]) -> str | None:
    """Take in a line's words, and return what is wrong with them, if anything."""
    if kind == "c":
        function.clusters.append(list(map(_block_id, words)))
        blocks = [block for cluster in function.clusters for block in cluster]
        if len(set(blocks)) < len(blocks):
            return "a block is listed twice"
    elif kind == "g":
        for word in words:
            pairs = (pair.split(":") for pair in word.split(","))
            (block, count), *successors = ((_block_id(name), int(n)) for name, n in pairs)
            function.counts[block] = count
            function.edges |= {(block, successor): n for successor, n in successors}
    elif kind == "h":
        function.hashes |= {int(id): int(value, 16) for id, value in (w.split(":") for w in words)}
    return None


def _block_id(word: str) -> BlockId:
    return BlockId(*map(int, word.split(".")))


def read_symbol_order(data: Buffer, file: str) -> list[str]:
    """The names in the file's order. As for lld, `#` starts a comment line."""
    names = []
    for place, line in iter_lines(bytes(data) + b"\n", file):  # People write these by hand.
        if re.search(r"[\x00-\x1f]", line.strip()):
            raise unexpected("a symbol's name", line, file, place)
        names.append(line.strip())
    return names
