"""The result of a look-up, for people."""

from dataclasses import replace
from functools import cache

from postlink.core.errors import warn
from postlink.core.names import mention
from postlink.core.table import Table
from postlink.dwarf.columns import ChainTexts, InlinedCall
from postlink.objfile.symbols import how_to_unstrip
from postlink.program.binary import Binary, image_of


def for_people(table: Table) -> Table:
    """In `inlined_at`, names are demangled and directories left out."""
    column = table.column("inlined_at")
    assert isinstance(column.names, ChainTexts)
    shortened = cache(_shortened)
    texts = ChainTexts(map(shortened, chain) for chain in column.names.chains)
    return table.with_columns({"inlined_at": replace(column, names=texts)})


def _shortened(call: InlinedCall) -> InlinedCall:
    return InlinedCall(call.file.rpartition("/")[2], call.line, call.column, mention(call.caller))


def warn_of_missing_answers(binary: Binary, table: Table) -> None:
    if image_of(binary).file.is_stripped and not table.column("symbol").has_value().all():
        cause = "the file is stripped, so only exported symbols have names"
        warn(f"{binary.path}: {cause}; {how_to_unstrip()}")
    if outside := int((~table.column("section").has_value()).sum()):
        warn(
            f"{binary.path}: {outside:,} of {len(table):,} addresses are in no section; "
            "from a run-time address, first subtract where the file was loaded, or for a kernel "
            "give --kaslr-offset"
        )
