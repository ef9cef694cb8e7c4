"""One profile for a program and its libraries."""

from collections.abc import Sequence

from postlink.core.errors import UsageError, warn
from postlink.core.names import display
from postlink.core.wording import option
from postlink.profiles.model import SampleProfile


def require_one_kind(kinds: dict[str, tuple[bool, bool]]) -> None:
    """`kinds` says of each binary whether it has probes, and flow-sensitive discriminators."""
    by_lines = f", or pass {option('--use-dwarf-correlation', 'ignore_probes=True')}"
    for column, (what, cure) in enumerate(
        [("pseudo probes", by_lines), ("flow-sensitive discriminators", "")]
    ):
        names = {kind[column]: name for name, kind in kinds.items()}
        if len(names) > 1:
            cause = f"it has {what} and {names[False]} has none, so they cannot share a profile"
            raise UsageError(f"{cause}; compile both alike{cure}", names[True])


def add_up(parts: Sequence[SampleProfile]) -> SampleProfile:
    """The first takes in the rest. A function that several binaries have gets the sum."""
    total = parts[0]
    for part in parts[1:]:
        total.inferred |= part.inferred
        if part.gcov_version != total.gcov_version:
            cure = f"build them with one GCC, or give {option('--gcov-version')}"
            raise UsageError(f"the binaries' compilers read different versions of profile; {cure}")
        for name, theirs in part.functions.items():
            ours = total.functions.setdefault(name, theirs)
            if ours.checksum != theirs.checksum:
                warn(f"the binaries differ in {display(name)}, so only its hotter version is kept")
                total.functions[name] = max(ours, theirs, key=lambda function: function.total)
            elif ours is not theirs:
                ours.add(theirs)
    return total
