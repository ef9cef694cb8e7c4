import click

import postlink
from postlink.cli import options
from postlink.cli.messages import BAD_INPUT, print_error


@options.command("inspect")
@click.argument("files", metavar="FILE...", type=options.PATH, nargs=-1, required=True)
@options.as_json
@options.output
@options.debug_binary
@options.system_map
def command(files: tuple[str, ...]) -> None:
    """Show which tables a file has, and how to get the others.

    Every table is decoded. A corrupt one is reported and makes the exit status 2, but does not
    hide the rest.

    \b
    Example:
      postlink inspect app libutil.a
    """
    from postlink.jobs.inspect import render

    results, unopened = [], []
    for file in files:
        try:
            with options.open_binary(file) as binary:
                results.append(postlink.inspect(binary))
        except postlink.PostlinkError as error:
            unopened.append(error)
    if results:
        options.print_result(render.write_for_people, render.write_as_json, results)
    render.issue_warnings(results)
    errors = render.error_messages(results, unopened)
    for message in errors:
        print_error(message)
    if errors:
        raise click.exceptions.Exit(BAD_INPUT)
