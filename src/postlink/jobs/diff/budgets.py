"""How large a build may be, and by how much it may grow."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from postlink.core.errors import UsageError
from postlink.core.wording import did_you_mean

#: By the name of a total or a section: bytes, or a text such as "64K" or "2%".
Limits: TypeAlias = Mapping[str, int | str]

_AMOUNT = re.compile(r"\+?(0x[0-9a-f]{1,16}|\d{1,20}(?:\.\d{1,9})?) ?(%|[km]?)(?:i?b)?", re.I)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


class Check(NamedTuple):
    name: str
    #: "growth" or "size".
    of: str
    value: int
    limit: int

    @property
    def is_exceeded(self) -> bool:
        return self.value > self.limit


def check_limits(
    sizes: Mapping[str, tuple[int, int]], max_growth: Limits, max_size: Limits
) -> list[Check]:
    """`sizes` has the old and the new bytes of all that may be limited."""
    checks = []
    for of, limits in (("growth", max_growth), ("size", max_size)):
        for name, amount in limits.items():
            if name not in sizes:
                known = ", ".join(known for known in sizes if not known.startswith("."))
                hint = did_you_mean(name, sizes) or f"; limit a section or one of {known}"
                raise UsageError(f"no total or section is called {name!r}{hint}")
            old, new = sizes[name]
            value = new - old if of == "growth" else new
            checks.append(Check(name, of, value, _in_bytes(amount, old)))
    return checks


def _in_bytes(amount: int | str, old: int) -> int:
    match = _AMOUNT.fullmatch(str(amount).strip())
    if match is None:
        raise UsageError(f"a limit is bytes or a share, as in 512, 64K or 2%, not {amount!r}")
    digits, unit = (part.lower() for part in match.groups())
    number = int(digits, 16) if digits.startswith("0x") else Fraction(digits)
    return int(number * (Fraction(old, 100) if unit == "%" else _UNITS[unit]))
