"""One function's weighted control-flow graph, as DOT or SVG. Only what ran is drawn."""

import heapq
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from itertools import groupby
from typing import BinaryIO, NamedTuple

from postlink.core.errors import AbsentError, UsageError
from postlink.core.files import PathLike, output_file
from postlink.core.formats.dot import Attributes, write_dot
from postlink.core.names import display
from postlink.core.wording import counted
from postlink.profiles.flow.graphs import FlowGraphs

_MOST_CALLS = 3
_LONGEST_LINE = 56
# The measures of the SVG, in pixels.
_MARGIN, _BOX_WIDTH, _LINE, _GAP, _LANE = 16, 430, 15, 26, 18


class _Box(NamedTuple):
    """A block that ran, or a run of blocks that did not."""

    lines: list[str]
    #: From 0 to 1, or None if it did not run.
    heat: float | None


class _Arrow(NamedTuple):
    source: int
    target: int
    times: int
    width: float
    falls_through: bool


class _Picture(NamedTuple):
    title: str
    #: In the order of their addresses.
    boxes: list[_Box]
    arrows: list[_Arrow]


def draw_flow_graph(
    graphs: FlowGraphs, function_address: int, path: PathLike | io.BytesIO | None
) -> None:
    """Draw the function at this address: as SVG for a .svg `path` or a `BytesIO`, or else DOT."""
    if isinstance(function_address, str):
        raise UsageError("give the function's address, as in graphs.blocks['function_address']")
    if isinstance(path, io.BytesIO):
        _write_svg(graphs, function_address, path)
        return
    name = "" if path is None else os.fspath(path).lower()
    if name.endswith((".png", ".pdf", ".jpg")):
        raise UsageError("a graph is drawn as .svg or .dot; Graphviz converts the latter")
    is_svg = name.endswith(".svg")
    with output_file(path) as stream:
        (_write_svg if is_svg else _write_dot)(graphs, function_address, stream)


def _write_dot(graphs: FlowGraphs, function_address: int, stream: BinaryIO) -> None:
    """Write the graph of the function that starts at this address. Taken jumps are dashed."""
    title, boxes, arrows = _picture(graphs, function_address)
    nodes: Iterator[tuple[int, Attributes]] = (
        (number, {"label": box.lines, "style": "filled", "fillcolor": _colour(box.heat)})
        for number, box in enumerate(boxes)
        if box.heat is not None
    )
    edges = (
        (
            arrow.source,
            arrow.target,
            {
                "label": f"{arrow.times:,}",
                "penwidth": f"{arrow.width:.1f}",
                "style": "solid" if arrow.falls_through else "dashed",
            },
        )
        for arrow in arrows
    )
    write_dot(stream, title, nodes, edges, {"label": title, "labelloc": "t"})


def _write_svg(graphs: FlowGraphs, function_address: int, stream: BinaryIO) -> None:
    """Draw the function that starts at this address as it lies in memory, from top to bottom.

    Fall-throughs go straight down, forward jumps down the right, and backward jumps up the left.
    """
    title, boxes, arrows = _picture(graphs, function_address)
    tops = [_MARGIN + 2 * _LINE]
    for box in boxes:
        tops.append(tops[-1] + _LINE * len(box.lines) + 10 + _GAP)
    jumps = [arrow for arrow in arrows if not arrow.falls_through]
    forward = _lanes([arrow for arrow in jumps if arrow.target > arrow.source])
    backward = _lanes([arrow for arrow in jumps if arrow.target <= arrow.source])
    left = _MARGIN + _LANE * (max(backward.values(), default=0) + 1)
    right = left + _BOX_WIDTH
    width, height = right + _LANE * (max(forward.values(), default=0) + 1) + _MARGIN, tops[-1]

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="12">',
        f"<title>{_text(title)}</title>",
        '<marker id="head" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="9" markerHeight="9" '
        'markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="{_MARGIN + 10}" font-weight="bold">{_text(_cut(title))}</text>',
    ]
    for number, box in enumerate(boxes):
        parts += _svg_box(box, left, tops[number], tops[number + 1] - _GAP)
    for arrow in arrows:
        start, end = tops[arrow.source + 1] - _GAP, tops[arrow.target]
        if arrow.falls_through:
            x = (left + right) // 2
            path, place = f"M{x} {start}V{end}", f'x="{x + 10}" y="{start + 17}"'
        else:
            side, lane = (right, forward[arrow]) if arrow in forward else (left, -backward[arrow])
            x, y = side + _LANE * lane, (start + end) // 2
            path = f"M{side} {start - 6}H{x}V{end + 6}H{side}"
            place = f'transform="translate({x - 5} {y}) rotate(-90)" text-anchor="middle"'
        parts += [
            f'<path class="edge" d="{path}" fill="none" stroke="#555" '
            f'stroke-width="{arrow.width:.1f}" marker-end="url(#head)"/>',
            f'<text {place} font-size="10">{arrow.times:,}</text>',
        ]
    stream.write("\n".join([*parts, "</svg>\n"]).encode())


