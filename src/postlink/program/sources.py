"""The source file and the library that each of a program's bytes came from."""

import posixpath
import re
from collections import defaultdict

import numpy as np

from postlink.core.arrays import Indices, pick, totals
from postlink.core.errors import warn
from postlink.core.files import PathLike
from postlink.core.ranges import RangeIndex
from postlink.core.table import Column, Table, concatenate
from postlink.dwarf.layout import Attribute
from postlink.dwarf.symbolizer import Symbolizer
from postlink.dwarf.units import Unit
from postlink.objfile.base import ObjectFile
from postlink.objfile.link_map import read_link_map
from postlink.objfile.symbols import LOCAL, SymbolType
from postlink.program.image import Image

# A toolchain's libraries are built from many folders, all below one of these.
_RUNTIME = re.compile(
    r".*?\b(newlib|libgloss|picolibc|libgcc|libstdc\+\+|compiler-rt|libcxx|libcxxabi|libunwind"
    r"|glibc|musl)(?:-v3)?/"
)
_AMOUNTS = ("size", "flash", "ram")


def contents_by_source(image: Image, link_map: PathLike | None = None) -> Table:
    """The `contents` table with `file` and `library`, which are missing where nothing tells."""
    contents = image.table("contents")
    if link_map is not None:
        return _by_link_map(image.file, contents, link_map)
    if member := image.file.member:
        archive = image.file.name.removesuffix(f"({member})")
        return _labelled(contents, [member] * len(contents), [_base_name(archive)] * len(contents))
    files = _source_files(image.file, contents)
    return _labelled(contents, files, [file and _library_of(file) for file in files])


def _labelled(rows: Table, files: list[str | None], libraries: list[str | None]) -> Table:
    return rows.with_columns(
        {"file": Column.of_strings(files), "library": Column.of_strings(libraries)}
    )


def _base_name(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/"))


def _library_of(source: str) -> str | None:
    """A linked file does not name its archives, so a source's folder stands for its library."""
    if runtime := _RUNTIME.match(source):
        return runtime[1]
    return f"{posixpath.dirname(source) or '.'}/"


def _source_files(file: ObjectFile, contents: Table) -> list[str | None]:
    rows = contents.column("name").values
    symbols, listed = file.symbols, _file_symbols(file, rows)
    symbolizer = Symbolizer.find(file)
    if symbolizer is None:
        warn(f"{file.name}: without -g or a link map, only local symbols have a known source")
        return listed
    units = symbolizer.all_units()
    paths = [_path_of(unit) for unit in units]
    is_function = pick(symbols.is_function, rows)
    numbers = np.where(is_function, symbolizer.units_at(contents["address"]), -1)
    # Of the units that define an inline variable, the linker kept the copy of the first.
    definers = {
        name: path
        for unit, path in zip(units[::-1], paths[::-1], strict=True)
        for name in unit.iter_global_variables()
    }
    namesakes = defaultdict(set)
    for path in filter(None, paths):
        namesakes[_base_name(path)].add(path)
    whole_paths = {name: min(found) for name, found in namesakes.items() if len(found) == 1}
    files = [
        (paths[number] if number >= 0 else None)
        or (whole_paths.get(_base_name(local), local) if local else definers.get(name))
        for number, local, name in zip(numbers.tolist(), listed, contents["name"], strict=True)
    ]
    # GCC's LTO puts all functions in one unit. Then a function's first line tells its source.
    merged = np.flatnonzero(pick(np.array([path is None for path in paths], bool), numbers))
    first_lines = symbolizer.locate(contents["address"][merged])
    for row, key in zip(merged.tolist(), first_lines.file.tolist(), strict=True):
        if source := symbolizer.file_name(key):
            files[row] = whole_paths.get(_base_name(source), source)
    return files


def _path_of(unit: Unit) -> str | None:
    """As the compiler was given it, so that builds in different folders agree."""
    name = unit.text(Attribute.NAME)
    if name is None or name == "<artificial>":  # GCC's name for all that LTO compiled.
        return None
    path = posixpath.normpath(name.replace("\\", "/"))
    if folder := unit.text(Attribute.COMP_DIR):
        path = path.removeprefix(f"{folder}/")
    return re.sub(r"^(\.\./)+", "", path)


def _file_symbols(file: ObjectFile, rows: Indices) -> list[str | None]:
    """Each object's local symbols follow one that names its source."""
    symbols = file.symbols
    markers = np.flatnonzero(symbols.type == SymbolType.FILE)
    before = pick(markers, np.searchsorted(markers, rows) - 1, -1)
    before[pick(symbols.binding, rows) != LOCAL] = -1
    return [name or None for name in symbols.name_column(before).to_numpy()]


def _by_link_map(file: ObjectFile, contents: Table, path: PathLike) -> Table:
    """Remainders are split too, since the map tells whose strings and unwind tables those are."""
    inputs = read_link_map(path, file)
    starts, sizes = np.array([(i.address, i.size) for i in inputs], np.uint64).reshape(-1, 2).T
    # GNU ld lists merged strings with the sizes that they had before, which overlap.
    room = np.append(np.diff(starts), sizes[-1:])
    sizes = np.minimum(sizes, room)
    is_symbol = contents.column("name").has_value()
    named, remainders = contents.take(is_symbol), contents.take(~is_symbol)
    holders = RangeIndex(starts, sizes).find(named["address"])
    unnamed = sizes.astype(np.int64) - totals(holders, named["size"], len(inputs))

    number_of = {section: row for row, section in enumerate(remainders["section"])}
    left = remainders["size"].tolist()
    shares = []
    for holder, (each, size) in enumerate(zip(inputs, unnamed.tolist(), strict=True)):
        row = number_of.get(each.output_section)
        if row is not None and (share := min(size, left[row])) > 0:
            left[row] -= share
            shares.append((row, holder, share))
    shares += [(row, -1, size) for row, size in enumerate(left) if size]
    rows, owners, size = np.array(shares, np.int64).reshape(-1, 3).T
    split = remainders.take(rows)
    split = split.with_columns({name: size * (split[name] > 0) for name in _AMOUNTS})

    libraries = [i.library and _base_name(i.library) for i in inputs]
    files = [
        f"{lib}({i.file})" if lib else i.file for lib, i in zip(libraries, inputs, strict=True)
    ]
    owners = np.append(holders, owners)
    return concatenate([named, split]).with_columns(
        {
            "file": Column.of_strings(files).pick(owners),
            "library": Column.of_strings(lib or "(no library)" for lib in libraries).pick(owners),
        }
    )
