"""Phrases that messages and reports share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """Such as "1 block" and "2,000 blocks"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """The end of an error message that suggests the nearest name, or "" if none is near."""
    import difflib

    nearest = difflib.get_close_matches(wrong, list(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""
