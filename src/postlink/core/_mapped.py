"""A mapped file that keeps no descriptor open.

Before 3.13, Python's `mmap` keeps one for each mapping. A thin archive names thousands of files,
which is more than a process may have open.
"""

import os

import cython
from cython.cimports.cpython.buffer import Py_buffer, PyBuffer_FillInfo
from cython.cimports.libc.errno import errno
from cython.cimports.posix.mman import MAP_FAILED, MAP_SHARED, PROT_READ, mmap, munmap


@cython.final
@cython.cclass
class Mapped:
    """Give it to `memoryview`. The mapping lasts as long as any view of it."""

    start: cython.p_void
    size: cython.Py_ssize_t

    def __init__(self, descriptor: cython.int, size: cython.Py_ssize_t) -> None:
        start: cython.p_void = mmap(cython.NULL, size, PROT_READ, MAP_SHARED, descriptor, 0)
        if start == MAP_FAILED:
            code: cython.int = errno
            raise OSError(code, os.strerror(code))
        self.start, self.size = start, size

    def __getbuffer__(self, view: cython.pointer[Py_buffer], flags: cython.int) -> None:
        PyBuffer_FillInfo(view, self, self.start, self.size, True, flags)

    def __dealloc__(self) -> None:
        if self.size:
            munmap(self.start, self.size)
