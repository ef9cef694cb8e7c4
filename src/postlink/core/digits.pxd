# Numbers as text, eight digits at a time, so that no branch depends on how long a number is.
# A `write_*` returns the end of its text, and may scribble on up to NUMBER_ROOM bytes.
from postlink.core.native cimport trailing_zeros, u8, u64

cdef enum:
    NUMBER_ROOM = 24
    EIGHT_DIGITS = 100_000_000


cdef inline u8* write_word(u8* place, u64 word) noexcept nogil:
    """Eight bytes, the lowest first. Compilers make one store of it."""
    place[0], place[1], place[2], place[3] = word, word >> 8, word >> 16, word >> 24
    place[4], place[5], place[6], place[7] = word >> 32, word >> 40, word >> 48, word >> 56
    return place + 8


cdef inline u64 _decimal_digits(u64 value) noexcept nogil:
    """A digit a byte, the first lowest. Each step halves every lane, dividing by a product."""
    cdef u64 high = value // 10_000
    cdef u64 lanes = high | (value - 10_000 * high) << 32
    high = lanes * 10_486 >> 20 & 0x0000007F0000007FULL
    lanes = high | (lanes - 100 * high) << 16
    high = lanes * 103 >> 10 & 0x000F000F000F000FULL
    return high | (lanes - 10 * high) << 8


cdef inline u64 _hex_digits(u64 value, bint upper) noexcept nogil:
    """The same for the low 32 bits, with 10 to 15 moved up to where the letters are."""
    cdef u64 lanes = value >> 16 & 0xFFFF | (value & 0xFFFF) << 32
    lanes = lanes >> 8 & 0x000000FF000000FFULL | (lanes & 0x000000FF000000FFULL) << 16
    lanes = lanes >> 4 & 0x000F000F000F000FULL | (lanes & 0x000F000F000F000FULL) << 8
    cdef u64 letters = (lanes + 0x0606060606060606ULL) >> 4 & 0x0101010101010101ULL
    return lanes + letters * ((c'A' if upper else c'a') - c'0' - 10)


cdef inline u8* _write_all(u8* place, u64 digits) noexcept nogil:
    return write_word(place, digits + 0x3030303030303030ULL)


cdef inline u8* _write_significant(u8* place, u64 digits) noexcept nogil:
    cdef unsigned zeros = <unsigned>trailing_zeros(digits | 1ULL << 56) >> 3
    return _write_all(place, digits >> 8 * zeros) - zeros


cdef inline u8* write_decimal(u8* place, u64 value) noexcept nogil:
    if value < EIGHT_DIGITS:
        return _write_significant(place, _decimal_digits(value))
    cdef u64 high = value // <u64>EIGHT_DIGITS
    if high < EIGHT_DIGITS:
        place = _write_significant(place, _decimal_digits(high))
    else:
        place = _write_significant(place, _decimal_digits(high // <u64>EIGHT_DIGITS))
        place = _write_all(place, _decimal_digits(high % <u64>EIGHT_DIGITS))
    return _write_all(place, _decimal_digits(value % <u64>EIGHT_DIGITS))


cdef inline u8* write_hex(u8* place, u64 value, bint upper) noexcept nogil:
    """With the `0x` prefix."""
    place[0], place[1] = c'0', c'x'
    if value >> 32 == 0:
        return _write_significant(place + 2, _hex_digits(value, upper))
    place = _write_significant(place + 2, _hex_digits(value >> 32, upper))
    return _write_all(place, _hex_digits(value, upper))
