"""Checks of what postlink reads against what perf itself prints, for any version of perf.

Each takes `perf`, a function that runs it with some arguments.
"""

import collections
import re

import numpy as np
import pytest

from kit import PROGRAMS
from kit.clang import symbols_by_nm
from kit.recorded import as_dict, counted
from kit.tools import run
from postlink.objfile.debug_files import open_elf
from postlink.recordings.reading import Recordings, contexts_of
from postlink.recordings.target import MappedFile, Target


def build_with_library(folder, *flags):
    compiler = ("clang-22", "-O0", "-g", "-Wl,--build-id", PROGRAMS / "call_back.c")
    program, library = folder / "call_back", folder / "libvisit.so"
    run(*compiler, "-DLIBRARY", "-shared", "-fPIC", "-o", library)
    run(*compiler, *flags, library, "-o", program)
    return program, library


def record_call_stacks(perf, path, program):
    timer = ("-N", "-e", "cpu-clock:u", "-c", "200000", "-g")
    result = perf("record", *timer, "-o", path, program, status=None)
    if result.returncode and "perf_event_paranoid" in result.stderr:
        pytest.skip("perf may not record here")
    assert result.returncode == 0, result.stderr
    return path


def check_call_stacks(perf, folder, *flags):
    """Frames are compared as a symbol and an offset, and in other files by the file alone."""
    program, library = build_with_library(folder, *flags)
    data, text = record_call_stacks(perf, folder / "data", program), folder / "text"
    script = ("script", "-f", "-i", data)
    text.write_text(perf(*script, "--show-mmap-events").stdout)
    assert as_dict(counted(program, text).ips) == as_dict(counted(program, data).ips)

    # perf stretches a symbol that has no size up to the next one.
    symbols = {
        str(path): {name: extent for name, extent in symbols_by_nm(path).items() if extent[1]}
        for path in (program, library)
    }
    printed = perf(*script, "--no-inline", "-F", "ip,sym,symoff,dso").stdout
    theirs = collections.Counter(
        tuple(
            (path, symbols[path][name][0] + int(offset, 16))
            if offset and name in symbols.get(path, ())
            else None
            for name, offset, path in re.findall(r"\t *\w+ (.*?)(?:\+(0x\w+))? \((.*)\)", sample)
        )
        for sample in printed.strip("\n").split("\n\n")
    )
    assert max(sum(map(bool, stack)) for stack in theirs) >= 6
    for recording in (data, text):
        for given in ([program, library], [program], []):
            ours = _named_stacks(recording, given, symbols)
            assert ours == theirs, (recording, given, ours - theirs, theirs - ours)


def _named_stacks(recording, given, symbols):
    files = {path: open_elf(path) for path in symbols}
    paths = {Target.of(file): path for path, file in files.items()}
    read = Recordings([files[str(path)] for path in given], recording, with_contexts=True)
    contexts, stacks, found = contexts_of(read), [], collections.Counter()
    for parent, binary, address, count in zip(*(c.tolist() for c in contexts.trie), strict=True):
        place = contexts.binaries[binary]
        path, linked = paths.get(place), address
        if isinstance(place, MappedFile) and place.path in files:
            path = place.path
            linked = int(place.link_addresses(files[path], np.uint64(address)))
        is_named = path and any(0 <= linked - at < size for at, size in symbols[path].values())
        stacks.append(
            ((path, linked) if is_named else None, *(stacks[parent] if parent >= 0 else ()))
        )
        found[stacks[-1]] += count
    return +found
