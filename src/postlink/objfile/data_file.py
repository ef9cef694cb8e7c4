"""Codegen data and profiles, each presented as an object file that holds nothing else."""

import re
from enum import StrEnum

from postlink.objfile.base import ObjectFile, Section

INDEXED_MAGIC = b"\xffcgdata\x81"
_TEXT_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+:(?:outlined_hash_tree|stable_function_map)",
    re.IGNORECASE,
)


def is_codegen_data(data: memoryview) -> bool:
    return data[: len(INDEXED_MAGIC)] == INDEXED_MAGIC or bool(_TEXT_START.match(data))


class _DataFile(ObjectFile):
    @property
    def machine_name(self) -> str:
        return ""


class CodegenDataFile(_DataFile):
    format = "codegen data"

    def __init__(self, data: memoryview, name: str, member: str | None = None) -> None:
        super().__init__(data, name, member)
        self.is_indexed = data[: len(INDEXED_MAGIC)] == INDEXED_MAGIC
        self.kind = "indexed file" if self.is_indexed else "text file"
        self.sections = [Section(0, "", type=0, flags=0, address=0, file_offset=0, size=len(data))]


class ProfileFormat(StrEnum):
    TEXT = "LLVM text"
    EXTBINARY = "LLVM binary"
    GCC = "GCC AutoFDO"
    FDATA = "BOLT fdata"
    CLUSTERS = "cluster"


_PREAMBLE = rb"(?:\xef\xbb\xbf)?(?:[ \t\r]*+(?:#[^\n]*+)?\n)*+"
_LINE_END = rb"[ \t\r]*(?:\n|\Z)"
_PROFILE_STARTS = {
    # "SPROF42" and a byte for the form, as a LEB128 number.
    ProfileFormat.EXTBINARY: rb"[\x80-\xff][\xe4\xe5]\xd0\xb1\xf4\xc9\x94\xa8\x53",
    ProfileFormat.GCC: rb"adcg",
    ProfileFormat.FDATA: _PREAMBLE + rb"(?:boltedcollection|no_lbr|[0-5] [^\n\0]+? [0-9a-f]+ \d)",
    ProfileFormat.CLUSTERS: _PREAMBLE + rb"(?:v\d+" + _LINE_END + rb"|![^\s\0<])",
    ProfileFormat.TEXT: _PREAMBLE + rb"[^\s\0][^\n\0]*:\d+:\d+" + _LINE_END,
}


def profile_format(data: memoryview) -> ProfileFormat | None:
    return next((name for name, start in _PROFILE_STARTS.items() if re.match(start, data)), None)


class ProfileFile(_DataFile):
    """The file of a profile or a layout."""

    def __init__(self, data: memoryview, name: str, format: ProfileFormat) -> None:
        super().__init__(data, name, None)
        self.format = format.value
        self.kind = "file" if format is ProfileFormat.CLUSTERS else "profile"
        self.sections = []
