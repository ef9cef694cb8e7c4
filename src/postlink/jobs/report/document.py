"""What a page holds. The script draws these, and knows nothing of binaries."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from postlink.core.errors import AbsentError, PostlinkError, warn
from postlink.core.names import printable
from postlink.core.table import Table

T = TypeVar("T")

#: A "name" is an entry of the `Catalog`. A "choice" is one of a few texts, which a menu picks from.
#: A "place" is a section or an address, whose middle may be folded.
#: A "count" or a "change" has a sum, and a "number" none. A "growth" is in percent, with its sign.
CellKind: TypeAlias = Literal[
    "name", "text", "choice", "place", "code", "count", "number", "change", "percent", "growth"
]
Part: TypeAlias = dict[str, Any]


@dataclass
class PageSection:
    id: str
    title: str
    parts: list[Part] = field(default_factory=list)
    #: The figure and the label of a card at the top of the page, which leads here.
    cards: list[tuple[str, str]] = field(default_factory=list)


def heading(words: str) -> Part:
    return {"type": "heading", "text": printable(words)}


def text(words: str, tone: Literal["plain", "hint", "warning"] = "plain") -> Part:
    """What stands between backticks is set as code."""
    return {"type": "text", "text": printable(words), "tone": tone}


def column(title: str, kind: CellKind, values: Iterable[Any]) -> Part:
    if kind in ("text", "choice", "place", "code"):
        values = (value and printable(value) for value in values)
    return {"title": title, "kind": kind, "values": list(values)}


def numbers(table: Table, name: str, kind: CellKind = "count", title: str = "") -> Part:
    return column(title or name, kind, values_of(table, name))


def addresses(title: str, values: Iterable[int | None]) -> Part:
    """As text, since a number in JavaScript has only 53 bits."""
    return column(title, "text", (None if value is None else hex(value) for value in values))


def values_of(table: Table, name: str) -> list[Any]:
    """With None where a value is missing."""
    present = table.column(name).has_value().tolist()
    return [v if has else None for v, has in zip(table[name].tolist(), present, strict=True)]


def listing(id: str, title: str, columns: list[Part], *, ordered: bool = False) -> Part:
    """All the rows of a table. Those that name a function are in its view too, under `title`.

    An `ordered` one, such as a path, is neither sorted nor searched. Empty columns are left out.
    """
    return {
        "type": "listing",
        "id": id,
        "title": printable(title),
        "rows": len(columns[0]["values"]),
        "columns": [c for c in columns if any(value is not None for value in c["values"])],
        "ordered": ordered,
    }


def if_possible(what: str, work: Callable[[], T]) -> T | None:
    """A part that cannot be worked out is left out with a warning, and hides no other."""
    try:
        return work()
    except AbsentError:
        return None
    except PostlinkError as error:
        warn(f"{error}; the page lacks {what}")
        return None
