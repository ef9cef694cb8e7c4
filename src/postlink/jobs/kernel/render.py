"""The results of the kernel's jobs, for people and as JSON."""

from collections import Counter
from typing import BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.tables import write_aligned
from postlink.core.wording import counted
from postlink.jobs.kernel.verify import KernelVerification


def write_verification_json(result: KernelVerification, stream: BinaryIO) -> None:
    violations = [row._asdict() for row in result.violations]
    document = {"violations": violations, "checked": result.checked, "unchecked": result.unchecked}
    write_json(document, stream)


def write_verification(result: KernelVerification, stream: BinaryIO) -> None:
    """The violations, if any, and then a line that sums up."""
    counts = Counter(result.violations["table"])
    verdict = "no violations"
    if counts:
        write_aligned(result.violations, stream, keep_order=True)
        stream.write(b"\n")
        verdict = f"{counted(counts.total(), 'violation')} ({_by_table(counts)})"
    entries, tables = sum(result.checked.values()), len(result.checked)
    stream.write(f"{entries:,} entries in {counted(tables, 'table')}: {verdict}\n".encode())


def describe_entries(verb: str, counts: dict[str, int]) -> str:
    return f"entries {verb}: {_by_table(counts) or 'none'}"


def _by_table(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} in {name}" for name, count in counts.items() if count)
