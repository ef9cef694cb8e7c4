"""The result of `optimize`, for people and as JSON."""

from dataclasses import asdict
from typing import BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.text import write_lines
from postlink.core.names import printable
from postlink.jobs.optimize.loop import Optimization
from postlink.jobs.optimize.timing import CONFIDENCE, Timing

_VERDICTS = {
    "faster": "faster",
    "slower": "slower",
    "indistinguishable": "cannot be told from the plain build; more --rounds may tell",
}


def write_as_json(result: Optimization, stream: BinaryIO) -> None:
    document = {"passed": result.passed, **asdict(result)}
    if result.timing:
        document["timing"]["verdict"] = result.timing.verdict
    write_json(document, stream)


def write_for_people(result: Optimization, stream: BinaryIO) -> None:
    write_lines((f"{label:9} {printable(text)}" for label, text in summary_rows(result)), stream)


def summary_rows(result: Optimization) -> list[tuple[str, str]]:
    rows = [
        ("compiler", result.compiler),
        ("recipe", f"{result.recipe}: {result.description}"),
        ("why", result.reason),
    ]
    for name, figure in result.candidates.items():
        shown = f"{figure:,} bytes" if result.goal == "size" else f"{figure:.3f} of the plain time"
        rows.append(("tried", f"{name}: {shown}"))
    rows += [(what, f"{match:.1%} applied") for what, match in result.matches.items()]
    tests = {None: "none were run", True: "passed", False: "failed"}
    rows.append(("tests", tests[result.tests_passed]))
    if result.timing:
        rows += _timing_rows(result.timing)
    for path, sizes in result.sizes.items():
        old, new = sizes["plain"], sizes["optimized"]
        rows.append(("size", f"{path}: {old:,} to {new:,} loaded bytes ({new / old - 1:+.1%})"))
    if result.files:
        rows.append(("flags", ", ".join(result.files)))
    if result.failure:
        rows.append(("result", f"the plain build is in place, since {result.failure}"))
    else:
        rows.append(("result", f"the {'optimized' if result.files else 'plain'} build is in place"))
    return rows


def _timing_rows(timing: Timing) -> list[tuple[str, str]]:
    interval = f"{CONFIDENCE:.0%} interval {timing.low:.3f} to {timing.high:.3f}"
    seconds = f"{timing.plain_seconds:.3f} s to {timing.optimized_seconds:.3f} s"
    return [
        ("time", f"{timing.ratio:.3f} of the plain build's ({interval}, {timing.rounds} rounds)"),
        ("", f"{seconds}: {_VERDICTS[timing.verdict]}"),
    ]
