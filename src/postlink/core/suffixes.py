"""What compilers and linkers add to a function's name, and the ways to take it off.

    part       f.cold  f.eh  f.__part.2      f's own blocks, placed elsewhere; they run in f's frame
    clone      f.isra.0  f.llvm.123          a whole function that was made from f, or f renamed
    unique     f.__uniq.123                  -funique-internal-linkage-names, to tell statics apart
    preamble   __pfx_f  __cfi_f              the padding or type id that a kernel has before f
    version    f@@GLIBC_2.2.5                a symbol version

They combine, as in `__pfx_f.isra.0` and `f.constprop.0.cold`. GCC 8 called a part `f.cold.0`, but
LLVM's `f.cold.1` is an outlined function with a frame of its own, so that name counts as a clone's.
"""

import re

PREAMBLE_PREFIXES = ("__pfx_", "__cfi_")
UNIQUE_MARKER = ".__uniq."
PARTIAL_INLINING_MARKER = ".part."
COLD_SUFFIX = ".cold"
#: Of the shared body that clang's global merging makes; the function itself becomes a thunk.
MERGED_SUFFIX = ".Tgm"

_PART = re.compile(r"(.+)\.(?:cold|eh|__part\.\d+)")
_NUMBERED_COLD = re.compile(r"(.+)\.cold\.\d+")
_CLONE = re.compile(r"\.(?:cold|constprop|isra|llvm|lto_priv|part|specialized)\.\d+")
_UNIQUE = re.compile(r"\.__uniq\.\d+")
_UNSTABLE = re.compile(r"\.(?:llvm|__uniq)\..*", re.DOTALL)
_VARIABLE_NUMBER = re.compile(r"(?<=.)\.\d+$|(?<=^GCC_except_table)\d+$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}\b")
_LAST_NUMBER = re.compile(r"\.\d+$")


def whole_of_part(name: str) -> str | None:
    """If `name` is that of a part, the name of the function in whose frame it runs."""
    return match[1] if "." in name and (match := _PART.fullmatch(name)) else None


def split_from(name: str) -> str | None:
    """Like `whole_of_part`, but for `f.cold.0` too: for when the frame does not matter."""
    match = "." in name and (_PART.fullmatch(name) or _NUMBERED_COLD.fullmatch(name))
    return match[1] if match else None


def without_clone_suffixes(name: str) -> str:
    return _CLONE.sub("", name)


def without_unique_suffix(name: str) -> str:
    return _UNIQUE.sub("", name) if UNIQUE_MARKER in name else name


def without_variable_number(name: str) -> str:
    """Compilers number a function's static variables, and their own tables, anew in each build."""
    return _VARIABLE_NUMBER.sub("", name)


def without_rust_hash(demangled: str) -> str:
    return _RUST_HASH.sub("", demangled) if "::h" in demangled else demangled


def without_version(name: str) -> str:
    return name.partition("@")[0]


def origin(name: str) -> str:
    """The function that a part, clone or preamble came from. Any other name is its own origin."""
    if name.startswith(PREAMBLE_PREFIXES):
        name = name.removeprefix("__").partition("_")[2]
    return without_clone_suffixes(whole_of_part(name) or name) if "." in name else name


# Other tools' files name functions by rules of their own, which we must follow to the letter.


def sample_profile_name(name: str) -> str:
    """llvm-profgen drops only the suffixes of ThinLTO's promotion and of partial inlining."""
    for marker in (".llvm", ".part"):
        stem = name.rpartition(".")[0]
        if stem.endswith(marker):
            name = stem.removesuffix(marker)
    return name


def codegen_data_name(name: str) -> str:
    """A stable function map drops what ThinLTO and unique names append, and all that follows."""
    return _UNSTABLE.sub("", name)


def stack_usage_name(name: str) -> str:
    """In a `.su` file, GCC keeps a clone's kind and may drop its number: `f.isra`."""
    return _LAST_NUMBER.sub("", name)