def _svg_box(box: _Box, left: int, top: int, bottom: int) -> Iterator[str]:
    look = 'fill="#f4f4f4"' if box.heat is None else f'fill="{_colour(box.heat)}" stroke="#333"'
    yield f'<rect x="{left}" y="{top}" width="{_BOX_WIDTH}" height="{bottom - top}" {look}/>'
    for number, line in enumerate(box.lines, 1):
        yield f'<text x="{left + 8}" y="{top + _LINE * number + 1}">{_text(line)}</text>'


def _lanes(arrows: list[_Arrow]) -> dict[_Arrow, int]:
    """A lane from 1 up for each arrow, such that no two in one lane overlap."""
    lanes: dict[_Arrow, int] = {}
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for arrow in sorted(arrows, key=lambda arrow: sorted(arrow[:2])):
        while busy and busy[0][0] < min(arrow[:2]):
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes[arrow] = heapq.heappop(free) if free else len(busy) + 1
        heapq.heappush(busy, (max(arrow[:2]), lanes[arrow]))
    return lanes


def _picture(graphs: FlowGraphs, function_address: int) -> _Picture:
    blocks = graphs.blocks.take(graphs.blocks["function_address"] == function_address)
    if not blocks["count"].any():
        raise AbsentError(f"the function at {function_address:#x} has no block map or no samples")
    most = int(blocks["count"].max())
    callees = defaultdict(list)
    calls = graphs.calls.take(graphs.calls["caller_address"] == function_address)
    for call in sorted(calls, key=lambda call: -call.count):
        name = display(call.callee or hex(call.callee_address))
        callees[call.block].append(_cut(f"calls {call.count:,} x {name}"))

    boxes: list[_Box] = []
    numbers = {}
    rows = sorted(blocks, key=lambda block: block.address)
    for ran, group in groupby(rows, lambda block: block.count > 0):
        if not ran:
            sizes = [block.size for block in group]
            what = f"{counted(len(sizes), 'block')} of {sum(sizes):,} bytes"
            boxes.append(_Box([f"{what} did not run"], None))
            continue
        for block in group:
            numbers[block.id, block.address] = len(boxes)
            lines = [f"block {block.id} at {block.address:#x}, {block.size:,} bytes"]
            lines += [f"ran {block.count:,} x", *callees[block.id][:_MOST_CALLS]]
            if (more := len(callees[block.id]) - _MOST_CALLS) > 0:
                lines.append(f"and {more:,} more calls")
            boxes.append(_Box(lines, math.sqrt(block.count / most)))

    edges = graphs.edges
    arrows = [
        _Arrow(
            numbers[edge.block, edge.block_address],
            numbers[edge.successor, edge.successor_address],
            edge.count,
            1 + 3 * math.sqrt(edge.count / most),
            edge.kind == "fall_through",
        )
        for edge in edges.take(
            (edges["function_address"] == function_address) & (edges["count"] > 0)
        )
    ]
    return _Picture(display(rows[0].function or hex(function_address)), boxes, arrows)


def _colour(heat: float) -> str:
    """From pale yellow to a red on which black text can still be read."""
    return f"#ff{round(247 - 137 * heat):02x}{round(214 - 134 * heat):02x}"


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..."


def _text(text: str) -> str:
    # XML has no way to write these two code points.
    return escape(text.translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}))
