"""How every list of `diff` shows an old and a new number."""

from typing import Any

from postlink.core.formats.text import align_right
from postlink.jobs.diff.memory import Total


def old_and_new(row: Any, measure: str) -> tuple[int | None, int | None]:
    return getattr(row, f"old_{measure}"), getattr(row, f"new_{measure}")


def change(old: int | None, new: int | None) -> dict[str, int | None]:
    return {"old": old, "new": new, "difference": (new or 0) - (old or 0)}


def total_lines(title: str, totals: dict[str, Total]) -> list[str]:
    rows = [["old", "new", "difference", "", title]]
    for name, total in totals.items():
        share = f"{total.difference / total.old:+.1%}" if total.old and total.difference else ""
        rows.append([f"{total.old:,}", f"{total.new:,}", with_sign(total.difference), share, name])
    return align_right(rows)


def cells(old: int | None, new: int | None) -> tuple[str, str]:
    if old == new:
        return "", "0"
    before, after = ("-" if value is None else f"{value:,}" for value in (old, new))
    return f"{before} > {after}", with_sign((new or 0) - (old or 0))


def with_sign(value: int) -> str:
    return f"{value:+,}" if value else "0"
