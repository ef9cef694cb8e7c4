from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

import click

from postlink.cli import options
from postlink.core.errors import UsageError

if TYPE_CHECKING:
    from postlink.analysis.layout.plan import Layout


@click.command("layout")
@click.argument("file", type=options.PATH)
@click.argument("recordings", metavar="RECORDING...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--clusters",
    type=options.PATH,
    metavar="F",
    help="Write the block order, for clang -fbasic-block-sections=list=F.",
)
@click.option(
    "--symbol-order",
    type=options.PATH,
    metavar="F",
    help="Write the function order, for ld.lld --symbol-ordering-file=F.",
)
@click.option(
    "--bolt",
    type=options.PATH,
    metavar="F",
    help="Write a profile for llvm-bolt -data=F. This alone needs no block map.",
)
@click.option("--no-split", is_flag=True, help="Keep blocks that never ran in their function.")
@options.as_json
@options.many_inputs
def command(
    file: str,
    recordings: tuple[str, ...],
    clusters: str | None,
    symbol_order: str | None,
    bolt: str | None,
    no_split: bool,
    as_json: bool,
    jobs: int,
    cluster: str | None,
    keep_going: bool,
) -> None:
    """Turn recordings into a faster code layout, or a BOLT profile.

    FILE must be built with -fbasic-block-address-map. A RECORDING is a file, a directory of them,
    or @LIST. With no file to write, only the figures are printed.

    \b
    Example:
      postlink record -o app.data -- ./app
      postlink layout app app.data --clusters clusters.txt --symbol-order order.txt
      clang -O2 -ffunction-sections -fbasic-block-sections=list=clusters.txt \\
        -fuse-ld=lld -Wl,--symbol-ordering-file=order.txt app.c -o app
    """
    from postlink.analysis.flow.nodes import check_is_as_linked
    from postlink.analysis.layout.bolt import profile_of
    from postlink.analysis.layout.plan import layout_of
    from postlink.analysis.samples import read_counts
    from postlink.binary import Binary, image_of
    from postlink.tables import block_map
    from postlink.writers.bolt import format_bolt_profile
    from postlink.writers.propeller import format_clusters, format_symbol_order

    outputs = [path for path in (clusters, symbol_order, bolt) if path is not None]
    _check_outputs(outputs, [file, *recordings], as_json)
    wants_layout = outputs != [bolt] or as_json
    with Binary(file) as binary:
        image = image_of(binary)
        # Before the recordings are read, which can take long.
        check_is_as_linked(image.file)
        if wants_layout:
            image.required(block_map.READER)
        with options.workers(jobs, cluster, keep_going) as workers:
            counts = read_counts(image, recordings, workers)
        layout, contents = None, {}
        if wants_layout:
            move_blocks = clusters is not None or symbol_order is None
            layout = layout_of(image, counts, not no_split, move_blocks)
            wanted = ((clusters, format_clusters), (symbol_order, format_symbol_order))
            contents = {path: as_bytes(layout) for path, as_bytes in wanted if path is not None}
        if bolt is not None:
            contents[bolt] = format_bolt_profile(profile_of(image, counts))
    _write_all(contents)
    if layout and as_json:
        _print_json(layout, counts.samples)
    elif layout:
        click.echo(_summary(layout, counts.samples), err="-" in outputs)


def _write_all(contents: dict[str, bytes]) -> None:
    """No file is replaced unless all are written, since the two halves of a layout must match."""
    from postlink.core.files import output_file

    with contextlib.ExitStack() as files:
        for path, content in contents.items():
            stream = files.enter_context(output_file(path))
            stream.write(content)
            stream.flush()


def _check_outputs(outputs: list[str], inputs: list[str], as_json: bool) -> None:
    taken = {os.path.realpath(path) for path in inputs if path != "-"}
    if as_json:
        taken.add("-")
    for path in outputs:
        place = path if path == "-" else os.path.realpath(path)
        if place in taken and place != os.devnull:
            name = "standard output" if path == "-" else path
            raise UsageError("it is already an input or another output", name)
        taken.add(place)


def _print_json(layout: Layout, samples: int) -> None:
    from dataclasses import asdict

    from postlink.core.files import output_file
    from postlink.writers.json import write_json

    document = {
        "samples": samples,
        "functions": layout.functions,
        "hot_blocks": layout.hot_blocks,
        "cold_blocks": layout.cold_blocks,
        "before": asdict(layout.before),
        "after": asdict(layout.after),
    }
    with output_file(None) as stream:
        write_json(document, stream)


def _summary(layout: Layout, samples: int) -> str:
    lines = [
        f"{samples:,} samples; in {layout.functions:,} functions, {layout.hot_blocks:,} blocks "
        f"ran and {layout.cold_blocks:,} did not",
        f"{'':16}{'before':>14}{'after':>14}{'change':>10}",
    ]
    labels = {
        "score": "Ext-TSP score",
        "taken_branches": "taken branches",
        "hot_bytes": "hot code, bytes",
        "hot_pages": "hot 4 KiB pages",
    }
    for field, label in labels.items():
        before, after = getattr(layout.before, field), getattr(layout.after, field)
        change = f"{after / before - 1:+.1%}" if before else "-"
        lines.append(f"{label:16}{before:>14,.0f}{after:>14,.0f}{change:>10}")
    return "\n".join(lines)
