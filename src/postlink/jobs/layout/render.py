"""The figures of a layout, for people and as JSON."""

from dataclasses import asdict
from typing import BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.wording import counted
from postlink.jobs.layout.plan import Layout


def write_as_json(layout: Layout, samples: int, stream: BinaryIO) -> None:
    document = {
        "samples": samples,
        "functions": layout.functions,
        "hot_blocks": layout.hot_blocks,
        "cold_blocks": layout.cold_blocks,
        "before": asdict(layout.before),
        "after": asdict(layout.after),
    }
    write_json(document, stream)


def write_for_people(layout: Layout, samples: int, stream: BinaryIO) -> None:
    stream.write(format_summary(layout, samples).encode())


def format_summary(layout: Layout, samples: int) -> str:
    ran = f"{counted(layout.functions, 'function')} ran"
    if layout.hot_blocks:
        blocks = f"{layout.hot_blocks:,} blocks ran and {layout.cold_blocks:,} did not"
        ran = f"in {layout.functions:,} functions, {blocks}"
    lines = [
        f"{samples:,} samples; {ran}",
        f"{'':16}{'before':>14}{'after':>14}{'change':>10}",
    ]
    labels = {
        "score": "Ext-TSP score",
        "taken_branches": "taken branches",
        "hot_bytes": "hot code, bytes",
        "hot_pages": "hot 4 KiB pages",
    }
    if not layout.hot_blocks:  # Without a block map, nothing is known of jumps.
        del labels["score"], labels["taken_branches"]
    for field, label in labels.items():
        before, after = getattr(layout.before, field), getattr(layout.after, field)
        change = f"{after / before - 1:+.1%}" if before else "-"
        lines.append(f"{label:16}{before:>14,.0f}{after:>14,.0f}{change:>10}")
    return "".join(f"{line}\n" for line in lines)
