"""The profiled program, and the checks that it can give a useful profile."""

import os
from functools import cached_property
from typing import Literal, TypeAlias

from postlink.arch import find_architecture
from postlink.core.errors import AbsentError, UnsupportedError, UsageError
from postlink.core.files import PathLike
from postlink.core.wording import option
from postlink.dwarf.symbolizer import Symbolizer
from postlink.objfile.base import ObjectFile
from postlink.objfile.compilers import DEBUG_INFORMATION
from postlink.objfile.debug_files import Rejoined
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import PT_LOAD
from postlink.objfile.kernel_module import module_name
from postlink.objfile.symbols import how_to_unstrip

_PAGE = 4096

#: What the addresses of an unsymbolized profile count from: a segment, or with None from 0.
OffsetBase: TypeAlias = Literal["code", "first"] | None


class ProfiledProgram:
    """A linked file together with its debug information, which may be in other files."""

    def __init__(self, file: ObjectFile, dwp: PathLike | None = None) -> None:
        if not isinstance(file, ElfFile) or (file.is_relocatable and not module_name(file)):
            raise UsageError("give the ELF executable or shared object that ran", file.name)
        if not file.holds_code:
            cure = f"give the binary that ran, and a debug file as {option('--debug-binary')}"
            raise UsageError(f"it holds no code; {cure}", file.name)
        self.file = file
        self._dwp = None if dwp is None else os.fspath(dwp)

    @cached_property
    def symbolizer(self) -> Symbolizer | None:
        return Symbolizer.find(self.file, self._dwp)

    def require_symbolizer(self) -> Symbolizer:
        if self.symbolizer:
            return self.symbolizer
        cause = f"no debug information; {DEBUG_INFORMATION(self.file)} and record again"
        if isinstance(self.file, Rejoined):
            raise AbsentError(cause, self.file.debug_file.name)
        if self.file.is_stripped:
            raise AbsentError(f"it is stripped; {how_to_unstrip()}", self.file.name)
        raise AbsentError(f"{cause}, or give {option('--debug-binary')}", self.file.name)

    def require_known_machine(self) -> None:
        architecture = find_architecture(self.file)
        if not (architecture and architecture.has_sample_profiles):
            cause = f"sample profiles are for x86-64 and AArch64, not {self.file.machine_name}"
            raise UnsupportedError(cause, self.file.name)

    @property
    def is_flow_sensitive(self) -> bool:
        return len(self.file.symbols.rows_named("__llvm_fs_discriminator__")) > 0

    def base_address(self, offsets_from: OffsetBase) -> int:
        if self.file.is_relocatable:
            cause = "an unsymbolized profile holds link addresses, and a module has none"
            raise UsageError(cause, self.file.name)
        if offsets_from is None:
            return 0
        if offsets_from not in ("code", "first"):
            raise UsageError(f"offsets_from must be 'code', 'first' or None, not {offsets_from!r}")
        loaded = [segment for segment in self.file.segments if segment.type == PT_LOAD]
        if offsets_from == "first":  # llvm-profgen passes over a segment in page 0.
            wanted = [segment for segment in loaded if segment.address >= _PAGE]
        else:
            wanted = [segment for segment in loaded if segment.is_executable]
        return wanted[0].address & -_PAGE if wanted else 0
