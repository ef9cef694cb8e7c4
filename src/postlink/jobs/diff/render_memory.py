"""The part of `diff`'s result that is about bytes in memory, for people and as JSON."""

from typing import Any

from postlink.core.formats.text import align_right, top_and_rest
from postlink.core.names import display, printable
from postlink.core.table import Table
from postlink.core.wording import counted
from postlink.jobs.diff.budgets import Check
from postlink.jobs.diff.cells import cells, change, old_and_new, total_lines, with_sign
from postlink.jobs.diff.memory import MemoryDiff
from postlink.jobs.diff.sizes import AMOUNTS


def as_json(memory: MemoryDiff) -> dict[str, Any]:
    return {
        "totals": {name: change(*total) for name, total in memory.totals.items()},
        "sections": _json_rows(memory.sections),
        "by": memory.by,
        "changes": _json_rows(memory.changes),
        "limits": [check._asdict() | {"exceeded": check.is_exceeded} for check in memory.limits],
    }


def _json_rows(table: Table) -> list[dict[str, Any]]:
    return [
        {"name": row.name, "kind": row.kind, "status": row.status, "old_name": row.old_name}
        | {amount: change(*old_and_new(row, amount)) for amount in AMOUNTS}
        for row in table
    ]


def paragraphs(memory: MemoryDiff, top: int | None) -> list[list[str]]:
    """Flash and RAM are shown only for firmware."""
    amounts = ("flash", "ram") if memory.is_firmware else ()
    totals = {n: t for n, t in memory.totals.items() if n not in ("flash", "ram") or amounts}
    parts = [total_lines("bytes", totals)]
    tables = {"section": memory.sections, memory.by: memory.changes}
    parts += [_change_lines(t, by, amounts, top) for by, t in tables.items() if len(t)]
    return parts


def _change_lines(table: Table, by: str, amounts: tuple[str, ...], top: int | None) -> list[str]:
    shown, rest = top_and_rest(table, top)
    show = display if by == "symbol" else printable
    rows = [["", "size", *amounts, "status", by]]
    for row in shown:
        name = show(row.name) + (f" (was {show(row.old_name)})" if row.old_name else "")
        more = (with_sign(getattr(row, f"{amount}_difference")) for amount in amounts)
        rows.append([*cells(*old_and_new(row, "size")), *more, row.status, name])
    if len(rest):
        sums = (with_sign(int(rest[f"{amount}_difference"].sum())) for amount in ("size", *amounts))
        rows.append(["", *sums, "", f"({len(rest):,} more)"])
    return align_right(rows)


def describe(check: Check) -> str:
    name, excess = printable(check.name), check.value - check.limit
    verb = "takes" if check.of == "size" else "shrank by" if check.value < 0 else "grew by"
    verdict = f"{excess:,} over" if check.is_exceeded else "within"
    return (
        f"{name} {verb} {counted(abs(check.value), 'byte')}, {verdict} the limit of {check.limit:,}"
    )
