"""One self-contained HTML page about a binary."""

import io
import json
from collections.abc import Iterable, Iterator
from importlib import resources
from itertools import groupby, islice
from typing import Any, TypeVar

import numpy as np

from postlink.core.files import PathLike, output_file
from postlink.core.names import display, printable
from postlink.core.parallel import Workers
from postlink.core.table import Table
from postlink.core.wording import format_bytes
from postlink.jobs.hot.drawing import draw_flow_graph
from postlink.jobs.report.overview import HeatMap, Overview, overview
from postlink.jobs.stack.results import RootDepth, StackDepths
from postlink.program.binary import Binary
from postlink.recordings.reading import Recorded

T = TypeVar("T")

# The chart library takes half of the page's 10 MB. Each list is cut so that all fit the rest.
_FUNCTION_BYTES = 1_800_000
_GRAPH_BYTES = 1_000_000
_MOST_GRAPHS = 100
_MOST_SITES, _MOST_TYPES = 50, 6
_MOST_ROOTS, _MOST_FRAMES, _MOST_GAPS = 10, 40, 8
_MOST_KEYS = 12
_LONGEST_NAME = 240


def write_report(
    binary: Binary,
    path: PathLike,
    recordings: Recorded = (),
    *,
    pid: int | None = None,
    workers: Workers | None = None,
) -> None:
    """Write a page that works offline, and shows what the file and its recordings hold."""
    page = _render(overview(binary, recordings, pid, workers))
    with output_file(path) as stream:
        stream.write(page.encode())


def _render(found: Overview) -> str:
    import jinja2

    files = resources.files(__package__)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.undefined = jinja2.StrictUndefined
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "name": _name,
        "text": printable,
        "bytes": format_bytes,
        "number": "{:,}".format,
        "percent": "{:.1%}".format,
    }
    data = {
        "functions": None if found.functions is None else _functions(found.functions),
        "heatMap": None if found.heat_map is None else _heat_map(found.heat_map),
    }
    return environment.from_string(files.joinpath("page.html").read_text("utf-8")).render(
        found=found,
        data=data,
        graphs=_graphs(found),
        virtual=None if found.virtual_calls is None else _virtual_sites(found.virtual_calls),
        stacks=[_stack(root) for root in found.stacks[:_MOST_ROOTS]],
        stack_bound=found.depths and _stack_bound(found.depths),
        most_keys=_MOST_KEYS,
        style=files.joinpath("page.css").read_text("utf-8"),
        script=files.joinpath("page.js").read_text("utf-8"),
        chart_library=_chart_library() if data["heatMap"] else "",
    )


def _chart_library() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def _name(name: str | None, longest: int = _LONGEST_NAME) -> str:
    shown = display(name) if name else "(no symbol)"
    return shown if len(shown) <= longest else f"{shown[: longest - 1]}…"


def _within(budget: int, items: Iterable[T]) -> Iterator[T]:
    """The first items, while they fit so many bytes as JSON with HTML's characters escaped."""
    for item in items:
        text = json.dumps(item)
        budget -= len(text) + 5 * sum(map(text.count, "<>&'"))
        if budget < 0:
            return
        yield item


def _functions(table: Table) -> dict[str, Any]:
    """The hottest functions and then the largest, and the sums of the rest."""
    measures = [name for name in ("samples", "size", "blocks", "frame", "calls") if name in table]
    keys = [~table.column(name).values for name in ("size", "samples") if name in table]
    table = table.take(np.lexsort(keys))
    # Addresses go as text, since a number in JavaScript has only 53 bits.
    rows = (
        [_name(row.name), hex(row.address), *(getattr(row, name) for name in measures)]
        for row in table
    )
    shown = list(_within(_FUNCTION_BYTES, rows))
    rest = table.take(slice(len(shown), None))
    sums = [int(rest.column(name).values.sum()) for name in measures]
    return {"measures": measures, "rows": shown, "restCount": len(rest), "rest": sums}


def _heat_map(cells: HeatMap) -> dict[str, Any]:
    function = cells.function.compact()
    return {
        "cell": format_bytes(cells.cell_bytes),
        "addresses": [hex(address) for address in cells.address.tolist()],
        "samples": cells.samples.tolist(),
        "functions": function.values.tolist(),
        "names": list(_within(_FUNCTION_BYTES // 3, (_name(name, 70) for name in function.names))),
    }


def _graphs(found: Overview) -> list[dict[str, str]]:
    """The drawings of the hottest functions. One that is too large for what is left is skipped."""
    if found.flow is None or found.heat is None:
        return []
    blocks = found.flow.blocks
    drawable = set(blocks["function_address"][blocks["count"] > 0].tolist())
    graphs, budget = [], _GRAPH_BYTES
    for row in islice((r for r in found.heat.functions if r.address in drawable), _MOST_GRAPHS):
        svg = io.BytesIO()
        draw_flow_graph(found.flow, row.address, svg)
        if svg.tell() <= budget:
            budget -= svg.tell()
            label = f"{row.percent:.1f}%  {_name(row.function, 90)}"
            graphs.append({"at": hex(row.address), "label": label, "svg": svg.getvalue().decode()})
    return graphs


def _virtual_sites(table: Table) -> dict[str, Any]:
    sites = [list(rows) for _, rows in groupby(table, lambda row: row.site)]
    shown = [(rows[:_MOST_TYPES], rows[_MOST_TYPES:]) for rows in sites[:_MOST_SITES]]
    return {"sites": shown, "rest": [rows[0].site_samples for rows in sites[_MOST_SITES:]]}


def _stack_bound(depths: StackDepths) -> int | None:
    """The most that any stack needs, with interrupts; None if any has no bound."""
    nested = depths.with_interrupts
    if depths.gaps or not all(root.bounded for root in depths.roots):
        return None
    return max(nested.bytes if nested else 0, *(root.bytes for root in depths.roots))


def _stack(root: RootDepth) -> dict[str, Any]:
    return {
        "root": root,
        "frames": root.path[:_MOST_FRAMES],
        "rest": [frame.bytes for frame in root.path[_MOST_FRAMES:]],
        "gaps": root.gaps[:_MOST_GAPS],
    }
