import click

import postlink
from postlink.cli import options
from postlink.core.errors import UsageError


@options.command("layout")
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
@click.option(
    "--hashes",
    is_flag=True,
    help="Add the counts and block hashes by which clang matches changed code, with "
    "-mllvm -basic-block-section-match-infer. FILE must be built with -mllvm -emit-bb-hash.",
)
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
    hashes: bool,
    as_json: bool,
    pid: int | None,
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
    from postlink.jobs.layout import render
    from postlink.jobs.layout.plan import check_can_lay_out

    outputs = [path for path in (clusters, symbol_order, bolt) if path is not None]
    if outputs.count("-") + as_json > 1:
        raise UsageError("it is already an input or another output", "standard output")
    wants_layout = outputs != [bolt] or as_json
    move_blocks = clusters is not None or symbol_order is None
    layout = profile = None
    with options.open_binary(file) as binary:
        check_can_lay_out(binary, wants_layout and move_blocks, hashes, not no_split)
        with options.reading_inputs() as workers:
            read = postlink.read_recordings(binary, recordings, pid=pid, workers=workers)
        if wants_layout:
            layout = postlink.plan_layout(
                binary, read, split=not no_split, move_blocks=move_blocks, hashes=hashes
            )
        if bolt is not None:
            profile = postlink.bolt_profile(binary, read)
    render.write_files(layout, profile, clusters, symbol_order, bolt)
    if layout and "-" in outputs:
        click.echo(render.format_summary(layout), err=True, nl=False)
    elif layout:
        options.print_result(render.write_for_people, render.write_as_json, layout)
