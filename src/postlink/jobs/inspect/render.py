"""The result of `inspect`, for people and as JSON."""

import os
import shlex
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from click import style, unstyle

from postlink.core.errors import PostlinkError, warn
from postlink.core.formats.json import write_json
from postlink.core.names import display, printable
from postlink.core.wording import counted, format_bytes
from postlink.jobs.inspect.inspection import Inspection

_BAR_WIDTH = 10
_MOST_HANDLERS = 8
_NARROWEST_TEXT = 20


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
        "firmware": result.firmware,
        "tables": tables,
        "absent": result.absent,
        "warnings": result.warnings,
        "errors": {name: str(error) for name, error in result.errors.items()},
        **({"members": [_as_json(member) for member in result.members]} if result.members else {}),
    }


def write_for_people(results: Sequence[Inspection], stream: BinaryIO) -> None:
    text = "\n".join("".join(f"{line}\n" for line in _lines(result)) for result in results)
    is_coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    stream.write((text if is_coloured else unstyle(text)).encode())


def _lines(result: Inspection) -> Iterator[str]:
    yield from _heading(result)
    yield from _titled_list("Firmware", _firmware_facts(result))
    yield ""
    yield from _tables(result) if result.tables else ["  No tables."]
    yield from _titled_list("Worth knowing", _counts(result))
    yield from _titled_list("Unreadable", {name: e.cause for name, e in result.errors.items()})
    yield from _titled_list("Not in this file", _worth_getting(result))
    yield from _titled_list("Next", _next_steps(result))


def _heading(result: Inspection) -> Iterator[str]:
    facts = [" ".join(word for word in (result.machine, result.format, result.kind) if word)]
    if result.members:
        facts.append(counted(len(result.members), "member"))
    if result.code_bytes:
        facts.append(f"{format_bytes(result.code_bytes)} of code")
    yield f"{style(printable(result.file), bold=True)}: {', '.join(facts)}"
    if result.build_id:
        yield style(f"build id {result.build_id}", dim=True)
    if result.debug_binary:
        yield style(f"debug file {printable(result.debug_binary)}", dim=True)
    # Start-up files from GCC are in nearly every program, so clang is the more telling name.
    for producer in [text for text in result.producers if "clang" in text] or result.producers[:1]:
        yield style(f"built by {printable(producer)}", dim=True)


def _firmware_facts(result: Inspection) -> dict[str, str]:
    if (firmware := result.firmware) is None:
        return {}
    vectors = "none was found"
    if firmware.handlers:
        names = [display(name) + f" ({n})" * (n > 1) for name, n in firmware.handlers.items()]
        if len(names) > _MOST_HANDLERS:
            names[_MOST_HANDLERS:] = [f"{len(names) - _MOST_HANDLERS} more"]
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


def _tables(result: Inspection) -> Iterator[str]:
    rows = [("table", "rows", "size", "version", "code covered")]
    for name, table in result.tables.items():
        if table.bytes is None:  # A further table from the section of the row above.
            rows.append((f"  {name}", f"{table.rows:,}", "", "", ""))
        else:
            versions, bar = ", ".join(map(str, table.versions)), _bar(result.coverage(name))
            rows.append((name, f"{table.rows:,}", format_bytes(table.bytes), versions, bar))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  {0:{5}}  {1:>{6}}  {2:>{7}}  {3:{8}}  {4}".format(*row, *widths).rstrip()
        yield style(line, bold=True) if row is rows[0] else line


def _bar(share: float | None) -> str:
    if share is None:
        return ""
    filled = round(share * _BAR_WIDTH)
    rest = "░" * (_BAR_WIDTH - filled)
    return f"{style('█' * filled, fg='green')}{style(rest, dim=True)} {share:6.1%}"


def _counts(result: Inspection) -> dict[str, str]:
    """The figures that are not zero, since a zero here means that all is well."""
    lines = {}
    for name, table in result.tables.items():
        parts = [f"{key.replace('_', ' ')}: {n:,}" for key, n in table.counts.items() if n]
        if parts:
            lines[name] = "\n".join(parts)
    return lines


def _titled_list(title: str, texts: dict[str, str]) -> Iterator[str]:
    if not texts:
        return
    yield from ("", style(title, bold=True))
    indent = max(map(len, texts)) + 4
    width = max(shutil.get_terminal_size().columns - indent, _NARROWEST_TEXT)
    for name, text in texts.items():
        margin = f"  {name}"
        for paragraph in text.split("\n"):
            for line in textwrap.wrap(printable(paragraph), width, break_on_hyphens=False):
                yield margin.ljust(indent) + line
                margin = ""
