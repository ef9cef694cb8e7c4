"""Virtual call sites and their types, for people."""

from itertools import groupby
from typing import Any, BinaryIO

from postlink.core.formats.text import write_lines
from postlink.core.names import display, printable, will_display
from postlink.core.table import Table
from postlink.core.wording import counted


def write(table: Table, top: int | None, stream: BinaryIO) -> None:
    """Shows the `top` busiest sites, or all of them, and sums up the rest."""
    sites = [list(rows) for _, rows in groupby(table, key=lambda row: row.site)]
    shown, hidden = sites[:top], sites[top:] if top else []
    will_display(name for rows in shown for r in rows for name in (r.function, r.inlined, r.type))
    total = _samples_of(sites)
    width = len(f"{sites[0][0].site_samples:,}")
    lines = []
    for rows in shown:
        site = rows[0]
        verdict = ", monomorphic" if site.monomorphic else ""
        lines.append(f"{_place(site)}: {counted(site.site_samples, 'sample')}{verdict}")
        if site.function:
            inlined = f"{display(site.inlined)}, inlined into " if site.inlined else ""
            lines.append(f"  in {inlined}{display(site.function)}")
        lines += (f"  {row.share:6.1%}  {row.samples:{width},}  {_type(row)}" for row in rows)
        lines.append("")
    if hidden:
        samples = counted(_samples_of(hidden), "sample")
        lines.append(f"... {len(hidden):,} more, with {samples}; --top 0 shows all")
    monomorphic = [rows for rows in sites if rows[0].monomorphic]
    share = _samples_of(monomorphic) / total
    lines.append(
        f"{counted(len(sites), 'site')}, {counted(total, 'sample')}; "
        f"{len(monomorphic):,} monomorphic, with {share:.1%} of the samples"
    )
    write_lines(lines, stream)


def _place(site: Any) -> str:
    if site.file is None:
        return f"{site.site:#x}"
    return f"{printable(site.file)}:{site.line}:{site.column} ({site.site:#x})"


def _type(row: Any) -> str:
    name = display(row.type) if row.type else "(no vtable symbol)"
    return printable(f"{name}  [{row.library.rpartition('/')[2]}]" if row.library else name)


def _samples_of(sites: list[list[Any]]) -> int:
    return sum(rows[0].site_samples for rows in sites)
