"""Hypothesis strategies that damage valid input."""

from hypothesis import strategies as st


@st.composite
def damaged(draw, data):
    """`data` with a few bytes overwritten, and perhaps cut short."""
    result = bytearray(data)
    positions = st.integers(0, len(result) - 1)
    values = st.sampled_from([0, 1, 0x7F, 0x80, 0xFF]) | st.integers(0, 255)
    for position, value in draw(st.lists(st.tuples(positions, values), max_size=4)):
        result[position] = value
    return bytes(result[: draw(st.none() | positions)])
