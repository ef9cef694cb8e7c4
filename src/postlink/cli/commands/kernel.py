import click

from postlink.cli import options
from postlink.cli.messages import print_note
from postlink.cli.repeats import RefusesRepeats

_file = click.argument("file", type=options.PATH)
_new_kernel = click.option(
    "-o", "--output", type=options.OUTPUT, metavar="OUT", required=True, help="The kernel to write."
)


@click.group("kernel")
def command() -> None:
    """Show, check and rewrite the tables by which Linux patches itself.

    `inspect`, `dump` and `lookup` also read kernels and modules.

    \b
    Example:
      postlink kernel verify vmlinux
    """


@command.command(cls=RefusesRepeats, epilog=options.NAMING)
@_file
@click.argument("function")
@options.table_format
@options.output
@options.system_map
def sites(
    file: str, function: str, table_format: str, output: str | None, system_map: str | None
) -> None:
    """List all that the kernel patches or looks up in a function.

    Its cold parts are included.

    \b
    Example:
      postlink kernel sites vmlinux vfs_write
    """
    from postlink.jobs.kernel.sites import kernel_sites
    from postlink.program.binary import Binary

    with Binary(file, system_map=system_map) as binary:
        options.write_table(kernel_sites(binary, function), table_format, output)


@command.command(cls=RefusesRepeats)
@_file
@options.as_json
@options.output
@options.system_map
def verify(file: str, as_json: bool, output: str | None, system_map: str | None) -> None:
    """Check that the tables of a kernel or module agree with its code.

    The exit status is 1 if there is a violation.

    \b
    Example:
      postlink kernel verify vmlinux.bolt --json
    """
    from postlink.core.files import output_file
    from postlink.jobs.kernel.render import write_verification, write_verification_json
    from postlink.jobs.kernel.verify import verify_kernel
    from postlink.program.binary import Binary

    with Binary(file, system_map=system_map) as binary:
        result = verify_kernel(binary)
    with output_file(output) as stream:
        (write_verification_json if as_json else write_verification)(result, stream)
    if len(result.violations):
        click.get_current_context().exit(1)


@command.command(cls=RefusesRepeats)
@_file
@click.option(
    "--map",
    "moves",
    type=options.PATH,
    metavar="MAP",
    required=True,
    help="A line for each range that moves: OLD_START OLD_END NEW_START, in hex.",
)
@_new_kernel
@options.system_map
def relocate(file: str, moves: str, output: str, system_map: str | None) -> None:
    """Rewrite every table of vmlinux to follow code that has moved.

    Only the tables change. Move the code itself before or after.

    \b
    Example:
      echo 0xffffffff814558d9 0xffffffff81455a4a 0xffffffff81d00009 > moves.txt
      postlink kernel relocate vmlinux --map moves.txt -o vmlinux.new
    """
    from postlink.jobs.kernel.relocate import relocate_kernel
    from postlink.program.binary import Binary

    with Binary(file, system_map=system_map) as binary:
        _report("entries moved", relocate_kernel(binary, moves, output))


@command.command(cls=RefusesRepeats)
@_file
@_new_kernel
@options.system_map
def repair(file: str, output: str, system_map: str | None) -> None:
    """Rebuild the return, retpoline and call sites of a rewritten vmlinux.

    BOLT leaves these three tables stale.

    \b
    Example:
      postlink kernel repair vmlinux.bolt -o vmlinux
    """
    from postlink.jobs.kernel.repair import repair_kernel
    from postlink.program.binary import Binary

    with Binary(file, system_map=system_map) as binary:
        _report("entries replaced", repair_kernel(binary, output))


def _report(what: str, counts: dict[str, int]) -> None:
    each = ", ".join(f"{count:,} in {name}" for name, count in counts.items() if count)
    print_note(f"{what}: {each or 'none'}")
