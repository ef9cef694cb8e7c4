"""Codegen data in a file of its own, presented as an object file that holds nothing else."""

import re

from postlink.objfile.base import ObjectFile, Section

INDEXED_MAGIC = b"\xffcgdata\x81"
_TEXT_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+:(?:outlined_hash_tree|stable_function_map)",
    re.IGNORECASE,
)


def is_codegen_data(data: memoryview) -> bool:
    return data[: len(INDEXED_MAGIC)] == INDEXED_MAGIC or bool(_TEXT_START.match(data))


class CodegenDataFile(ObjectFile):
    format = "codegen data"

    def __init__(self, data: memoryview, name: str, member: str | None = None) -> None:
        super().__init__(data, name, member)
        self.is_indexed = data[: len(INDEXED_MAGIC)] == INDEXED_MAGIC
        self.kind = "indexed file" if self.is_indexed else "text file"
        self.sections = [Section(0, "", type=0, flags=0, address=0, file_offset=0, size=len(data))]

    @property
    def machine_name(self) -> str:
        return ""
