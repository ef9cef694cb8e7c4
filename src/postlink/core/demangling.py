"""C++ and Rust names as their authors wrote them.

A mangled name can refer back to its own parts, so 300 bytes can stand for terabytes, and the
demangler recurses as deep as a name nests. It cannot be stopped once it runs. So the few names that
might do either are given to another process, whose death costs only that name.
"""

import atexit
import contextlib
import os
import pickle
import re
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from postlink.core import limits
from postlink.core.errors import warn
from postlink.core.suffixes import without_rust_hash, without_unique_suffix

#: How a mangled name starts: in C++, with Mach-O's extra underscore, and in Rust's v0 scheme.
_ITANIUM = ("_Z", "__Z")
MANGLED = (*_ITANIUM, "_R")
#: And that of a vtable, or of one that serves only while an object is constructed.
VTABLES = ("_ZTV", "_ZTC")

# A reference can at most double a name, and the expansion of a pack multiply it by its length.
_REFERENCE = re.compile(r"[BST][0-9A-Za-z]*_")
_PACK = re.compile("Dp|sp|f[lrLR]")
_RUST_SIGNS = {
    "SP": "@",
    "BP": "*",
    "RF": "&",
    "LT": "<",
    "GT": ">",
    "LP": "(",
    "RP": ")",
    "C": ",",
}
_RUST_ESCAPE = re.compile(
    rf"(?:(?:^|(?<=::))_)?\$({'|'.join(_RUST_SIGNS)}|u[0-9a-f]{{2,3}})\$|\.\."
)
_LONGEST_SAFE_NAME = 1000
_LARGEST_SAFE_RESULT = 1 << 20
#: Each takes a good part of a second, so after these no more risky names are tried.
_MOST_DEATHS = 8


def demangle(name: str) -> str:
    """A name that is not mangled, or that is past the limit, is returned as it is."""
    if not name.startswith(MANGLED):
        return name
    result = _demangle_here(name) if _is_safe(name) else _helper_of(os.getpid()).demangle(name)
    limit = limits.DEMANGLED_NAME
    if result is None or (result != name and len(result) > limit.value):
        warn(
            f"some names are left mangled, being too deeply nested or over {limit.value:,} bytes "
            f"in full; set {limit.variable} to raise that limit"
        )
        return name
    return result


def readable(name: str) -> str:
    """Demangled, and without the 39 digits that -funique-internal-linkage-names adds."""
    text = demangle(without_unique_suffix(name))
    # Rust's older mangling is C++'s, with escapes for what C++ has no way to write.
    is_old_rust = name.startswith(_ITANIUM) and without_rust_hash(text) != text
    return _RUST_ESCAPE.sub(_unescape_rust, text) if is_old_rust else text


def _unescape_rust(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return "::"
    return _RUST_SIGNS.get(escape[1]) or chr(int(escape[1][1:], 16))


def _is_safe(name: str) -> bool:
    if len(name) > _LONGEST_SAFE_NAME:
        return False
    growth: int = len(name) ** len(_PACK.findall(name)) << len(_REFERENCE.findall(name))
    return len(name) * growth <= _LARGEST_SAFE_RESULT


def _demangle_here(name: str) -> str:
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name) or name
    except ValueError:
        return name


class _Helper:
    """The other process. It is started when it is first needed, and again after each death."""

    def __init__(self) -> None:
        self._process: Any = None
        self._fatal_names: set[str] = set()
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def demangle(self, name: str) -> str | None:
        with self._lock:
            if name in self._fatal_names or len(self._fatal_names) >= _MOST_DEATHS:
                return None
            process, self._process = self._process or _start_helper(), None
            try:
                process.stdin.write(pickle.dumps(name))
                process.stdin.flush()
                result: str = pickle.load(process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                self._fatal_names.add(name)
                _end(process)
                return None
            # Only now, so that after Ctrl-C no later name gets this one's answer.
            self._process = process
            return result

    def _stop(self) -> None:
        if self._process:
            _end(self._process)


@cache
def _helper_of(pid: int) -> _Helper:
    """A forked process must not share its parent's."""
    return _Helper()


def _start_helper() -> Any:
    from subprocess import DEVNULL, PIPE, Popen

    script = Path(__file__).with_name("demangling_helper.py")
    command = [sys.executable, "-P", str(script), str(limits.DEMANGLED_NAME.value)]
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)


def _end(process: Any) -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # Closes its pipes, and waits for it.
        pass
