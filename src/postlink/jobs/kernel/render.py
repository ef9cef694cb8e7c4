"""The results of the kernel's jobs, for people and as JSON."""

from collections import Counter
from collections.abc import Iterable
from typing import BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.tables import write_aligned
from postlink.core.names import encode
from postlink.core.wording import counted
from postlink.dwarf.files import find_dwarf
from postlink.jobs.kernel.verify import KernelVerification
from postlink.program.binary import Binary, image_of


def write_verification_json(result: KernelVerification, stream: BinaryIO) -> None:
    write_json(result, stream)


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


def why_no_copies(binary: Binary) -> str | None:
    if find_dwarf(image_of(binary).file):
        return None
    return f"{binary.path} has no debug information, so inlined copies are not listed"


def write_log(lines: Iterable[str], stream: BinaryIO) -> None:
    for line in lines:
        stream.write(encode(line) + b"\n")
        stream.flush()


def describe_entries(verb: str, counts: dict[str, int]) -> str:
    return f"entries {verb}: {_by_table(counts) or 'none'}"


def _by_table(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} in {name}" for name, count in counts.items() if count)
