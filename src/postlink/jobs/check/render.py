"""A check, for people and as JSON."""

import math
import textwrap
from typing import Any, BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.text import write_paragraphs
from postlink.core.names import display, will_display
from postlink.core.wording import counted
from postlink.jobs.check.gate import ProfileCheck
from postlink.jobs.check.losses import CURES, Loss, Match, passes

_VERDICTS = {"profile": "fit this build", "layout": "lie as asked"}
_APPLIED = "fit this build, and were compiled with a profile"
_ONLY_FITS = "         That does not show that the compiler was given it; --applied does."


def _parts(check: ProfileCheck) -> dict[str, Match]:
    return {name: part for name in _VERDICTS if (part := getattr(check, name))}


def write_as_json(
    check: ProfileCheck, least_percent: float, _: int | None, stream: BinaryIO
) -> None:
    document: dict[str, Any] = {
        name: {
            "match": part.match,
            "weight": part.weight,
            "unit": part.unit,
            "reasons": [
                {"reason": reason, "share": share, "cure": CURES[Loss(reason)]}
                for reason, share in part.reasons.items()
            ],
            "functions": part.functions,
        }
        for name, part in _parts(check).items()
    }
    write_json({**document, "passed": passes(check.match, least_percent)}, stream)


def write_for_people(
    check: ProfileCheck, least_percent: float, top: int | None, stream: BinaryIO
) -> None:
    parts = _parts(check).items()
    write_paragraphs(
        (_describe(*each, check.applied, least_percent, top) for each in parts), stream
    )


def _describe(
    name: str, part: Match, applied: bool, least_percent: float, top: int | None
) -> list[str]:
    verdict = _APPLIED if applied and name == "profile" else _VERDICTS[name]
    percent = math.floor(round(part.match * 1000, 6)) / 10  # So that 79.99 does not read as 80.
    short = "" if passes(part.match, least_percent) else f", which is under {least_percent:g}%"
    lines = [f"{name}: {percent:.1f}% of {part.weight:,} {part.unit} {verdict}{short}"]
    if name == "profile" and not applied:
        lines.append(_ONLY_FITS)
    for reason, share in part.reasons.items():
        text = f"{share:8.1%}  {reason}: {CURES[Loss(reason)]}"
        lines += textwrap.wrap(text, 100, subsequent_indent=" " * 10, break_on_hyphens=False)
    if rows := list(part.functions):
        will_display(row.function for row in rows[:top])
        width = max(map(len, part.reasons))
        lines += ["", f"{'lost':>8}  {'reason':{width}}  function"]
        lines += (f"{r.share:8.1%}  {r.reason:{width}}  {display(r.function)}" for r in rows[:top])
        if rest := rows[len(rows[:top]) :]:
            lines.append(f"{sum(r.share for r in rest):8.1%}  in {counted(len(rest), 'more row')}")
    return lines
