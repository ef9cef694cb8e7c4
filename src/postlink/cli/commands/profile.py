import contextlib

import click

import postlink
from postlink.cli import options


@click.group("profile", cls=options.Group)
def command() -> None:
    """Merge profiles, and check that one fits a build.

    `inspect`, `dump`, `sql` and `diff` also read profiles.

    \b
    Example:
      postlink profile merge 3,server.prof batch.prof -o app.prof
    """


@command.command()
@click.argument("files", metavar="FILE...", type=options.PATH, nargs=-1, required=True)
@click.option("--profile", type=options.PATH, metavar="P", help="A sample profile.")
@click.option("--clusters", type=options.PATH, metavar="F", help="The block order of a layout.")
@click.option("--symbol-order", type=options.PATH, metavar="F", help="Its function order.")
@click.option(
    "--min-match",
    type=click.FloatRange(0, 100),
    default=80,
    show_default=True,
    metavar="PERCENT",
    help="Exit with 1 if the profile's share, or the layout's, is less.",
)
@options.top
@options.as_json
@options.debug_binary
def check(
    files: tuple[str, ...],
    profile: str | None,
    clusters: str | None,
    symbol_order: str | None,
    min_match: float,
    top: int | None,
) -> None:
    """Does a profile fit this build, and was a layout applied to it?

    For a profile, FILE is any build of the source that is to use it; give a program and its
    libraries together. For a layout, FILE is the binary that was built with it.

    \b
    Example:
      postlink profile check app --profile app.prof --clusters clusters.txt
    """
    from postlink.jobs.check import render

    with contextlib.ExitStack() as stack:
        binaries = [stack.enter_context(options.open_binary(file)) for file in files]
        result = postlink.check_profile(
            binaries, profile=profile, clusters=clusters, symbol_order=symbol_order
        )
    options.print_result(render.write_for_people, render.write_as_json, result, min_match, top)
    click.get_current_context().exit(0 if render.passes(result.match, min_match) else 1)
