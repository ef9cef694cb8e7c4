"""The shapes of the items that a block map has millions of.

Each shape is printed once with blanks, and the compiled loop then only fills them in. A repeated
part is printed twice, which shows the text that goes between repeats.
"""

from typing import Any

from postlink.tables.block_map_layout import Feature, Metadata

BLANK = b"\0"

_FLAGS = {
    b"HasReturn": Metadata.HAS_RETURN,
    b"HasTailCall": Metadata.HAS_TAIL_CALL,
    b"IsEHPad": Metadata.IS_LANDING_PAD,
    b"CanFallThrough": Metadata.CAN_FALL_THROUGH,
    b"HasIndirectBranch": Metadata.HAS_INDIRECT_BRANCH,
}


def block(printer: Any, metadata: int, has_calls: bool, has_hash: bool) -> None:
    printer.begin_object(b"")
    printer.verbatim(b"ID", BLANK)
    printer.verbatim(b"Offset", BLANK)
    if has_calls:
        printer.strings(b"Callsite End Offsets", [BLANK, BLANK])
    if has_hash:
        printer.verbatim(b"Hash", BLANK)
    printer.verbatim(b"Size", BLANK)
    for key, bit in _FLAGS.items():
        printer.flag(key, bool(metadata & bit))
    printer.end()


def profile(printer: Any, features: int, has_edges: bool, ratios: bool) -> None:
    print_ratio = printer.plain_text if ratios else printer.verbatim
    printer.begin_object(b"")
    if features & Feature.FREQUENCY:
        print_ratio(b"Frequency", BLANK)
        if features & Feature.POST_LINK:
            printer.verbatim(b"PostLink Frequency", BLANK)
    if features & Feature.PROBABILITY:
        printer.begin_list(b"Successors")
        for _ in range(2 if has_edges else 0):
            printer.begin_object(b"")
            printer.verbatim(b"ID", BLANK)
            print_ratio(b"Probability", BLANK)
            if features & Feature.POST_LINK:
                printer.verbatim(b"PostLink Probability", BLANK)
            printer.end()
        printer.end()
    printer.end()
