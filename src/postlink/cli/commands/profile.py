import contextlib

import click

import postlink
from postlink.cli import options
from postlink.profiles.formats import SAMPLE_FORMATS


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
@click.option(
    "--applied",
    is_flag=True,
    help="Count only the functions that were compiled with a profile. clang shows that if it is "
    "given -grecord-command-line.",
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
    applied: bool,
    top: int | None,
) -> None:
    """Does a profile fit this build, and was a layout applied to it?

    For a profile, FILE is any build of the source that is to use it; give a program and its
    libraries together. For a layout, and with --applied, FILE is the binary that was built with it.

    \b
    Example:
      postlink profile check app --profile app.prof --clusters clusters.txt
    """
    from postlink.jobs.check import render
    from postlink.jobs.check.losses import passes

    with contextlib.ExitStack() as stack:
        binaries = [stack.enter_context(options.open_binary(file)) for file in files]
        result = postlink.check_profile(
            binaries, profile=profile, clusters=clusters, symbol_order=symbol_order, applied=applied
        )
    options.print_result(render.write_for_people, render.write_as_json, result, min_match, top)
    options.fail_unless(passes(result.match, min_match))


@command.command()
@click.argument("inputs", metavar="[WEIGHT,]PROFILE...", type=options.PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The profile to write.")
@click.option(
    "--format",
    type=click.Choice(list(SAMPLE_FORMATS)),
    help="Default: gcc for GCC's profiles, or else extbinary.",
)
@click.option("--normalize", is_flag=True, help="First scale each up to the counts of the largest.")
@click.option("--use-md5", is_flag=True, help="In extbinary, store hashes in place of names.")
def merge(
    inputs: tuple[str, ...], output: str, format: str | None, normalize: bool, use_md5: bool
) -> None:
    """Add up the sample profiles of several workloads.

    A PROFILE may be a directory or an @LIST, and counts WEIGHT times. All must be of one kind.
    Vtable counts are kept.

    \b
    Example:
      postlink profile merge 3,server.prof batch.prof -o app.prof
    """
    if use_md5 and format == "text":
        raise click.UsageError("text has no form with hashed names; leave out --use-md5")
    profile = postlink.merge_profiles(inputs, normalize=normalize)
    format = format or ("gcc" if profile.gcov_version else "extbinary")
    postlink.write_sample_profile(profile, output, format=format, hash_names=use_md5)
