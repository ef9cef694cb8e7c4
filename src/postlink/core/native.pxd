# Short names for the C types that compiled modules use in their annotations.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef uint8_t u8
ctypedef uint16_t u16
ctypedef uint32_t u32
ctypedef uint64_t u64
ctypedef int32_t i32
ctypedef int64_t i64

cdef extern from *:
    # 2**64 divided by the golden ratio. A product with it spreads a hash over the upper bits.
    const uint64_t GOLDEN_RATIO "0x9E3779B97F4A7C15ULL"
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil
    int trailing_zeros "__builtin_ctzll"(unsigned long long value) noexcept nogil

# Contiguous arrays to read. Indexing is checked unless a function opts out.
ctypedef const uint8_t[::1] U8s
ctypedef const uint16_t[::1] U16s
ctypedef const uint32_t[::1] U32s
ctypedef const uint64_t[::1] U64s
ctypedef const int32_t[::1] I32s
ctypedef const int64_t[::1] I64s
ctypedef const double[::1] F64s

# Contiguous arrays to write.
ctypedef uint8_t[::1] U8sOut
ctypedef uint32_t[::1] U32sOut
ctypedef uint64_t[::1] U64sOut
ctypedef int32_t[::1] I32sOut
ctypedef int64_t[::1] I64sOut
ctypedef double[::1] F64sOut
