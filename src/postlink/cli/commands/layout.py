import contextlib
from functools import partial
from pathlib import Path

import click

import postlink
from postlink.cli import options
from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.progress import stop_showing


@options.command("layout")
@click.argument("inputs", metavar="FILE RECORDING...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--binary",
    "binaries",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="A program or library, besides FILE or in its place. May be repeated. With several, each "
    "gets its own files, with its name in front: clusters.txt becomes app.clusters.txt.",
)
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
    inputs: tuple[str, ...],
    binaries: tuple[str, ...],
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
    from postlink.jobs.layout.bolt import check_can_profile
    from postlink.jobs.layout.plan import check_can_lay_out

    paths, recordings = _inputs(binaries, inputs)
    files = render.Files(clusters, symbol_order, bolt)
    outputs = [path for path in files if path is not None]
    if outputs.count("-") + as_json > 1:
        raise UsageError("it is already an input or another output", "standard output")
    wants_layout = outputs != [bolt] or as_json or hashes
    move_blocks = clusters is not None or symbol_order is None
    results = []
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(options.open_binary(path)) for path in paths]
        own_files = files.for_each(paths)
        for binary in opened:
            if wants_layout:
                check_can_lay_out(binary, move_blocks, hashes, not no_split)
            check_can_profile(binary)
        with options.reading_inputs() as workers:
            read = postlink.read_recordings(opened, recordings, pid=pid, workers=workers)
        plan = partial(
            postlink.plan_layout, split=not no_split, move_blocks=move_blocks, hashes=hashes
        )
        for binary, own in zip(opened, own_files, strict=True):
            try:
                layout = plan(binary, read) if wants_layout else None
                profile = postlink.bolt_profile(binary, read) if bolt else None
                results.append(render.Result(binary.path, layout, profile, own))
            except AbsentError as error:  # A library that did not run must not stop the others.
                if binary is opened[-1] and not results:
                    raise
                warn(f"{error}; nothing is written for {binary.path}")
    render.write_files(results)
    if "-" in outputs:
        stop_showing()
        click.echo(render.format_summaries(results, named=False), err=True, nl=False)
    else:
        options.print_result(render.write_for_people, render.write_as_json, results, len(paths) > 1)


def _inputs(binaries: tuple[str, ...], inputs: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The binaries and the recordings. After --binary, FILE may be left out."""
    from postlink.core.files import map_file
    from postlink.objfile.elf_layout import MAGIC

    first, *rest = inputs
    # Whatever is no binary is a recording, even an unreadable one, which --keep-going may skip.
    if binaries and not (Path(first).is_file() and bytes(map_file(first)[: len(MAGIC)]) == MAGIC):
        return [*binaries], [*inputs]
    if not rest:
        raise click.UsageError("Missing argument 'RECORDING...'.")
    return [first, *binaries], rest
