"""The result of `inspect`, for people and as JSON."""

import io
import shlex
from collections.abc import Sequence
from typing import Any, BinaryIO

from postlink.core.errors import PostlinkError, warn
from postlink.core.formats.json import write_json
from postlink.core.names import display, printable
from postlink.core.wording import counted, format_bytes
from postlink.jobs.inspect.inspection import Inspection

_BAR_WIDTH = 10
_MOST_HANDLERS = 8


def issue_warnings(results: Sequence[Inspection]) -> None:
    for result in results:
        for message in result.warnings:  # Those of an archive already name their member.
            warn(message if result.members else f"{result.file}: {message}")


def error_messages(results: Sequence[Inspection], unopened: Sequence[PostlinkError]) -> list[str]:
    """Each once: why files could not be opened, and then why tables could not be read."""
    files = (file for result in results for file in result.members or [result])
    errors = [*unopened, *(error for file in files for error in file.errors.values())]
    return list(dict.fromkeys(map(str, errors)))


def write_as_json(results: Sequence[Inspection], stream: BinaryIO) -> None:
    write_json([_as_json(result) for result in results], stream)


def _as_json(result: Inspection) -> dict[str, Any]:
    tables: dict[str, dict[str, Any]] = {}
    for name, table in result.tables.items():
        tables[name] = {"rows": table.rows}
        if table.bytes is not None:
            coverage = result.coverage(name)
            tables[name] |= {"bytes": table.bytes, "versions": table.versions, "coverage": coverage}
            tables[name] |= table.counts
    return {
        "file": result.file,
        "format": result.format,
        "kind": result.kind,
        "machine": result.machine,
        "build_id": result.build_id,
        "debug_binary": result.debug_binary,
        "producers": result.producers,
        "code_bytes": result.code_bytes,
        "firmware": result.firmware and vars(result.firmware),
        "tables": tables,
        "absent": result.absent,
        "warnings": result.warnings,
        "errors": {name: str(error) for name, error in result.errors.items()},
        **({"members": [_as_json(member) for member in result.members]} if result.members else {}),
    }


def write_for_people(results: Sequence[Inspection], stream: BinaryIO) -> None:
    from rich.console import Console

    # Gathered first, to take off the spaces with which rich fills each line.
    screen, page = Console(), io.StringIO()
    console = Console(
        file=page,
        highlight=False,
        markup=False,
        emoji=False,
        width=screen.width,
        force_terminal=screen.is_terminal and stream.isatty(),
    )
    for position, result in enumerate(results):
        if position:
            console.print()
        _print_heading(console, result)
        _print_list(console, "Firmware", _firmware_facts(result))
        _print_tables(console, result)
        _print_list(console, "Worth knowing", _counts(result))
        _print_list(console, "Unreadable", {n: e.cause for n, e in result.errors.items()})
        _print_list(console, "Not in this file", _worth_getting(result))
        _print_list(console, "Next", _next_steps(result))
    stream.write("".join(f"{line.rstrip()}\n" for line in page.getvalue().splitlines()).encode())


def _print_heading(console: Any, result: Inspection) -> None:
    from rich.text import Text

    facts = [" ".join(word for word in (result.machine, result.format, result.kind) if word)]
    if result.members:
        facts.append(counted(len(result.members), "member"))
    if result.code_bytes:
        facts.append(f"{format_bytes(result.code_bytes)} of code")
    heading = Text.assemble((printable(result.file), "bold"), f": {', '.join(facts)}")
    console.print(heading, soft_wrap=True)
    if result.build_id:
        console.print(f"build id {result.build_id}", style="dim", soft_wrap=True)
    if result.debug_binary:
        console.print(f"debug file {printable(result.debug_binary)}", style="dim", soft_wrap=True)
    # Start-up files from GCC are in nearly every program, so clang is the more telling name.
    for producer in [text for text in result.producers if "clang" in text] or result.producers[:1]:
        console.print(f"built by {printable(producer)}", style="dim", soft_wrap=True)


def _firmware_facts(result: Inspection) -> dict[str, str]:
    if (firmware := result.firmware) is None:
        return {}
    vectors = "none was found"
    if firmware.handlers:
        names = [display(name) + f" ({n})" * (n > 1) for name, n in firmware.handlers.items()]
        names[_MOST_HANDLERS:] = [f"{n} more" for n in [len(names) - _MOST_HANDLERS] if n > 0]
        count = sum(firmware.handlers.values())
        place = "" if firmware.vector_table is None else f" at {firmware.vector_table:#x}"
        vectors = f"{count} in use{place}: {', '.join(names)}"
    return {
        "flash": f"{counted(firmware.flash, 'byte')} ({format_bytes(firmware.flash)})",
        "RAM": f"{counted(firmware.ram, 'byte')} ({format_bytes(firmware.ram)}), "
        "and any stack or heap that has no section",
        "vectors": vectors,
    }


def _worth_getting(result: Inspection) -> dict[str, str]:
    """What firmware's users ask needs symbols, and none of clang's tables."""
    return {n: how for n, how in result.absent.items() if n == "functions" or not result.firmware}


def _next_steps(result: Inspection) -> dict[str, str]:
    if result.firmware is None:
        return {}
    file = shlex.quote(result.file)
    return {
        "how deep each stack gets": f"postlink stack {file}",
        "what fills flash and RAM": f"postlink dump contents {file}",
        "what keeps a symbol in": f"postlink why {file} SYMBOL",
    }


def _print_tables(console: Any, result: Inspection) -> None:
    from rich.table import Table

    console.print()
    if not result.tables:
        console.print("  No tables.")
        return
    grid = Table(box=None, header_style="bold", padding=(0, 0, 0, 2))
    for title in ("table", "rows", "size", "version", "code covered"):
        grid.add_column(title, justify="right" if title in ("rows", "size") else "left")
    for name, table in result.tables.items():
        if table.bytes is None:  # A further table from the section of the row above.
            grid.add_row(f"  {name}", f"{table.rows:,}")
        else:
            versions = ", ".join(map(str, table.versions))
            bar = _bar(result.coverage(name))
            grid.add_row(name, f"{table.rows:,}", format_bytes(table.bytes), versions, bar)
    console.print(grid)


def _bar(share: float | None) -> Any:
    from rich.text import Text

    if share is None:
        return ""
    filled = round(share * _BAR_WIDTH)
    rest = "░" * (_BAR_WIDTH - filled)
    return Text.assemble(("█" * filled, "green"), (rest, "dim"), f" {share:6.1%}")


def _counts(result: Inspection) -> dict[str, str]:
    """The figures that are not zero, since a zero here means that all is well."""
    lines = {}
    for name, table in result.tables.items():
        parts = [f"{key.replace('_', ' ')}: {n:,}" for key, n in table.counts.items() if n]
        if parts:
            lines[name] = "\n".join(parts)
    return lines


def _print_list(console: Any, title: str, lines: dict[str, str]) -> None:
    from rich.table import Table

    if not lines:
        return
    console.print(f"\n{title}", style="bold")
    grid = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in lines.items():
        grid.add_row(name, "\n".join(map(printable, text.split("\n"))))
    console.print(grid)
