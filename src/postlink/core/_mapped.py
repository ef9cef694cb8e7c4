"""A mapped file that keeps no descriptor open, and that may be guarded against shrinking.

Before 3.13, Python's `mmap` keeps a descriptor for each mapping. A thin archive names thousands of
files, which is more than a process may have open.

To touch a page that a file no longer has raises SIGBUS. A guarded mapping then turns to zeros, and
the fault is counted. Whoever asks for the guard must look at that count before trusting a result.
"""

import os

import cython
from cython.cimports.cpython.buffer import Py_buffer, PyBuffer_FillInfo
from cython.cimports.libc.errno import errno
from cython.cimports.libc.signal import SIGBUS, raise_
from cython.cimports.posix.mman import (
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_FIXED,
    MAP_PRIVATE,
    MAP_SHARED,
    PROT_READ,
    mmap,
    munmap,
)
from cython.cimports.posix.signal import SA_SIGINFO, sigaction, sigaction_t, siginfo_t
from cython.cimports.postlink.core.atomic import SEQUENTIAL, clear_flag, test_and_set

# Guarded mappings form a ring of plain structures, which a signal handler may walk.
Link = cython.struct(
    start=cython.p_char, size=cython.Py_ssize_t, before=cython.p_void, after=cython.p_void
)
_ring = cython.declare(Link)
_ring.before = _ring.after = cython.address(_ring)
# A thread without the GIL may fault while another changes the ring. Who holds this lock touches no
# mapped page, and so cannot fault.
_ring_lock = cython.declare(cython.char, 0)
_faults = cython.declare(cython.long, 0)
_is_handling = cython.declare(cython.bint, False)
_former_action = cython.declare(sigaction_t)
_our_action = cython.declare(sigaction_t)


def fault_count() -> int:
    """How many guarded mappings have turned to zeros."""
    return int(_faults)


@cython.final
@cython.cclass
class Mapped:
    """Give it to `memoryview`. The mapping lasts as long as any view of it."""

    link: Link  # type: ignore[valid-type]

    def __init__(self, descriptor: cython.int, size: cython.Py_ssize_t, guard: bool) -> None:
        start: cython.p_void = mmap(cython.NULL, size, PROT_READ, MAP_SHARED, descriptor, 0)
        if start == MAP_FAILED:
            code: cython.int = errno
            raise OSError(code, os.strerror(code))
        own = _link(cython.address(self.link))
        own.start, own.size = cython.cast(cython.p_char, start), size
        own.before = own.after = own
        if guard:
            _handle_bus_errors()
            _lock_ring()
            own.before, own.after = cython.address(_ring), _ring.after
            _link(own.after).before = own
            _ring.after = own
            _unlock_ring()

    def __getbuffer__(self, view: cython.pointer[Py_buffer], flags: cython.int) -> None:
        own = _link(cython.address(self.link))
        PyBuffer_FillInfo(view, self, own.start, own.size, True, flags)

    def __dealloc__(self) -> None:
        own = _link(cython.address(self.link))
        if own.size:
            _lock_ring()
            _link(own.before).after = own.after
            _link(own.after).before = own.before
            _unlock_ring()
            munmap(own.start, own.size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _link(pointer: cython.p_void) -> cython.pointer[Link]:
    return cython.cast(cython.pointer[Link], pointer)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _lock_ring() -> cython.void:
    while test_and_set(cython.address(_ring_lock), SEQUENTIAL):
        pass


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _unlock_ring() -> cython.void:
    clear_flag(cython.address(_ring_lock), SEQUENTIAL)


@cython.cfunc
@cython.exceptval(check=False)
def _handle_bus_errors() -> cython.void:
    global _is_handling
    if not _is_handling:
        _is_handling = True
        _our_action.sa_sigaction = _on_bus_error
        _our_action.sa_flags = SA_SIGINFO
        sigaction(SIGBUS, cython.address(_our_action), cython.address(_former_action))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _on_bus_error(
    number: cython.int, info: cython.pointer[siginfo_t], context: cython.p_void
) -> cython.void:
    global _faults, _is_handling
    address: cython.p_char = cython.cast(cython.p_char, info.si_addr)
    flags: cython.int = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED
    _lock_ring()
    link = _link(_ring.after)
    while link.size and not link.start <= address < link.start + link.size:
        link = _link(link.after)
    if link.size and mmap(link.start, link.size, PROT_READ, flags, -1, 0) != MAP_FAILED:
        _faults += 1
    else:  # The fault is someone else's.
        _is_handling = False
        sigaction(SIGBUS, cython.address(_former_action), cython.NULL)
        raise_(number)
    _unlock_ring()
