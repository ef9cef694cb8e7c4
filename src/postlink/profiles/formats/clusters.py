"""The two files of a code layout: clusters for clang, and the symbol order for the linker."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from postlink.core.errors import UsageError
from postlink.core.files import PathLike, output_file
from postlink.core.names import encode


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
    lines += (line for cluster in layout.clusters for line in describe(cluster))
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
