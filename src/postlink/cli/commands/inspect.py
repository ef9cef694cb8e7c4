import click

from postlink.cli import options
from postlink.cli.messages import print_error
from postlink.cli.repeats import RefusesRepeats
from postlink.core.errors import PostlinkError, warn


@click.command("inspect", cls=RefusesRepeats)
@click.argument("files", metavar="FILE...", type=options.PATH, nargs=-1, required=True)
@options.as_json
@options.output
@options.debug_binary
@options.system_map
def command(
    files: tuple[str, ...],
    as_json: bool,
    output: str | None,
    debug_binary: str | None,
    system_map: str | None,
) -> None:
    """Show which tables a file has, and how to get the others.

    Every table is decoded. A corrupt one is reported and makes the exit status 2, but does not
    hide the rest.

    \b
    Example:
      postlink inspect app libutil.a
    """
    from postlink.core.files import output_file
    from postlink.jobs.inspect import render as writer
    from postlink.jobs.inspect.inspection import inspect
    from postlink.program.binary import Binary

    results, errors = [], []
    for file in files:
        try:
            with Binary(file, debug_binary=debug_binary, system_map=system_map) as binary:
                results.append(inspect(binary))
        except PostlinkError as error:
            errors.append(error)
    if results:
        with output_file(output) as stream:
            (writer.write_as_json if as_json else writer.write_for_people)(results, stream)
    for result in results:
        for message in result.warnings:
            warn(message if result.members else f"{result.file}: {message}")
        errors += [error for part in result.members or [result] for error in part.errors.values()]
    for message in dict.fromkeys(map(str, errors)):
        print_error(message)
    if errors:
        raise click.exceptions.Exit(2)
