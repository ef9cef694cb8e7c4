from typing import Any

import click

import postlink
from postlink.cli import options
from postlink.cli.messages import print_error

Limits = dict[str, str]


def _limits(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Limits:
    pairs = [text.rpartition("=") for text in given]
    limits = {name.strip() or "total": amount for name, _, amount in pairs}
    if len(limits) < len(pairs):
        raise click.BadParameter("give one limit for each total or section")
    return limits


@options.command("diff")
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@click.option(
    "--by",
    type=click.Choice(["symbol", "section", "file", "library"]),
    default="symbol",
    show_default=True,
    help="How to group the bytes that changed.",
)
@click.option(
    "--maps",
    type=options.PATH,
    nargs=2,
    metavar="OLD NEW",
    help="The link maps, which tell files and libraries exactly and without -g.",
)
@click.option(
    "--max-growth",
    multiple=True,
    metavar="[WHAT=]N",
    callback=_limits,
    help="Exit with 1 if WHAT grew by more than N, such as flash=512 or ram=2%. WHAT is flash, "
    "ram, text, data, bss, a section, or by default the total. May be repeated.",
)
@click.option(
    "--max-size",
    multiple=True,
    metavar="[WHAT=]N",
    callback=_limits,
    help="Exit with 1 if WHAT in NEW is larger than N, such as flash=64K. May be repeated.",
)
@options.top
@options.as_json
@options.output
def command(
    old: str, new: str, top: int | None, as_json: bool, output: str | None, **choices: Any
) -> None:
    """Show what changed between two builds, or two profiles.

    Every byte that binutils' size counts is in a function, a variable or a remainder. Functions
    are also compared in blocks, stack frame and direct calls, and for kernels sites by table and
    key. JSON lists every change.

    For profiles, it gives their overlap and the functions that moved most.

    \b
    Example:
      postlink diff old/app new/app
      postlink diff old.elf new.elf --by library --max-growth flash=1K
    """
    from postlink.jobs.diff import profiles, render, render_memory, render_profiles

    with postlink.open(old) as before, postlink.open(new) as after:
        if profiles.is_profile(before) or profiles.is_profile(after):
            if choices.pop("by") != "symbol" or any(choices.values()):
                raise click.UsageError("sizes, maps and limits are for builds, not for profiles")
            moved = postlink.diff_profiles(before, after)
            writers = render_profiles.write_for_people, render_profiles.write_as_json
            options.print_result(*writers, moved, old, new, top)
            return
        result = postlink.diff(before, after, **choices)
    with options.open_output() as stream:
        if as_json:
            render.write_as_json(result, old, new, stream)
        else:
            render.write_for_people(result, top, stream)
    exceeded = result.memory.exceeded if result.memory else []
    if exceeded and (as_json or output):  # Otherwise the text has just said so.
        print_error(f"{new}: {'; '.join(map(render_memory.describe, exceeded))}")
    options.fail_unless(not exceeded)
