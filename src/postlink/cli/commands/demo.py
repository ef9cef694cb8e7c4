import click

from postlink.cli import options

_TOUR = (
    ("Which side tables does the program have?", "inspect parcels"),
    ("Which blocks are hot in a recording?", "hot parcels parcels.data --by block --top 5"),
    ("Which types does its virtual call see?", "vtables parcels parcels.data"),
    ("How deep can the stack get?", "stack parcels --root price_all"),
)


@options.command("demo")
def command() -> None:
    """Show postlink at work on a small program that comes with it.

    \b
    Example:
      postlink demo
    """
    import contextlib

    from postlink import demo

    root = click.get_current_context().find_root()
    assert isinstance(root.command, click.Group)
    with contextlib.chdir(demo.FOLDER):
        for question, line in _TOUR:
            click.secho(f"# {question}", fg="cyan")
            click.secho(f"$ postlink {line}", bold=True)
            name, step, arguments = root.command.resolve_command(root, line.split())
            assert step is not None
            with step.make_context(name, arguments, root) as context:
                step.invoke(context)
            click.echo()
    click.echo(f"The program, its source and the recording are in {demo.FOLDER}")
    click.echo("Next, try one of your own: postlink inspect FILE")
