"""Collects the codegen data of many files, and says when they do not belong together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import xxhash

from postlink.core.errors import warn
from postlink.core.parallel import Workers, map_and_merge
from postlink.core.wording import option
from postlink.jobs.cgdata.groups import MergeCosts, judge
from postlink.objfile.base import ObjectFile
from postlink.objfile.data_file import CodegenDataFile
from postlink.objfile.formats import iter_objects
from postlink.objfile.macho import MachOFile
from postlink.tables.cgdata import layout
from postlink.tables.cgdata.model import FunctionMap, HashTree, MapUnion, Stored, unite_trees
from postlink.tables.cgdata.stored import data_sections, read_records


@dataclass
class Gathered:
    """What some inputs hold, in their order. Nothing is dropped yet, so parts can be combined."""

    trees: list[HashTree] = field(default_factory=list)
    maps: list[FunctionMap] = field(default_factory=list)
    #: The XXH3 of each section.
    digests: list[int] = field(default_factory=list)
    objects: int = 0
    without_data: list[str] = field(default_factory=list)
    trimmed_files: list[str] = field(default_factory=list)
    # Each value that was met, and the first object that had it.
    versions: dict[int, str] = field(default_factory=dict)
    clang_releases: dict[int, str] = field(default_factory=dict)
    targets: dict[str, str] = field(default_factory=dict)

    @property
    def combined_hash(self) -> int:
        """What LLVM's `mergeCodeGenData` makes of the same sections. It depends on their order."""
        combined = 0
        for digest in self.digests:
            combined = xxhash.xxh3_64_intdigest((digest << 64 | combined).to_bytes(16, "little"))
        return combined

    @property
    def version(self) -> int:
        """That of the inputs. A tree has one layout, so then only its compiler can tell."""
        by_compiler = map(layout.version_for_clang, self.clang_releases)
        return max(self.versions or by_compiler, default=layout.NEWEST)


def gather(paths: Sequence[str], architecture: str | None, workers: Workers | None) -> Gathered:
    """The result has one tree, numbered as LLVM does, and one map, not yet sorted."""
    every_member = not (workers and workers.keep_going)
    read = partial(_read, architecture=architecture, every_member=every_member)
    gathered = map_and_merge(paths, read, _combine, workers)
    _warn_of_mixtures(gathered)
    if len(gathered.without_data) == gathered.objects:
        wanted = f" for {architecture}" if architecture else ""
        warn(
            f"no codegen data{wanted} in the input; only clang writes it, with "
            "-fcodegen-data-generate; merge the object files, since ELF and COFF linkers drop it"
        )
    return gathered


def _read(path: str, architecture: str | None, every_member: bool) -> Gathered:
    part = Gathered()
    for file in iter_objects(path, every_member=every_member):
        if architecture and isinstance(file, MachOFile) and file.architecture != architecture:
            continue
        records = read_records(file)
        part.objects += 1
        part.digests += [xxhash.xxh3_64_intdigest(file.content(s)) for s in data_sections(file)]
        part.trees += records.trees
        part.maps += records.maps
        if records.trees or records.maps:
            _note_origin(part, file, records)
        else:
            part.without_data.append(file.name)
    return part


def _note_origin(part: Gathered, file: ObjectFile, records: Stored) -> None:
    for version in records.versions:
        part.versions.setdefault(version, file.name)
    for release in file.clang_releases:
        part.clang_releases.setdefault(release, file.name)
    if not isinstance(file, CodegenDataFile):
        part.targets.setdefault(target_of(file), file.name)
    elif any(map(_looks_trimmed, records.maps)):
        part.trimmed_files.append(file.name)


def _looks_trimmed(functions: FunctionMap) -> bool:
    """A file does not say so, but only a trim leaves nothing that another trim would remove."""
    groups = judge(functions.in_llvm_order(), MergeCosts())
    return bool(len(functions) and groups.operand_varies.all() and groups.parameters.all())


def target_of(file: ObjectFile) -> str:
    machine = file.architecture if isinstance(file, MachOFile) else file.machine_name
    return f"{machine} {file.format}"


def _combine(parts: Iterable[Gathered]) -> Gathered:
    total, maps = Gathered(), MapUnion()

    def iter_trees() -> Iterator[HashTree]:
        for part in parts:
            _note_part(total, part)
            for functions in part.maps:
                maps.add(functions)
            yield from part.trees

    total.trees = [unite_trees(iter_trees())]
    total.maps = [maps.finish()]
    return total


def _note_part(total: Gathered, part: Gathered) -> None:
    total.digests += part.digests
    total.objects += part.objects
    total.without_data += part.without_data
    total.trimmed_files += part.trimmed_files
    total.versions = part.versions | total.versions
    total.clang_releases = part.clang_releases | total.clang_releases
    total.targets = part.targets | total.targets


def _warn_of_mixtures(gathered: Gathered) -> None:
    def listed(label: str, first_files: Iterable[tuple[object, str]]) -> str:
        return ", ".join(f"{label}{value} ({file})" for value, file in sorted(first_files))

    if len(gathered.clang_releases) > 1 or len(gathered.versions) > 1:
        mixture = listed("clang ", gathered.clang_releases.items())
        if len(gathered.clang_releases) < 2:
            mixture = listed("data version ", gathered.versions.items())
        warn(f"the inputs come from mixed compilers, whose hashes do not match: {mixture}")
    if len(gathered.targets) > 1:
        mixture = listed("", gathered.targets.items())
        warn(f"the inputs are for mixed targets, but round two needs a file for each: {mixture}")
    if gathered.trimmed_files and gathered.objects > 1:
        warn(
            f"{gathered.trimmed_files[0]}: already trimmed, so its functions may no longer match "
            "those of other inputs; write files that are to be merged again with "
            + option("--skip-trim", "trim=False")
        )
