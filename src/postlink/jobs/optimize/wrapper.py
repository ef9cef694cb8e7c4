"""Stands in for a compiler: adds flags, runs it, and notes what it made.

intercept.c starts this as `wrapper.py PROGRAM ARGV0 ARGUMENT...`, for every compile and configure
probe. So that it starts in milliseconds, it imports nothing of postlink and little of Python's.
Its orders are what `Project` wrote with `marshal`; it answers with a note for each run.
"""

# ruff: noqa: PTH100, PTH103, PTH105, PTH113, PTH118, PTH119, PTH122, PTH123, PTH204

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".i", ".ii", ".m", ".mm", ".cppm", ".rs")
_ASSEMBLY = (".s", ".S")
#: How archives and bitcode begin. An object is known by its content, as it may have any suffix.
_LINKED_MAGICS = (b"!<arch>", b"!<thin>", b"BC\xc0\xde")
_ET_REL = 1
_NO_CODE = {"-E", "-M", "-MM", "-fsyntax-only", "-###", "--version", "-cc1", "-cc1as", "-"}
_WITH_VALUE = {"-o", "-MF", "-MT", "-MQ", "-include", "-Xclang", "-Xlinker", "-mllvm", "-I", "-L"}
_WITH_VALUE |= {"-x", "-T", "-imacros"}
_STRIPPING = {"-s", "-Wl,-s", "-Wl,-S", "-Wl,--strip-all", "-Wl,--strip-debug"}
#: Where autoconf, CMake, Meson and Cargo compile what is no part of the product.
_PROBES = ("/conftest", "/CMakeScratch/", "/CMakeTmp/", "/CompilerId", "/meson-private/")
_HOST_CRATES = ("build_script_", "___")
_SIGPIPE, _SIGXFSZ = 13, 25  # Python ignores these, and `signal` is slow to import.


class Job:
    """What one command line makes."""

    def __init__(self, sources: list[str], output: str, links: bool, inputs: list[str]) -> None:
        self.sources, self.output, self.links, self.inputs = sources, output, links, inputs
        #: Known once it was compiled with a layout of blocks.
        self.included: list[str] = []


def family_of(program: str) -> str:
    name = os.path.basename(program)
    return "rustc" if name == "rustc" else "clang" if name.startswith("clang") else "gcc"


def _expanded(words: list[str], family: str) -> list[str]:
    """With what the response files hold."""
    found = []
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            import shlex

            with open(word[1:], errors="surrogateescape") as file:
                text = file.read()
            found += text.splitlines() if family == "rustc" else shlex.split(text)
        else:
            found.append(word)
    return found


def _values(words: list[str], flag: str, joined: str) -> list[str]:
    """The values of an option, given as `flag VALUE` or as `joinedVALUE`."""
    return [
        word if before == flag else word.removeprefix(joined)
        for before, word in zip(["", *words], words, strict=False)
        if before == flag or (word != flag and word.startswith(joined))
    ]


def elf_type(header: bytes) -> int | None:
    # One byte of e_type is zero, whichever the byte order.
    return sum(header[16:]) if header.startswith(b"\x7fELF") else None


def header_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(18)
    except OSError:
        return b""


def _is_link_input(path: str) -> bool:
    if path.endswith(_ASSEMBLY):
        return True
    header = header_of(path) if os.path.isfile(path) else b""  # A pipe must not be read.
    return elf_type(header) == _ET_REL or header.startswith(_LINKED_MAGICS)


def _c_job(words: list[str]) -> Job | None:
    pairs = zip(["", *words], words, strict=False)
    files = [word for before, word in pairs if before not in _WITH_VALUE and word[:1] != "-"]
    inputs = [file for file in files if _is_link_input(file)]
    sources = [file for file in files if file.endswith(SOURCES)]
    if not sources and {"c", "c++"}.intersection(_values(words, "-x", "-x")):
        sources = [file for file in files if os.path.isfile(file) and file not in inputs]
    links, outputs = not {"-c", "-S"}.intersection(words), _values(words, "-o", "-o")
    # All of a link's objects may be in libraries, or in the linker's own options.
    has_hidden_inputs = outputs and any(word.startswith(("-l", "-Wl,")) for word in words)
    if _NO_CODE.intersection(words) or not (sources or (links and (inputs or has_hidden_inputs))):
        return None
    if "-r" in words and not sources:
        return None
    default = "a.out" if links else f"{os.path.splitext(os.path.basename(sources[0]))[0]}.o"
    return Job(sources, [default, *outputs][-1], links, inputs)


