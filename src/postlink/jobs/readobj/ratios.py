"""Frequencies and probabilities as `--pretty-pgo-analysis-map` shows them."""

from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from postlink.tables.block_map import CERTAIN

_SIGNIFICANT_DIGITS = 10
_UNKNOWN_PROBABILITY = 0xFFFFFFFF
_PLACES_FOR_EXPONENT = 120
_WORD = 1 << 64


@lru_cache(1 << 16)
def format_probability(numerator: int) -> bytes:
    if numerator == _UNKNOWN_PROBABILITY:
        return b"?%"
    percent = round(numerator / CERTAIN * 100.0 * 100.0) / 100.0
    return b"0x%08x / 0x%08x = %.2f%%" % (numerator, CERTAIN, percent)


@lru_cache(1 << 16)
def format_frequency(frequency: int, entry: int) -> bytes:
    """A block's frequency over its function's entry frequency, to ten significant digits."""
    if frequency == 0:
        return b"0"
    if entry == 0:
        return b"<invalid BFI>"
    quotient, binary_places = _binary_quotient(frequency, entry)
    if binary_places >= _PLACES_FOR_EXPONENT:
        return _with_exponent(quotient)
    value = _trusted_digits(quotient, binary_places)
    # However large the whole part is, it is kept, with one decimal.
    digits = max(_SIGNIFICANT_DIGITS, value.adjusted() + 2)
    whole, _, decimals = f"{Context(digits, ROUND_HALF_UP).plus(value):f}".partition(".")
    return f"{whole}.{decimals.rstrip('0') or '0'}".encode()


def _binary_quotient(dividend: int, divisor: int) -> tuple[Fraction, int]:
    """The quotient as LLVM holds it, in at most 64 bits, and how many of them are fractional."""
    exact = Fraction(dividend, divisor)
    if divisor.bit_count() == 1:
        return exact, divisor.bit_length() - 1
    places = 63 - dividend.bit_length() + divisor.bit_length()
    places += exact * 2**places < _WORD // 2
    if exact.denominator.bit_count() == 1:  # Its long division ends as soon as nothing is left.
        twos = (divisor & -divisor).bit_length() - 1
        needed = max(64 - dividend.bit_length() + twos, exact.denominator.bit_length() - 1)
        places = min(places, needed)
    return Fraction(int(exact * 2**places + Fraction(1, 2)), 2**places), places


def _with_exponent(value: Fraction) -> bytes:
    """LLVM cuts the exact decimal to about 34 bits before it rounds, so the last digit varies."""
    exponent = 1 - value.denominator.bit_length()
    digits = value.numerator * 5**-exponent
    cut = max(digits.bit_length() - 34, 0) * 59 // 196
    context = Context(_SIGNIFICANT_DIGITS, ROUND_HALF_UP)
    rounded = context.normalize(Decimal(f"{digits // 10**cut}E{exponent + cut}"))
    return (f"{rounded:E}" if len(rounded.as_tuple().digits) > 1 else f"{rounded:.1E}").encode()


def _trusted_digits(value: Fraction, binary_places: int) -> Decimal:
    """`value` cut one digit past those shown, or sooner where its rounding error would show.

    LLVM keeps that error in 64 bits, which wrap for very cold blocks and so end their digits early.
    """
    halvings = max(binary_places - 64, 0)
    decimals = 0
    while True:
        decimals += 1
        digits, rest = divmod(value * 10**decimals, 1)
        error = (10**decimals >> min(decimals, halvings)) % _WORD
        enough = digits >= 10**_SIGNIFICANT_DIGITS and decimals >= 2
        if enough or error == 0 or rest * _WORD < error // 2:
            return Decimal(f"{digits}E-{decimals}")
