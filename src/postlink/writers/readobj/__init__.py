"""The output of llvm-readobj, for the tables that postlink reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from postlink.core.errors import UnsupportedError, warn
from postlink.core.output_buffer import OutputBuffer
from postlink.image import Image, absent
from postlink.objfile.elf import ElfFile
from postlink.tables import block_map, call_graph, stack_sizes
from postlink.tables.reader import Reader
from postlink.writers.readobj._block_map import BlockMapPrinter
from postlink.writers.readobj._printer import Printer
from postlink.writers.readobj.call_records import print_call_graph
from postlink.writers.readobj.naming import FunctionNames, file_summary, name_encoder


@dataclass(frozen=True, kw_only=True)
class Request:
    block_map: bool = False
    call_graph: bool = False
    stack_sizes: bool = False
    ratios: bool = False
    demangle: bool = False
    json: bool = False
    indent_json: bool = False


def write(images: Sequence[Image], request: Request, stream: BinaryIO) -> None:
    """Every table is decoded before anything is written, so bad input leaves no partial output."""
    encode = name_encoder(request.json, stream.isatty())
    parts = [_prepare(image, request, encode) for image in images]
    out = OutputBuffer(stream.write)
    printer = Printer(out, request.json, request.indent_json)
    printer.begin_document()
    for print_file in parts:
        print_file(printer)
    printer.end_document()
    out.flush()


def _prepare(
    image: Image, request: Request, encode: Callable[[str], bytes]
) -> Callable[[Printer], None]:
    file = image.file
    if not isinstance(file, ElfFile):
        raise UnsupportedError(f"readobj reads ELF files, and this is {file.format}", file.name)
    summary = {key.encode(): encode(value) for key, value in file_summary(file).items()}
    calls = _read(image, call_graph.READER, request.call_graph)
    blocks = _read(image, block_map.READER, request.block_map)
    frames = _read(image, stack_sizes.READER, request.stack_sizes)
    names = FunctionNames(file, encode, request.demangle)

    def print_file(printer: Printer) -> None:
        printer.begin_file(summary)
        if calls:
            print_call_graph(printer, file, calls, names)
        if blocks:
            _print_block_map(printer, file, blocks, names, request.ratios)
        if request.stack_sizes:
            _print_stack_sizes(printer, frames, names)
        printer.end_file()

    return print_file


def _read(image: Image, reader: Reader[Any], wanted: bool) -> Any:
    reading = image.reading(reader) if wanted else None
    if wanted and reading is None and image.file.code_size:
        warn(str(absent(next(iter(reader.tables)), image.file)))
    return reading


def _print_block_map(
    printer: Printer,
    file: ElfFile,
    reading: block_map.BlockMapReading,
    names: FunctionNames,
    ratios: bool,
) -> None:
    bases = reading.stored_bases
    records = BlockMapPrinter(
        printer,
        reading.blocks.fields,
        file.section_offsets(bases)[1] if file.is_relocatable else bases,
        names.first_at(reading.blocks.function_address),
        ratios,
    )
    for count in reading.records_per_section:
        printer.begin_list(b"BBAddrMap")
        records.print_next(count)
        printer.end()


def _print_stack_sizes(printer: Printer, reading: Any, names: FunctionNames) -> None:
    printer.begin_list(b"StackSizes")
    if reading:
        table = reading.tables["stack_sizes"]
        functions = names.all_at(table["address"], warn_if_none=True)
        for found, size in zip(functions, table["size"].tolist(), strict=True):
            printer.begin_object(b"Entry")
            printer.strings(b"Functions", found or [names.encode("?")])
            printer.hex(b"Size", size)
            printer.end()
    printer.end()