def _rust_job(words: list[str]) -> Job | None:
    def last(flag: str, default: str) -> str:
        return [default, *_values(words, flag, f"{flag}=")][-1]

    sources = [word for word in words if word.endswith(".rs")]
    if not sources or "link" not in last("--emit", "link") or last("--print", ""):
        return None
    name = last("--crate-name", os.path.basename(sources[0]).removesuffix(".rs"))
    kinds = _values(words, "--crate-type", "--crate-type=") or ["bin"]
    if name.startswith(_HOST_CRATES) or "proc-macro" in kinds:
        return None
    settings = dict(each.partition("=")[::2] for each in _values(words, "-C", "-C"))
    name += settings.get("extra-filename", "")
    is_shared = "cdylib" in kinds or "dylib" in kinds
    file = name if "bin" in kinds else f"lib{name}.so" if is_shared else f"lib{name}.rlib"
    output = last("-o", os.path.join(last("--out-dir", "."), file))
    return Job(sources, output, "bin" in kinds or is_shared, [])


def job_of(words: list[str], family: str) -> Job | None:
    """None for a question, a probe, or anything else that must see the compiler as it is."""
    job = (_rust_job if family == "rustc" else _c_job)(words)
    if job is None or job.output.startswith("/dev/"):
        return None
    paths = [os.path.abspath(path) for path in (job.output, *job.sources)]
    return None if any(mark in path for mark in _PROBES for path in paths) else job


def _run(program: str, words: list[str]) -> int:
    child = os.posix_spawn(program, words, os.environ, setsigdef=(_SIGPIPE, _SIGXFSZ))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


def _compile(program: str, words: list[str], job: Job, orders: "dict[str, Any]") -> int:
    def flags(prefix: str) -> list[str]:
        compiling = orders[f"{prefix}compile"] if job.sources else []
        return [*compiling, *(orders[f"{prefix}link"] if job.links else [])]

    os.environ.update(orders["environment"])
    words = [*(word for word in words if word not in _STRIPPING), *flags("")]
    # A layout by block ids may stop the compile of a namesake, such as another program's main().
    if flags("layout_"):
        if _run_noting_includes(program, [*words, *flags("layout_")], job, orders["folder"]) == 0:
            return 0
        print(f"postlink: trying {job.output} again, without the layout", file=sys.stderr)
    return _run(program, words)


def _run_noting_includes(program: str, words: list[str], job: Job, folder: str) -> int:
    """These variables ask clang, and unlike -MD they leave the build's own files alone."""
    listing = os.path.join(folder, f"{os.urandom(8).hex()}.included")
    os.environ.update(CC_PRINT_HEADERS="1", CC_PRINT_HEADERS_FILE=listing)
    with open(listing, "w+", errors="surrogateescape") as file:
        status = _run(program, words)
        job.included = list({os.path.abspath(path) for path in file.read().splitlines()})
    return status


def _rewrite(output: str, command: list[str]) -> int:
    """BOLT runs as part of the link, so that the build copies and installs its result."""
    status = _run(command[0], [*command, output, "-o", f"{output}.bolt"])
    if status == 0:
        os.replace(f"{output}.bolt", output)
    return status


def _note(program: str, words: list[str], job: Job, orders: "dict[str, Any]") -> None:
    output = os.path.abspath(job.output)
    entry = os.path.join(orders["folder"], os.urandom(8).hex())
    os.makedirs(entry)
    copy = None
    if job.links or orders["keep_objects"]:  # The build may go on to strip, move or delete it.
        import shutil

        copy = shutil.copy(output, entry)
    inputs = [os.path.abspath(path) for path in job.inputs if os.path.isfile(path)]
    note = {
        "program": program,
        "words": words,
        "sources": [os.path.abspath(path) for path in job.sources],
        "included": job.included,
        "output": output,
        "links": job.links,
        "copy": copy,
        "strips": bool(_STRIPPING.intersection(words)) or "strip=symbols" in words,
        "old_inputs": [path for path in inputs if os.path.getmtime(path) < orders["start"]],
    }
    with open(f"{entry}.note", "wb") as file:
        marshal.dump(note, file)


def main(program: str, words: list[str]) -> int:
    if os.path.basename(program) == "sccache" and words[1:] and words[1][:1] != "-":
        os.execvp(words[1], words[1:])  # Its server would compile, out of our sight.
    del os.environ["POSTLINK_WRAPPER"]  # What the driver itself starts is its own affair.
    family = family_of(program)
    expanded = _expanded(words[1:], family)
    job = job_of(expanded, family)
    if job is None:
        return _run(program, words)
    with open(os.environ["POSTLINK_ORDERS"], "rb") as file:
        orders = marshal.load(file)
    is_ours = family == orders["family"]
    status = _compile(program, words, job, orders) if is_ours else _run(program, words)
    if status == 0 and (command := orders["rewrite"].get(os.path.abspath(job.output))):
        status = _rewrite(job.output, command)
    if status == 0 and os.path.isfile(job.output):
        _note(program, expanded, job, orders)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
