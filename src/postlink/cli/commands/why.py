import click

import postlink
from postlink.cli import options


@options.command("why", epilog=options.NAMING.replace("A FUNCTION", "A SYMBOL"))
@click.argument("file", type=options.PATH)
@click.argument("symbol")
@click.option(
    "--map",
    "link_map",
    type=options.PATH,
    help="The link map, which tells what shares an input section and can only go together.",
)
@options.top
@options.as_json
@options.output
@options.debug_binary
def command(file: str, symbol: str, link_map: str | None, top: int | None, as_json: bool) -> None:
    """Show what keeps a function or variable in the image.

    Prints the shortest chain of calls, taken addresses and data references that leads to it, and
    all that only it keeps. The answer is surest if FILE was linked with --emit-relocs.

    \b
    Example:
      postlink why firmware.elf _dtoa_r
    """
    from postlink.jobs.why import render

    with options.open_binary(file) as binary:
        reason = postlink.why(binary, symbol, link_map=link_map)
    with options.open_output() as stream:
        if as_json:
            render.write_as_json(reason, stream)
        else:
            render.write_for_people(reason, top, stream)
