"""Whether functions were compiled with a sample profile, by the flags in their debug information.

Nothing in the code says so. GCC records its flags unasked, and clang with -grecord-command-line.
"""

import re
from collections.abc import Sequence

from postlink.core.suffixes import origin, sample_profile_name
from postlink.dwarf.layout import Attribute
from postlink.dwarf.symbolizer import Symbolizer
from postlink.jobs.check.losses import Loss
from postlink.program.functions import Functions
from postlink.program.image import Image

_ANY_FLAG = re.compile(r" -[a-zA-Z]")
_PROFILE_FLAG = re.compile(r" -f(no-)?(?:profile-sample-use|auto-profile)(?=[= ]|$)")
_LEVEL = re.compile(r" -O(\w*)")
_GCC_AT_LINK = "GNU GIMPLE"
_GCC_FOR_LTO = re.compile(r"GNU (?!GIMPLE).* -flto\b")


def why_not_applied(images: Sequence[Image]) -> dict[str, Loss | None]:
    """By the names that a profile may have for them, all functions that have a symbol."""
    reasons: dict[str, Loss | None] = {}
    for image in images:
        functions = Functions(image.file)
        for symbol, reason in zip(functions.symbol_names, _judge(image, functions), strict=True):
            for name in (sample_profile_name(symbol), origin(symbol)):
                # Of namesakes, such as a stub and its function, one with the profile is enough.
                reasons[name] = reasons.get(name, reason) and reason
    return reasons


def _judge(image: Image, functions: Functions) -> list[Loss | None]:
    if not (symbolizer := Symbolizer.find(image.file)):
        return [Loss.NO_FLAGS] * len(functions.symbol_address)

    producers = [unit.text(Attribute.PRODUCER) or "" for unit in symbolizer.all_units()]
    reasons = list(map(_of_producer, producers))
    # GCC reads a profile as it compiles, so for what LTO made the link's flags do not count.
    early = (why for why, by in zip(reasons, producers, strict=True) if _GCC_FOR_LTO.match(by))
    of_lto = next(filter(None, list(early) or [Loss.NO_FLAGS]), None)
    for number, producer in enumerate(producers):
        if producer.startswith(_GCC_AT_LINK):
            reasons[number] = of_lto
    units = symbolizer.units_at(functions.symbol_address).tolist()
    return [reasons[unit] if unit >= 0 else Loss.NO_FLAGS for unit in units]


def _of_producer(producer: str) -> Loss | None:
    if not _ANY_FLAG.search(producer):
        return Loss.NO_FLAGS
    negations, levels = _PROFILE_FLAG.findall(producer), _LEVEL.findall(producer)
    is_given, optimizes = negations and not negations[-1], levels and levels[-1] != "0"
    return None if is_given and optimizes else Loss.NOT_GIVEN
