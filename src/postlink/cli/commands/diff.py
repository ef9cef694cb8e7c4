import click

import postlink
from postlink.cli import options


@options.command("diff")
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@options.top
@options.as_json
@options.output
def command(old: str, new: str, top: int | None, as_json: bool) -> None:
    """Show what changed between two builds.

    Functions are compared by name, in size, blocks, stack frame and direct calls. For kernels,
    sites are compared too, by table and key. JSON lists every change.

    \b
    Example:
      postlink diff old/app new/app
    """
    from postlink.jobs.diff import render

    with postlink.open(old) as before, postlink.open(new) as after:
        result = postlink.diff(before, after)
    with options.open_output() as stream:
        if as_json:
            render.write_as_json(result, old, new, stream)
        else:
            render.write_for_people(result, top, stream)
