import click

from postlink.cli import options


@click.command("diff")
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@options.top
@options.as_json
@options.output
def command(old: str, new: str, top: int | None, as_json: bool, output: str | None) -> None:
    """Show what changed between two builds.

    Functions are compared by name, in size, blocks, stack frame and direct calls. For kernels,
    sites are compared too, by table and key. JSON lists every change.

    \b
    Example:
      postlink diff old/app new/app
    """
    from postlink.core.files import output_file
    from postlink.jobs.diff.compare import diff
    from postlink.jobs.diff.render import write_as_json, write_for_people
    from postlink.program.binary import Binary

    with Binary(old) as before, Binary(new) as after:
        result = diff(before, after)
    with output_file(output) as stream:
        if as_json:
            write_as_json(result, old, new, stream)
        else:
            write_for_people(result, top, stream)
