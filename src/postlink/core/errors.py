"""The errors and the warning that postlink raises."""

import warnings


class PostlinkError(Exception):
    """Base of every expected failure. Prints as one line: `file: section+offset: cause`."""

    def __init__(
        self,
        cause: str,
        file: str | None = None,
        section: str | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(cause, file, section, offset)
        self.cause = cause
        self.file = file
        self.section = section
        self.offset = offset

    def __str__(self) -> str:
        place = self.section
        if self.offset is not None:
            place = f"{place}+{self.offset:#x}" if place else f"offset {self.offset:#x}"
        return ": ".join(part for part in (self.file, place, self.cause) if part)


class FileError(PostlinkError):
    """A file cannot be read or written, or is not the kind of file that was asked for."""


class CorruptError(PostlinkError):
    """The bytes break the rules of their format."""


class UnsupportedError(PostlinkError):
    """The input may be valid, but its version, layout or target is unknown to this release."""


class AbsentError(PostlinkError):
    """What was asked for is not in the input. The message says how to get it."""


class LimitError(PostlinkError):
    """The input is past one of the adjustable limits."""


class UsageError(PostlinkError):
    """The request itself is wrong, such as an unknown table name."""


class PostlinkWarning(UserWarning):
    """The answer stands, but the user should know something about it."""


def warn(message: str) -> None:
    """Issue a `PostlinkWarning`, which the command line prints as one line on stderr."""
    warnings.warn(message, PostlinkWarning, stacklevel=3)
