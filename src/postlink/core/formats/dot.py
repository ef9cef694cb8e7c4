"""Directed graphs in Graphviz's DOT language."""

from collections.abc import Iterable, Mapping
from typing import BinaryIO, TypeAlias

from postlink.core.names import printable

#: A value is one line of text, a list of lines, or a number.
Attributes: TypeAlias = Mapping[str, str | list[str] | float]

# Graphviz expands HTML entities and backslash escapes even inside quotes.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def write_dot(
    stream: BinaryIO,
    title: str,
    nodes: Iterable[tuple[int, Attributes]],
    edges: Iterable[tuple[int, int, Attributes]],
    settings: Attributes | None = None,
) -> None:
    """Write a graph of boxes. Nodes are numbered, since names from a binary need not be unique."""
    lines = [
        f"digraph {_quote(title)} {{",
        f"  graph{_list(settings or {})};",
        '  node [shape="box", fontname="monospace"];',
        *(f"  n{node}{_list(attributes)};" for node, attributes in nodes),
        *(f"  n{tail} -> n{head}{_list(attributes)};" for tail, head, attributes in edges),
        "}\n",
    ]
    stream.write("\n".join(lines).encode())


def _list(attributes: Attributes) -> str:
    return f" [{', '.join(f'{key}={_quote(value)}' for key, value in attributes.items())}]"


def _quote(value: str | list[str] | float) -> str:
    lines = value if isinstance(value, list) else [str(value)]
    return '"' + "\\n".join(printable(line).translate(_ESCAPES) for line in lines) + '"'
