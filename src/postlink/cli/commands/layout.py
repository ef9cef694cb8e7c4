import contextlib

import click

from postlink.cli import options
from postlink.cli.repeats import RefusesRepeats
from postlink.core.errors import UsageError


@click.command("layout", cls=RefusesRepeats)
@click.argument("file", type=options.PATH)
@click.argument("recordings", metavar="RECORDING...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--clusters",
    type=options.OUTPUT,
    metavar="F",
    help="Write the block order, for clang -fbasic-block-sections=list=F.",
)
@click.option(
    "--symbol-order",
    type=options.OUTPUT,
    metavar="F",
    help="Write the function order, for ld.lld --symbol-ordering-file=F. Needs no block map.",
)
@click.option(
    "--bolt",
    type=options.OUTPUT,
    metavar="F",
    help="Write a profile for llvm-bolt -data=F. Needs no block map.",
)
@click.option("--no-split", is_flag=True, help="Keep blocks that never ran in their function.")
@options.as_json
@options.debug_binary
@options.pid
@options.many_inputs
def command(
    file: str,
    recordings: tuple[str, ...],
    clusters: str | None,
    symbol_order: str | None,
    bolt: str | None,
    no_split: bool,
    as_json: bool,
    debug_binary: str | None,
    pid: int | None,
    jobs: int,
    cluster: str | None,
    keep_going: bool,
) -> None:
    """Turn recordings into a faster code layout, or a BOLT profile.

    To order blocks, FILE must be built with -fbasic-block-address-map. A RECORDING is a file, a
    directory of them, or @LIST. With no file to write, only the figures are printed.

    \b
    Example:
      postlink record -o app.data -- ./app
      postlink layout app app.data --clusters clusters.txt --symbol-order order.txt
      clang -O2 -ffunction-sections -fbasic-block-sections=list=clusters.txt \\
        -fuse-ld=lld -Wl,--symbol-ordering-file=order.txt app.c -o app
    """
    from postlink.core.files import output_file
    from postlink.jobs.layout.bolt import profile_of
    from postlink.jobs.layout.plan import layout_of
    from postlink.jobs.layout.render import format_summary, write_as_json, write_for_people
    from postlink.profiles.formats.clusters import format_clusters, format_symbol_order
    from postlink.profiles.formats.fdata import format_bolt_profile
    from postlink.profiles.sample_size import warn_if_too_few
    from postlink.profiles.sampled_code import read_checked_counts
    from postlink.program.binary import Binary, image_of
    from postlink.program.control_flow import check_is_as_linked
    from postlink.tables import block_map

    outputs = [path for path in (clusters, symbol_order, bolt) if path is not None]
    if outputs.count("-") + as_json > 1:
        raise UsageError("it is already an input or another output", "standard output")
    wants_layout = outputs != [bolt] or as_json
    move_blocks = clusters is not None or symbol_order is None
    with Binary(file, debug_binary=debug_binary) as binary:
        image = image_of(binary)
        # Before the recordings are read, which can take long.
        check_is_as_linked(image.file)
        if wants_layout and move_blocks:
            image.required(block_map.READER)
        with options.workers(jobs, cluster, keep_going) as workers:
            counts = read_checked_counts(image, recordings, workers, pid, refuse=True)
        layout, contents = None, {}
        if wants_layout:
            layout = layout_of(image, counts, not no_split, move_blocks)
            wanted = ((clusters, format_clusters), (symbol_order, format_symbol_order))
            contents = {path: as_bytes(layout) for path, as_bytes in wanted if path is not None}
        if bolt is not None:
            contents[bolt] = format_bolt_profile(profile_of(image, counts))
    _write_all(contents)
    warn_if_too_few(image.file.name, counts)
    if layout and "-" in outputs:
        click.echo(format_summary(layout, counts.samples), err=True, nl=False)
    elif layout:
        with output_file(None) as stream:
            (write_as_json if as_json else write_for_people)(layout, counts.samples, stream)


def _write_all(contents: dict[str, bytes]) -> None:
    """No file is replaced unless all are written, since the two halves of a layout must match."""
    from postlink.core.files import output_file

    with contextlib.ExitStack() as files:
        for path, content in contents.items():
            stream = files.enter_context(output_file(path))
            stream.write(content)
            stream.flush()
