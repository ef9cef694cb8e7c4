"""The result of `diff_profiles`, for people and as JSON."""

from typing import BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.text import align_right, top_and_rest, write_lines
from postlink.core.names import display, printable, will_display
from postlink.jobs.diff.profiles import ProfileDiff


def write_as_json(
    result: ProfileDiff, old: str, new: str, top: int | None, stream: BinaryIO
) -> None:
    """All functions are listed, whatever `top` is."""
    document = {
        "old": old,
        "new": new,
        "overlap": result.overlap,
        "function_overlap": result.function_overlap,
        "old_total": result.old_total,
        "new_total": result.new_total,
        "functions": result.functions,
    }
    write_json(document, stream)


def write_for_people(
    result: ProfileDiff, old: str, new: str, top: int | None, stream: BinaryIO
) -> None:
    by_location = "" if result.overlap is None else f"{result.overlap:.1%} by location, "
    lines = [
        f"Overlap: {by_location}{result.function_overlap:.1%} by function",
        f"Counts: {result.old_total:,} in {printable(old)}, "
        f"{result.new_total:,} in {printable(new)}",
    ]
    shown, rest = top_and_rest(result.functions, top)
    will_display(shown["name"])
    rows = [["moved", "old share", "new share", "status", "function"]]
    for row in shown:
        shares = (f"{share:.1%}" for share in (row.moved, row.old_share, row.new_share))
        rows.append([*shares, row.status, display(row.name)])
    if len(rest):
        shares = (f"{rest[name].sum():.1%}" for name in ("moved", "old_share", "new_share"))
        rows.append([*shares, "", f"({len(rest):,} more)"])
    if len(result.functions):
        lines += ["", *align_right(rows)]
    write_lines(lines, stream)
