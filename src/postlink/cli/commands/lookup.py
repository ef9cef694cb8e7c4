import click

from postlink.cli import options
from postlink.cli.repeats import RefusesRepeats
from postlink.core.errors import UsageError, warn


@click.command("lookup", cls=RefusesRepeats)
@click.argument("file", type=options.PATH)
@click.argument("addresses", metavar="[ADDRESS]...", nargs=-1)
@click.option("--section", metavar="NAME", help="Take the addresses as offsets in this section.")
@options.table_format
@options.output
@options.debug_binary
@options.system_map
def command(
    file: str,
    addresses: tuple[str, ...],
    section: str | None,
    table_format: str,
    output: str | None,
    debug_binary: str | None,
    system_map: str | None,
) -> None:
    """Say which function, block, source line or data symbol is at each address.

    Addresses are link-time addresses in hex, with or without 0x. @LIST stands for those in a
    file. With none given, they are read from standard input. With debug information, "inlined" is
    the innermost inlined function, and "inlined_at" lists the calls that lead to it, innermost
    first.

    \b
    Example:
      postlink lookup app 0x401136 0x401200
    """
    from postlink.dwarf.columns import calls_for_people
    from postlink.objfile.symbols import how_to_unstrip
    from postlink.program.binary import Binary, image_of

    with Binary(file, debug_binary=debug_binary, system_map=system_map) as binary:
        given = [address for word in addresses or ["-"] for address in _expand(word)]
        table = binary.lookup(given, section=section)
        is_stripped = image_of(binary).file.is_stripped
    if table_format == "table" and "inlined_at" in table:
        table = table.with_columns({"inlined_at": calls_for_people(table.column("inlined_at"))})
    options.write_table(table, table_format, output)
    if is_stripped and not table.column("symbol").has_value().all():
        warn(
            f"{file}: the file is stripped, so only exported symbols have names; {how_to_unstrip()}"
        )
    if outside := int((~table.column("section").has_value()).sum()):
        warn(
            f"{file}: {outside:,} of {len(table):,} addresses are in no section; "
            "from a run-time address, first subtract where the file was loaded"
        )


def _expand(argument: str) -> list[int]:
    from postlink.core.typed import iter_typed_lines

    if argument != "-" and not argument.startswith("@"):
        return [_parse(argument)]
    path = argument.removeprefix("@")
    name = "standard input" if path == "-" else path
    addresses = [
        _parse(word, name, f"line {number}")
        for number, line in iter_typed_lines(path)
        for word in line.replace(",", " ").split()
    ]
    if not addresses:
        raise UsageError("no address was given", name)
    return addresses


def _parse(word: str, file: str | None = None, line: str | None = None) -> int:
    from postlink.core.typed import parse_address

    if (address := parse_address(word)) is None:
        raise UsageError(f"{word[:40]!r} is not a 64-bit address in hex", file, line)
    return address
