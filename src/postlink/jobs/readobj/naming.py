"""What llvm-readobj calls files, machines and functions."""

from collections.abc import Callable

import numpy as np

from postlink.core import names
from postlink.core.arrays import Addresses, Indices, group_starts
from postlink.core.demangling import demangle
from postlink.core.errors import warn
from postlink.core.table import Column
from postlink.objfile.base import Machine
from postlink.objfile.elf import ElfFile
from postlink.objfile.symbols import SymbolType

_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in range(0x20)} | str.maketrans(
    {'"': '\\"', "\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
)

# A machine's word sizes, its format and its architecture; each name is "little|big" if they differ.
_TARGETS: dict[int, tuple[tuple[int, ...], str, str]] = {
    Machine.I386: ((32, 64), "i386", "i386"),
    Machine.X86_64: ((32, 64), "x86-64", "x86_64"),
    Machine.ARM: ((32,), "littlearm|bigarm", "arm"),
    Machine.AARCH64: ((64,), "littleaarch64|bigaarch64", "aarch64|aarch64_be"),
    Machine.MIPS: ((32, 64), "mips", "mips{wide}el|mips{wide}"),
    Machine.POWERPC: ((32,), "powerpcle|powerpc", "powerpcle|powerpc"),
    Machine.POWERPC64: ((64,), "powerpcle|powerpc", "powerpc64le|powerpc64"),
    Machine.S390: ((64,), "s390", "s390x"),
    Machine.RISCV: ((32, 64), "littleriscv|bigriscv", "riscv{bits}|riscv{bits}be"),
    Machine.LOONGARCH: ((32, 64), "loongarch", "loongarch{bits}"),
    Machine.SPARC: ((32,), "sparc", "sparcel|sparc"),
    Machine.SPARC64: ((64,), "sparc", "sparcv9"),
    Machine.HEXAGON: ((32,), "hexagon", "hexagon"),
    Machine.BPF: ((64,), "bpf", "bpfel|bpfeb"),
}


def file_summary(file: ElfFile) -> dict[str, str]:
    bits = 8 * file.address_size
    word_sizes, format_names, architectures = _TARGETS.get(file.machine, ((), "", "unknown"))
    side = -1 if file.big_endian else 0
    format_name = format_names.split("|")[side] if bits in word_sizes else "unknown"
    return {
        "File": "<stdin>" if file.name == "-" else file.name,
        "Format": f"elf{bits}-{format_name}",
        "Arch": architectures.split("|")[side].format(bits=bits, wide="64" * (bits == 64)),
        "AddressSize": f"{bits}bit",
        "LoadName": "<Not found>" if file.soname is None else file.soname,
    }


def name_encoder(json: bool, terminal: bool) -> Callable[[str], bytes]:
    """LLVM prints a name's bytes as they are. So do we, unless a terminal would obey them."""

    if not json and not terminal:
        return names.encode

    def encode(name: str) -> bytes:
        raw = names.encode(names.printable(name) if terminal else name)
        if json:
            return f'"{raw.decode(errors="replace").translate(_JSON_ESCAPES)}"'.encode()
        return raw

    return encode


class SymbolTexts:
    """The function symbols at an address, in the order of `.symtab`, ready to print."""

    def __init__(self, file: ElfFile, encode: Callable[[str], bytes], demangles: bool) -> None:
        self.file, self.encode, self.demangles = file, encode, demangles
        self.symbols = symbols = file.symbols
        chosen = symbols.is_function & (symbols.type == SymbolType.FUNCTION)
        rows = np.flatnonzero(chosen & (not file.is_stripped))
        self._rows = rows[np.argsort(symbols.address[rows], kind="stable")]
        self._addresses = symbols.address[self._rows]

    def of_symbol(self, row: int) -> bytes:
        """A section's symbol has the section's name."""
        name, section = self.symbols.names[row], self.symbols.section.item(row)
        return self._shown(name or (self.file.sections[section].name if section > 0 else ""))

    def describe(self, addresses: Addresses, names: Column) -> list[bytes]:
        """Each name, or where there is none the address."""
        pairs = zip(names.values.tolist(), self.describe_addresses(addresses), strict=True)
        return [self._shown(names.names[row]) if row >= 0 else place for row, place in pairs]

    def describe_addresses(self, addresses: Addresses) -> list[bytes]:
        """In an object file, each as a section and an offset."""
        if not self.file.is_relocatable:
            return [b"0x%x" % address for address in addresses.tolist()]
        numbers, offsets = self.file.section_offsets(addresses)
        return [
            self.encode(f"{self.file.sections[number].name}+{offset:#x}" if number >= 0 else "?")
            for number, offset in zip(numbers.tolist(), offsets.tolist(), strict=True)
        ]

    def all_at(self, addresses: Addresses, warn_if_none: bool = False) -> list[list[bytes]]:
        starts, ends = self._find(addresses, warn_if_none)
        rows, groups = self._rows.tolist(), zip(starts.tolist(), ends.tolist(), strict=True)
        return [[self.of_symbol(row) for row in rows[start:end]] for start, end in groups]

    def first_at(self, addresses: Addresses) -> names.StringTable:
        """An empty function has no block map, yet shares the next one's address: pass it over."""
        starts, ends = self._find(addresses, warn_if_none=True)
        sized_first = self._rows[np.lexsort((self.symbols.size[self._rows] == 0, self._addresses))]
        is_named = starts < ends
        rows = sized_first[starts[is_named]]
        data, offsets = self.symbols.names.data, self.symbols.names.offsets[rows]
        if self.demangles or self.encode is not names.encode or not is_named.all():
            found = np.full(len(addresses), "<?>", object)
            found[is_named] = self.symbols.names.take(rows)
            shown = [self._shown(name) for name in found.tolist()]
            data = b"\0".join([*shown, b""])
            offsets = group_starts(np.array([len(name) + 1 for name in shown]))[:-1]
        return names.StringTable(data, offsets)

    def _shown(self, name: str) -> bytes:
        return self.encode(demangle(name) if self.demangles else name)

    def _find(self, addresses: Addresses, warn_if_none: bool) -> tuple[Indices, Indices]:
        starts: Indices = np.searchsorted(self._addresses, addresses, "left")
        ends: Indices = np.searchsorted(self._addresses, addresses, "right")
        if warn_if_none and (nameless := int((starts == ends).sum())):
            warn(f"{self.file.name}: {nameless:,} of {len(starts):,} functions have no symbol")
        return starts, ends
