"""The constants of LLVM's codegen data, for its readers and writers. All of it is little-endian."""

from enum import IntFlag

#: Section names: in ELF and Mach-O, then in COFF.
TREE_SECTIONS = ("__llvm_outline", ".loutline")
MAP_SECTIONS = ("__llvm_merge", ".lmerge")

# Versions of the indexed file. A function map in an object is laid out as in one of these, but
# does not say which.
TREE_ONLY = 1
WITH_MAP = 2  # LLVM 20.
WITH_NAMES_SIZE = 3  # LLVM 21.
WITH_OPERANDS_APART = 4  # LLVM 22 and 23.
NEWEST = WITH_OPERANDS_APART

# Sizes in bytes. A node is an id, a hash, its terminals, and a count of successors; each of those,
# and each count, is a word. An entry, besides its hash, is two names and a count of instructions;
# from version 4 the offset of its operands follows. An operand is two indices and a hash.
WORD, HASH, OFFSET = 4, 8, 8
NODE, ENTRY, OPERAND = 3 * WORD + HASH, 3 * WORD, 2 * WORD + HASH

TREE_TAG, TREE_TITLE = b":outlined_hash_tree", b"# Outlined stable hash tree"
MAP_TAG, MAP_TITLE = b":stable_function_map", b"# Stable function map"


class Kinds(IntFlag):
    """What an indexed file holds."""

    TREE = 1
    MAP = 2


def header_size(version: int) -> int:
    return 24 if version == TREE_ONLY else 32


def version_for_clang(release: int) -> int:
    """The version of the indexed file that this major release of clang writes and reads."""
    return {20: WITH_MAP, 21: WITH_NAMES_SIZE}.get(release, NEWEST)
