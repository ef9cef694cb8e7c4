import contextlib

import click

from postlink.cli import options

_TOUR = (
    ("Which side tables does the program have?", "inspect parcels"),
    ("Which blocks are hot in a recording?", "hot parcels parcels.data --by block --top 5"),
    ("Which types does its virtual call see?", "vtables parcels parcels.data"),
    ("How deep can the stack get?", "stack parcels --root price_all"),
)
_CLANGS = (*(f"clang++-{release}" for release in range(30, 18, -1)), "clang++")


@options.command("demo")
@click.option(
    "--optimize",
    is_flag=True,
    help="Where clang is present, also build the program and run `postlink optimize` on it.",
)
def command(optimize: bool) -> None:
    """Show postlink at work on a small program that comes with it.

    \b
    Example:
      postlink demo
    """
    from postlink import demo

    with contextlib.chdir(demo.FOLDER):
        for question, line in _TOUR:
            _show(question, line)
    if optimize:
        _show_optimize()
    click.echo(f"The program, its source and the recording are in {demo.FOLDER}")
    click.echo("Next, try one of your own: postlink inspect FILE")


def _show(question: str, line: str) -> None:
    import shlex

    root = click.get_current_context().find_root()
    assert isinstance(root.command, click.Group)
    click.secho(f"# {question}", fg="cyan")
    click.secho(f"$ postlink {line}", bold=True)
    name, step, arguments = root.command.resolve_command(root, shlex.split(line))
    assert step is not None
    # A command that ends with a status, even 0, must not end the tour.
    ending = contextlib.suppress(click.exceptions.Exit, SystemExit)
    with ending, step.make_context(name, arguments, root) as context:
        step.invoke(context)
    click.echo()


def _show_optimize() -> None:
    import shutil
    import sys
    import tempfile

    from postlink import demo

    clang = next(filter(shutil.which, _CLANGS), None)
    if clang is None or sys.platform != "linux":
        click.echo("With clang on Linux, this tour would go on to `postlink optimize`.\n")
        return
    line = f'optimize --build "{clang} -O2 parcels.cc -o parcels" --train ./parcels'
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(demo.FOLDER / "parcels.cc", folder)
        _show("Can it be made faster, with no change to its build?", line)
