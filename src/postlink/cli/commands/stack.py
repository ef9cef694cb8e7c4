from typing import Literal

import click

import postlink
from postlink.cli import options
from postlink.cli.messages import print_error, print_note


@options.command("stack", epilog=options.NAMING)
@click.argument("file", type=options.PATH)
@options.stack_roots
@click.option(
    "--budget",
    type=options.byte_count,
    metavar="BYTES",
    help="Exit with 1 unless every root is proved to need no more and, without --root, no code is "
    "left that no root accounts for. As 2048, 0x800 or 2K.",
)
@options.stack_annotations
@options.stack_usage
@click.option(
    "--suggest",
    is_flag=True,
    help="Print an annotation file to start from: every gap, and each pointer call with its source "
    "line and candidates.",
)
@click.option(
    "--direct-only",
    is_flag=True,
    help="Leave out calls through pointers. The depth is then no bound, and holds no budget.",
)
@click.option(
    "--frames",
    type=click.IntRange(min=0),
    metavar="N",
    help="List the N largest frames, or with 0 all: of the file, or of what the roots can reach.",
)
@options.type_ids
@options.as_json
@options.debug_binary
@options.output
def command(
    file: str,
    roots: tuple[str, ...],
    budget: int | None,
    annotations: str | None,
    stack_usage: tuple[str, ...],
    suggest: bool,
    direct_only: bool,
    frames: int | None,
    type_ids: Literal["check", "trust", "ignore"],
    as_json: bool,
) -> None:
    """Bound the stack that a program can use, or say why there is no bound.

    \b
    Examples:
      postlink stack firmware.elf
      postlink stack firmware.elf --suggest > stack.toml
      postlink stack firmware.elf --annotations stack.toml --budget 4096
      postlink stack vmlinux --frames 20
      postlink stack vmlinux --root vfs_write --direct-only
    """
    from postlink.jobs.stack import render

    if suggest and (budget is not None or as_json):
        raise click.UsageError(
            "--suggest prints TOML and gates nothing; leave out --json and --budget."
        )
    if suggest and (direct_only or frames is not None):
        raise click.UsageError("--suggest covers every call; leave out --direct-only and --frames.")
    if frames is not None and (budget is not None or annotations):
        raise click.UsageError("--frames only lists; leave out --budget and --annotations.")
    with options.open_binary(file) as binary:
        if frames is not None:
            table = postlink.largest_frames(
                binary, roots, stack_usage=stack_usage, type_ids=type_ids, direct_only=direct_only
            )
            shown = table.take(slice(frames or None))
            options.print_result(render.write_frames_text, render.write_frames_json, shown)
            return
        if suggest:
            text = postlink.suggest_annotations(
                binary, roots, annotations=annotations, stack_usage=stack_usage, type_ids=type_ids
            )
            with options.open_output() as stream:
                stream.write(text.encode())
            return
        depths = postlink.stack_depths(
            binary,
            roots,
            annotations=annotations,
            stack_usage=stack_usage,
            budget=budget,
            type_ids=type_ids,
            direct_only=direct_only,
        )
        options.print_result(render.write_stack_text, render.write_stack_json, depths)
        if advice := render.kernel_advice(binary, depths):
            print_note(advice)
    for message in render.broken_budgets(depths):
        print_error(f"{file}: {message}")
    options.fail_unless(depths.within_budget)
