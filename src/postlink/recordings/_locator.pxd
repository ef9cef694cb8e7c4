cimport cython
from postlink.core.native cimport i32, u32, u64
from postlink.recordings._mappings cimport MappingTrees, Span

cdef extern from *:
    # The upper half of the address space is the kernel's.
    const u64 KERNEL_START "(1ULL << 63)"


@cython.final
cdef class Locator:
    cdef object spaces
    cdef MappingTrees file_trees, target_trees
    # The number of targets, with `NO_TARGET`.
    cdef u32 width
    # The sample in hand: its process, the trees of that, and the kernel's.
    cdef u32 pid
    cdef i32 files_root, targets_root, kernel_files_root, kernel_targets_root
    # The last answer of `locate`, which is usually the next one too. All hold throughout `span`.
    cdef Span span
    cdef u32 target
    cdef u64 bias
    # The answer before it: a call into another file is soon followed by the return.
    cdef Span earlier_span
    cdef u32 earlier_target
    cdef u64 earlier_bias

    cdef void enter(self, u32 pid, i32 files_root, i32 targets_root) noexcept nogil
    cdef void search(self, u64 address) noexcept nogil
    cdef void narrow(self, u64 first, u64 last) noexcept nogil

    # Written here so that it is inlined into the counters' loops.
    cdef inline u64 locate(self, u64 address) noexcept nogil:
        # The link address, if this leaves a `target`. Otherwise the address within its region.
        if address < self.span.first or address > self.span.last:
            self.span, self.earlier_span = self.earlier_span, self.span
            self.target, self.earlier_target = self.earlier_target, self.target
            self.bias, self.earlier_bias = self.earlier_bias, self.bias
            if address < self.span.first or address > self.span.last:
                self.search(address)
        return address - self.bias
