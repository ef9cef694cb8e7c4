"""Whether functions were compiled with a sample profile, by the flags in their debug information.

Nothing in the code says so. GCC records its flags unasked, and clang with -grecord-command-line.
"""

import re
from collections.abc import Sequence
from functools import cache

from postlink.core.suffixes import origin, sample_profile_name
from postlink.dwarf.layout import Attribute
from postlink.dwarf.symbolizer import Symbolizer
from postlink.jobs.check.losses import Reason
from postlink.program.functions import Functions
from postlink.program.image import Image

_ANY_FLAG = re.compile(r" -[a-zA-Z]")
_PROFILE_FLAG = re.compile(r" -f(no-)?(?:profile-sample-use|auto-profile)(?=[= ]|$)")


def why_not_applied(images: Sequence[Image]) -> dict[str, Reason]:
    """By the names that a profile may have for them, the functions that were not."""
    reasons: dict[str, Reason | None] = {}
    for image in images:
        functions = Functions(image.file)
        for symbol, reason in zip(functions.symbol_names, _judge(image, functions), strict=True):
            for name in (sample_profile_name(symbol), origin(symbol)):
                # Of namesakes, such as a stub and its function, one with the profile is enough.
                reasons[name] = reasons.get(name, reason) and reason
    return {name: reason for name, reason in reasons.items() if reason}


def _judge(image: Image, functions: Functions) -> list[Reason | None]:
    if not (symbolizer := Symbolizer.find(image.file)):
        return [Reason.NO_FLAGS] * len(functions.symbol_address)

    @cache
    def of_unit(unit: int) -> Reason | None:
        producer = (unit >= 0 and symbolizer.full_unit(unit).text(Attribute.PRODUCER)) or ""
        if not _ANY_FLAG.search(producer):
            return Reason.NO_FLAGS
        negations = _PROFILE_FLAG.findall(producer)
        return None if negations and not negations[-1] else Reason.NOT_GIVEN

    return list(map(of_unit, symbolizer.units_at(functions.symbol_address).tolist()))
