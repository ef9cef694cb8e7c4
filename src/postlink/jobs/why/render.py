"""The result of `why`, for people and as JSON."""

from typing import Any, BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.text import align_right, top_and_rest, write_paragraphs
from postlink.core.names import NO_SYMBOL, display, printable
from postlink.core.table import Table
from postlink.core.wording import counted
from postlink.jobs.why.explain import Reason

_AMOUNTS = ("size", "flash", "ram")
_NO_ROOT = (
    "Nothing was found that refers to {}. The linker script may KEEP it, -u may name it, it may\n"
    "share a section with something in use, or the link had no --gc-sections."
)


def write_as_json(reason: Reason, stream: BinaryIO) -> None:
    tables = ("symbols", "chain", "referrers", "freed", "held")
    document = {
        "root": reason.root,
        "has_relocations": reason.has_relocations,
        "freed_totals": {amount: int(reason.freed[amount].sum()) for amount in _AMOUNTS},
        **{name: getattr(reason, name) for name in tables},
    }
    write_json(document, stream)


def write_for_people(reason: Reason, top: int | None, stream: BinaryIO) -> None:
    parts = [_chain_lines(reason)]
    if len(reason.symbols) > 1:
        parts.insert(0, [f"{len(reason.symbols):,} symbols match. This is the nearest."])
    if len(reason.referrers) > 1:
        title = f"To drop it, remove {len(reason.referrers):,} references:"
        parts.append([title, *_referrer_lines(reason.referrers, top)])
    parts.append(_freed_lines(reason, top))
    if held := int(reason.held["size"].sum()):
        note = f"{counted(held, 'more byte')} would go, but for symbols that nothing refers to."
        advice = "If those only share a section with others, --map will tell."
        parts.append([note] if reason.has_link_map else [note, advice])
    if not reason.has_relocations:
        parts.append(["Addresses were told by their values. Link with --emit-relocs to be sure."])
    write_paragraphs(parts, stream)


def _label(row: Any) -> str:
    if row.name is None:
        return f"{NO_SYMBOL} {printable(row.section)} at {row.address:#x}"
    return display(row.name) + (" (imported)" if row.kind == "import" else "")


def _chain_lines(reason: Reason) -> list[str]:
    first, *rest = reason.chain
    width = max((len(row.how) for row in rest), default=0)
    lines = [f"{_label(first)}: {reason.root or 'kept for no reason that the file shows'}"]
    lines += [f"  {row.how:>{width}}  {_label(row)}" for row in rest]
    return lines if reason.root else [*lines, "", _NO_ROOT.format(_label(first))]


def _referrer_lines(referrers: Table, top: int | None) -> list[str]:
    lines = [f"  {_label(row)} {row.how} it" for row in referrers.take(slice(top))]
    hidden = len(referrers) - len(lines)
    return lines + [f"  ({hidden:,} more)"] * (hidden > 0)


def _freed_lines(reason: Reason, top: int | None) -> list[str]:
    amounts = ("flash", "ram") if reason.is_firmware else ("size",)
    has_name = reason.freed.column("name").has_value()
    named, unnamed = reason.freed.take(has_name), reason.freed.take(~has_name)
    shown, rest = top_and_rest(named, top)

    def sums(table: Table, label: str) -> list[str]:
        return [*(f"{int(table[amount].sum()):,}" for amount in amounts), label]

    rows = [[*amounts, "what would go"]]
    rows += [[*(f"{getattr(row, amount):,}" for amount in amounts), _label(row)] for row in shown]
    rows += [sums(rest, f"({len(rest):,} more)")] * (len(rest) > 0)
    rows += [sums(unnamed, "(no symbol, such as strings)")] * (len(unnamed) > 0)
    return align_right([*rows, sums(reason.freed, f"in all, with {counted(len(named), 'symbol')}")])
