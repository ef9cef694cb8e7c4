import click

import postlink
from postlink.cli import options
from postlink.cli.messages import print_note

_file = click.argument("file", type=options.PATH)
_new_kernel = click.option(
    "-o", "--output", type=options.OUTPUT, metavar="OUT", required=True, help="The kernel to write."
)


@click.group("kernel", cls=options.Group)
def command() -> None:
    """Show, check and rewrite the tables by which Linux patches itself.

    `inspect`, `dump` and `lookup` also read kernels and modules.

    \b
    Example:
      postlink kernel verify vmlinux
    """


@command.command(epilog=options.NAMING)
@_file
@click.argument("function")
@options.table_format
@options.output
@options.system_map
def sites(file: str, function: str) -> None:
    """List all that the kernel patches or looks up in a function.

    Its cold parts are included. With debug information, so is each function that holds an
    inlined copy of it.

    \b
    Example:
      postlink kernel sites vmlinux vfs_write
    """
    from postlink.jobs.kernel.render import why_no_copies

    with options.open_binary(file) as binary:
        options.print_table(postlink.kernel_sites(binary, function))
        if reason := why_no_copies(binary):
            print_note(reason)


@command.command()
@_file
@click.argument("log", type=options.PATH, default="-")
@click.option("--modules", type=options.PATH, metavar="DIR", help="Search here for modules.")
@click.option(
    "--calls",
    is_flag=True,
    help="Give a return address the line of its call, not that of the instruction after it.",
)
@options.output
@options.debug_binary
@options.system_map
def decode(file: str, log: str, modules: str | None, calls: bool) -> None:
    """Copy a log, and add source lines, bug entries and instructions to each oops.

    Without LOG, standard input is read. A log of another build is refused.

    \b
    Example:
      postlink kernel decode vmlinuz oops.txt
      dmesg | postlink kernel decode vmlinux --modules /usr/lib/debug/lib/modules
    """
    from postlink.jobs.kernel.log import read_lines
    from postlink.jobs.kernel.render import write_log

    with options.open_binary(file) as binary, options.open_output() as stream:
        lines = postlink.decode_kernel_log(binary, read_lines(log), modules=modules, calls=calls)
        write_log(lines, stream)


@command.command()
@_file
@options.as_json
@options.output
@options.system_map
def verify(file: str) -> None:
    """Check that the tables of a kernel or module agree with its code.

    The exit status is 1 if there is a violation.

    \b
    Example:
      postlink kernel verify vmlinux.bolt --json
    """
    from postlink.jobs.kernel.render import write_verification, write_verification_json

    with options.open_binary(file) as binary:
        result = postlink.verify_kernel(binary)
    options.print_result(write_verification, write_verification_json, result)
    options.fail_unless(not len(result.violations))


@command.command()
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
def relocate(file: str, moves: str, output: str) -> None:
    """Rewrite every table of vmlinux to follow code that has moved.

    Only the tables change. Move the code itself before or after.

    \b
    Example:
      echo 0xffffffff814558d9 0xffffffff81455a4a 0xffffffff81d00009 > moves.txt
      postlink kernel relocate vmlinux --map moves.txt -o vmlinux.new
    """
    from postlink.jobs.kernel.render import describe_entries

    with options.open_binary(file) as binary:
        print_note(describe_entries("moved", postlink.relocate_kernel(binary, moves, output)))


@command.command()
@_file
@_new_kernel
@options.system_map
def repair(file: str, output: str) -> None:
    """Rebuild the return, retpoline and call sites of a rewritten vmlinux.

    BOLT leaves these three tables stale.

    \b
    Example:
      postlink kernel repair vmlinux.bolt -o vmlinux
    """
    from postlink.jobs.kernel.render import describe_entries

    with options.open_binary(file) as binary:
        print_note(describe_entries("replaced", postlink.repair_kernel(binary, output)))
