"""The summary of codegen data; and the report on a merge, for people and as JSON."""

from collections import Counter, defaultdict
from typing import Any, BinaryIO

import numpy as np

from postlink.core.errors import warn
from postlink.core.formats.json import write_json
from postlink.core.formats.tables import write_aligned
from postlink.core.formats.text import write_lines
from postlink.core.names import display, printable, will_display
from postlink.core.table import Table
from postlink.jobs.cgdata.groups import Verdict
from postlink.jobs.cgdata.report import CodegenReport
from postlink.tables.cgdata.model import CodegenData

_MEANINGS = {
    Verdict.KEPT: "will be merged",
    Verdict.SINGLE: "no other function has its hash",
    Verdict.SHAPE_MISMATCH: "its functions differ in length or in where their constants are",
    Verdict.TOO_FEW_MEMBERS: "below --global-merging-min-merges",
    Verdict.TOO_SHORT: "below --global-merging-min-instrs",
    Verdict.TOO_MANY_PARAMETERS: "above --global-merging-max-params",
    Verdict.IDENTICAL: "no constant differs, so the linker folds it unaided",
    Verdict.UNPROFITABLE: "LLVM's model puts the cost above the benefit",
    Verdict.TOO_FEW_LIVE_BODIES: "fewer than two bodies are in the linked program",
    Verdict.EXCEPTION_TABLE: "lld does not fold functions that have one",
    Verdict.ALREADY_FOLDED: "the linker folds it with other functions, which merging would undo",
    Verdict.SAVES_TOO_LITTLE: "thunks and unwind data would eat the saving",
}
_MEMBERS_SHOWN = 4


def write_summary(data: CodegenData, with_version: bool, stream: BinaryIO) -> None:
    """What `llvm-cgdata --show` prints."""
    lines = [f"Version: {data.version}"] if with_version else []
    if data.tree is not None:
        lines += [
            "Outlined hash tree:",
            f"  Total Node Count: {len(data.tree)}",
            f"  Terminal Node Count: {np.count_nonzero(data.tree.terminals)}",
            f"  Depth: {data.tree.depth.max()}",
        ]
    if data.functions is not None:
        members = np.diff(data.functions.group_starts())
        lines += [
            "Stable function map:",
            f"  Unique hash Count: {len(members)}",
            f"  Total function Count: {members.sum()}",
            f"  Mergeable function Count: {members[members > 1].sum()}",
        ]
    if data.tree is None and data.functions is None:
        warn("the file holds neither a hash tree nor a function map")
    write_lines(lines, stream)


def write_report_json(report: CodegenReport, stream: BinaryIO) -> None:
    """Hashes are hex strings, because many readers of JSON round 64-bit numbers."""
    members = _members_by_hash(report.members)
    groups = []
    for row in report.groups:
        listed = [{"function": m.function, "module": m.module} for m in members[row.hash]]
        group = row._asdict() | {"hash": f"{row.hash:#018x}", "functions": listed}
        del group["function"]
        groups.append(group)
    document = {
        "objects": report.objects,
        "objects_without_data": report.objects_without_data,
        "combined_hash": f"{report.combined_hash:#018x}",
        "predicted_bytes_saved": report.predicted_bytes_saved,
        "groups": groups,
        "sequences": report.sequences,
    }
    write_json(document, stream)


def write_report_text(report: CodegenReport, stream: BinaryIO, top: int | None) -> None:
    """Each list is cut after `top` rows, unless that is None."""

    def write(*lines: str) -> None:
        write_lines(lines, stream)

    write(*_overview(report))
    if shared := int((report.groups["members"] > 1).sum()):
        write("", "Groups of two or more")
        groups = report.groups.take(report.groups["members"] > 1).take(slice(top))
        members = _members_by_hash(report.members)
        for group in groups:
            write(*_describe_group(group, members[group.hash], top and _MEMBERS_SHOWN))
        write(*_remainder(shared, top, "  "))
    if len(report.sequences):
        write("", "Most shared outlined sequences")
        write_aligned(report.sequences.take(slice(top)), stream)
        write(*_remainder(len(report.sequences), top, ""))
    if names := report.objects_without_data:
        write("", "Objects without data", *(f"  {printable(name)}" for name in names[:top]))
        write(*_remainder(len(names), top, "  "))


def _overview(report: CodegenReport) -> list[str]:
    lines = [
        f"Objects: {report.objects:,}",
        f"Outlined sequences: {len(report.sequences):,}",
        f"Functions: {len(report.members):,}",
        f"Groups: {len(report.groups):,}",
    ]
    counts = Counter(report.groups["verdict"])
    for verdict, meaning in _MEANINGS.items():
        if count := counts[verdict.name.lower()]:
            lines.append(f"{count:8,}  {verdict.name.lower():19}  {meaning}")
    if report.predicted_bytes_saved is not None:
        saved = report.predicted_bytes_saved
        lines.append(f"Predicted saving against the baseline, without outlining: {saved:,} bytes")
    return lines


def _describe_group(group: Any, members: list[Any], most: int | None) -> list[str]:
    facts = [f"members {group.members}", f"modules {group.modules}"]
    facts.append(f"instructions {group.inst_count}")
    if group.parameters is not None:
        facts.append(f"parameters {group.parameters}")
        if hasattr(group, "live_bodies"):
            facts.append(f"live bodies {group.live_bodies}")
            facts += [] if group.bytes_saved is None else [f"bytes saved {group.bytes_saved}"]
        else:
            facts += [f"benefit {group.benefit:.1f}", f"cost {group.cost:.1f}"]
    modules = defaultdict(list)  # An inline function is a member once for each of its modules.
    for member in members:
        modules[member.function].append(member.module)
    will_display(list(modules)[:most])
    lines = [f"  {group.verdict}: {', '.join(facts)}"]
    for function, (first, *others) in list(modules.items())[:most]:
        where = printable(first) + (f" and {len(others)} more" if others else "")
        lines.append(f"      {display(function)}  [{where}]")
    return lines + _remainder(len(modules), most, "      ")


def _members_by_hash(members: Table) -> dict[int, list[Any]]:
    by_hash = defaultdict(list)
    for member in members:
        by_hash[member.hash].append(member)
    return by_hash


def _remainder(count: int, shown: int | None, indent: str) -> list[str]:
    if shown is None or count <= shown:
        return []
    return [f"{indent}... {count - shown:,} more; --top 0 shows all"]
