import click

from postlink.cli import options


def _offset(text: str) -> int:
    from postlink.core.user_input import parse_address

    if (offset := parse_address(text)) is None:
        raise ValueError(f"{text!r} is not a number in hex")
    return offset


@options.command("lookup")
@click.argument("file", type=options.PATH)
@click.argument("addresses", metavar="[ADDRESS]...", nargs=-1)
@click.option("--section", metavar="NAME", help="Take the addresses as offsets in this section.")
@click.option(
    "--kaslr-offset",
    type=_offset,
    default="0",
    metavar="HEX",
    help='Subtract this from each address. A panic prints it after "Kernel Offset:".',
)
@options.table_format
@options.output
@options.debug_binary
@options.system_map
def command(
    file: str, addresses: tuple[str, ...], section: str | None, kaslr_offset: int, table_format: str
) -> None:
    """Say which function, block, source line or data symbol is at each address.

    Addresses are link-time addresses in hex, with or without 0x. @LIST stands for those in a
    file. With none given, they are read from standard input. With debug information, "inlined" is
    the innermost inlined function, and "inlined_at" lists the calls that lead to it, innermost
    first. With pseudo probes, "probes" has the last ones at or before the address.

    In place of an address, give NAME[+0xOFFSET[/0xSIZE]], as a kernel prints a frame. The size
    picks among functions of one name. Write a name that is also a hex number as NAME+0x0.

    \b
    Example:
      postlink lookup app 0x401136 0x401200
      postlink lookup vmlinux vfs_write+0x28f/0x440
    """
    from postlink.jobs.lookup import render
    from postlink.jobs.lookup.addresses import read_addresses

    with options.open_binary(file) as binary:
        table = binary.lookup(read_addresses(addresses), section=section, kaslr_offset=kaslr_offset)
        options.print_table(render.for_people(table) if table_format == "table" else table)
        render.warn_of_missing_answers(binary, table)
