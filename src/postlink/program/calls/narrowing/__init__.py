"""Narrows calls through pointers by debug information: where a pointer comes from, and its type.

`tracker` runs each function on `origins`, with the types that `memory` finds at each address.
What it sees go from place to place is gathered in `flows`, and `targets` makes sets of that.
"""
