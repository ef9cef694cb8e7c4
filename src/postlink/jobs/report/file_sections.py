"""What the file says by itself: its functions, what fills it, a kernel's sites, and its tables."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from postlink.core.arrays import find_rows
from postlink.core.names import NO_SYMBOL
from postlink.core.table import Table
from postlink.core.wording import format_bytes
from postlink.jobs.inspect.inspection import Inspection
from postlink.jobs.report.catalog import NameCatalog, place_texts
from postlink.jobs.report.document import PageSection, column, heading, listing, text, values_of
from postlink.program.image import Image
from postlink.tables.kernel import readers as kernel

#: For each measure of a function, the table and the column that have it.
_MEASURES = {
    "blocks": ("block_functions", "blocks"),
    "frame": ("stack_sizes", "size"),
    "calls": ("call_graph", "calls"),
}


def function_section(catalog: NameCatalog, found: Inspection) -> PageSection | None:
    if not catalog.function_count:
        return None
    sizes = [size for image in catalog.images for size in image.file.functions.size.tolist()]
    places = [p for i in catalog.images for p in place_texts(i, i.file.functions.address)]
    columns = [
        column("function", "name", range(catalog.function_count)),
        column("member", "choice", catalog.members),
        column("address", "place", places),
        column("size", "count", sizes),
    ]
    for title, (table, name) in _MEASURES.items():
        if table in found.tables:
            values = [value for image in catalog.images for value in _joined(image, table, name)]
            columns.append(column(title, "number" if title == "frame" else "count", values))
    functions = listing("functions", "Figures", columns) | {"sortedBy": "size"}
    cards = [(f"{catalog.function_count:,}", "functions")]
    return PageSection("functions", "Functions", [functions], cards)


def _joined(image: Image, name: str, measure: str) -> list[int | None]:
    starts = image.file.functions.address
    if (table := image.find_table(name)) is None:
        return [None] * len(starts)
    joined = table.column(measure).pick(find_rows(table["address"], starts))
    return values_of(Table({measure: joined}), measure)


def size_section(catalog: NameCatalog, found: Inspection) -> PageSection | None:
    rows: list[tuple[int | None, str | None, str, Any]] = []
    for image, table in _iter_tables(catalog, "contents"):
        functions = catalog.holding(image, table["address"])
        places = place_texts(image, table["address"])
        for row, function, place in zip(table, functions, places, strict=True):
            if row.kind != "function" or function is None:
                (function,) = catalog.named([row.name or f"(rest of {row.section})"])
            rows.append((function, image.file.member, place, row))
    if not rows:
        return None
    is_object = catalog.images[0].file.is_relocatable  # Then an address names its section.
    amounts = ("flash", "ram") if found.firmware else ("size",)
    columns = [
        column("name", "name", (row[0] for row in rows)),
        column("member", "choice", (row[1] for row in rows)),
        column("kind", "choice", (row[3].kind for row in rows)),
        column("section", "place", (None if is_object else row[3].section for row in rows)),
        column("address", "place", (row[2] for row in rows)),
        *(column(name, "count", (getattr(row[3], name) for row in rows)) for name in amounts),
    ]
    title = "What fills the flash" if found.firmware else "What fills the memory"
    advice = "Every byte is in one row. `postlink why` says what keeps a symbol in the image."
    parts = [text(advice, "hint"), listing("contents", title, columns) | {"sortedBy": amounts[0]}]
    if firmware := found.firmware:
        cards = [(format_bytes(firmware.flash), "of flash"), (format_bytes(firmware.ram), "of RAM")]
    else:
        cards = [(format_bytes(found.code_bytes), "of code")]
    return PageSection("size", title, parts, cards)


def kernel_section(catalog: NameCatalog, found: Inspection) -> PageSection | None:
    by_function: Counter[tuple[str, int | None]] = Counter()
    by_key: Counter[tuple[str, str | None, str]] = Counter()
    for name in (name for reader in kernel.READERS for name in reader.tables):
        for image, table in _iter_tables(catalog, name) if name in found.tables else ():
            site = next((each for each in ("site", "address") if each in table), None)
            functions = catalog.holding(image, table[site]) if site else [None] * len(table)
            by_function.update((name, function) for function in functions)
            if "key_address" in table:
                places = place_texts(image, table["key_address"])
                keys = zip(table["key"].tolist(), places, strict=True)
                by_key.update((name, key, place) for key, place in keys)
    if not by_function:
        return None
    (nameless,) = catalog.named([NO_SYMBOL])
    columns = [
        column("function", "name", (nameless if f is None else f for _, f in by_function)),
        column("table", "choice", (name for name, _ in by_function)),
        column("sites", "count", by_function.values()),
    ]
    parts = [listing("sites", "Kernel sites", columns) | {"sortedBy": "sites"}]
    if by_key:
        columns = [
            column("key", "name", catalog.named(key or NO_SYMBOL for _, key, _ in by_key)),
            column("address", "place", (place for _, _, place in by_key)),
            column("table", "choice", (name for name, _, _ in by_key)),
            column("sites", "count", by_key.values()),
        ]
        parts += [heading("By key"), listing("keys", "Keys", columns) | {"sortedBy": "sites"}]
    return PageSection("kernel", "Kernel sites", parts)


def _iter_tables(catalog: NameCatalog, name: str) -> Iterator[tuple[Image, Table]]:
    for image in catalog.images:
        if (table := image.find_table(name)) is not None:
            yield image, table


def table_section(found: Inspection) -> PageSection:
    covered = map(found.coverage, found.tables)
    columns = [
        column("table", "text", found.tables),
        column("rows", "number", (table.rows for table in found.tables.values())),
        column("bytes", "number", (table.bytes for table in found.tables.values())),
        column("code covered", "percent", (share and 100 * share for share in covered)),
    ]
    parts = [listing("tables", "Tables", columns, ordered=True)] if found.tables else []
    parts += [text(f"No `{name}` table: {cure}.", "hint") for name, cure in found.absent.items()]
    return PageSection("tables", "Tables", parts)
