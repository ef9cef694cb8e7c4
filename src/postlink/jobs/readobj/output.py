"""Reads the tables that were asked for, and prints them file by file."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from postlink.core.errors import PostlinkError, UnsupportedError, warn
from postlink.core.output_buffer import OutputBuffer
from postlink.jobs.readobj import gnu
from postlink.jobs.readobj._printer import Printer
from postlink.jobs.readobj.block_records import RecordPrinter
from postlink.jobs.readobj.call_records import check_call_graph, print_call_graph
from postlink.jobs.readobj.naming import SymbolTexts, file_summary, name_encoder
from postlink.jobs.readobj.salvage import read_sound_sections
from postlink.objfile.base import ObjectFile, Section
from postlink.objfile.elf import ElfFile
from postlink.objfile.formats import read_objects
from postlink.program.image import absent
from postlink.tables import block_map, call_graph, stack_sizes
from postlink.tables.reader import Reader, stale_warnings


@dataclass(frozen=True, kw_only=True)
class Request:
    block_map: bool = False
    call_graph: bool = False
    stack_sizes: bool = False
    ratios: bool = False
    demangle: bool = False
    json: bool = False
    indent_json: bool = False
    gnu: bool = False


def print_files(paths: Sequence[str], request: Request, stream: BinaryIO) -> PostlinkError | None:
    """Print all that can be read. Returns the last fault in the rest, and warns of the others."""
    _warn_of_futile(request)
    # Not through Binary, which would add what is in a debug file. llvm-readobj does not.
    faults = write([file for path in paths for file in read_objects(path)], request, stream)
    stream.flush()
    for fault in faults[:-1]:
        warn(str(fault))
    return faults[-1] if faults else None


def write(files: Sequence[ObjectFile], request: Request, stream: BinaryIO) -> list[PostlinkError]:
    """Every table is checked first, so a file that is refused leaves no partial output."""
    encode = name_encoder(request.json, stream.isatty())
    reports = [_Report(file, request, encode) for file in files]
    out = OutputBuffer(stream.write)
    printer = Printer(out, request.json, request.indent_json)
    printer.begin_document()
    for report in reports:
        if request.gnu:
            stream.write(report.gnu_text(is_alone=len(reports) == 1))
        else:
            report.print_to(printer, stream)
    printer.end_document()
    out.flush()
    return [fault for report in reports for fault in report.faults]


def _warn_of_futile(request: Request) -> None:
    if request.ratios and not request.block_map:
        warn("--pretty-pgo-analysis-map has no effect without --bb-addr-map")
    if request.gnu and request.block_map:
        warn("the GNU style has no form for the block map; use --elf-output-style=LLVM or JSON")
    if not (request.block_map or request.call_graph or request.stack_sizes):
        warn("no table was asked for; add --bb-addr-map, --call-graph-info or --stack-sizes")


class _Report:
    """The tables that were asked for, of one file."""

    def __init__(self, file: ObjectFile, request: Request, encode: Callable[[str], bytes]) -> None:
        if not isinstance(file, ElfFile):
            raise UnsupportedError(f"readobj reads ELF files, and this is {file.format}", file.name)
        self.file, self.request = file, request
        self.summary = {key.encode(): encode(value) for key, value in file_summary(file).items()}
        self.names = SymbolTexts(file, encode, request.demangle)
        self.faults: list[PostlinkError] = []
        self.bad_map_sections: set[Section] = set()
        self.calls = self._read_call_graph() if request.call_graph else None
        self.map_sections = block_map.sections_of(file) if request.block_map else []
        self.blocks = self._read_block_map() if request.block_map and not request.gnu else None
        self.frames = self._read_stack_sizes() if request.stack_sizes else None

    def _read_call_graph(self) -> call_graph.CallGraphReading | None:
        sections = call_graph.sections_of(self.file)
        if not sections:
            warn(f"{self.file.name}: no SHT_LLVM_CALL_GRAPH section found")
        reading, faults = read_sound_sections(self.file, sections, call_graph.read_sections)
        self.faults += faults.values()
        if reading:
            self.faults += check_call_graph(self.file, reading)
        self._warn(call_graph.READER, sections, reading.warnings if reading else [])
        return reading

    def _read_block_map(self) -> block_map.Outline | None:
        reading, faults = read_sound_sections(self.file, self.map_sections, block_map.read_outline)
        self.faults += faults.values()
        self.bad_map_sections = set(faults)
        self._warn(block_map.READER, self.map_sections, reading.warnings if reading else [])
        return reading

    def _read_stack_sizes(self) -> tuple[list[list[bytes]], list[int]] | None:
        """The functions and the size of each entry."""
        sections = self.file.sections_named(stack_sizes.SECTION_NAME)
        if not sections:
            self._warn(stack_sizes.READER, sections, [])
            return None
        self._warn(stack_sizes.READER, sections, stale_warnings(self.file, "the stack size table"))
        addresses, sizes, faults = stack_sizes.read_entries(self.file, sections)
        self.faults += faults
        functions = self.names.all_at(addresses, warn_if_none=True)
        return [found or [self.names.encode("?")] for found in functions], sizes.tolist()

    def _warn(self, reader: Reader[Any], sections: list[Section], warnings: Sequence[str]) -> None:
        if not sections and self.file.code_size:
            warn(str(absent(next(iter(reader.tables)), self.file)))
        for warning in warnings:
            warn(f"{self.file.name}: {warning}")

    def gnu_text(self, is_alone: bool) -> bytes:
        parts = []
        if self.file.member is not None or not is_alone:
            parts.append(b"\nFile: %s\n" % self.summary[b"File"])
        if self.calls:
            parts.append(gnu.call_graph(self.calls, self.names))
        if self.request.block_map:
            parts.append(gnu.NO_BLOCK_MAP)
        if self.frames:
            parts.append(gnu.stack_sizes(*self.frames))
        return b"".join(parts)

    def print_to(self, printer: Printer, stream: BinaryIO) -> None:
        printer.begin_file(self.summary)
        if self.calls and len(self.calls.records.address):
            print_call_graph(printer, self.file, self.calls, self.names)
        self._print_block_map(printer, stream)
        if self.request.stack_sizes:
            self._print_stack_sizes(printer)
        printer.end_file()

    def _print_block_map(self, printer: Printer, stream: BinaryIO) -> None:
        """A list for each section, which is empty if the section cannot be read."""
        if self.blocks:
            records = RecordPrinter(printer, stream, self.blocks, self.names, self.request.ratios)
        sound = itertools.count()
        for section in self.map_sections:
            printer.begin_list(b"BBAddrMap")
            if section not in self.bad_map_sections:
                records.print_section(next(sound))
            printer.end()

    def _print_stack_sizes(self, printer: Printer) -> None:
        printer.begin_list(b"StackSizes")
        for functions, size in zip(*self.frames or ([], []), strict=True):
            printer.begin_object(b"Entry")
            printer.strings(b"Functions", functions)
            printer.hex(b"Size", size)
            printer.end()
        printer.end()
