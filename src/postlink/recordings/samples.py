"""Older names for what is in `counts` and `reading`."""

from typing import Any

from postlink.recordings import reading
from postlink.recordings.counts import BAD_RANGE as BAD_RANGE
from postlink.recordings.counts import OUTSIDE as OUTSIDE
from postlink.recordings.counts import Branches as Branches
from postlink.recordings.counts import Counts
from postlink.recordings.counts import Ips as Ips
from postlink.recordings.counts import Ranges as Ranges
from postlink.recordings.counts import Remainder as Remainder
from postlink.recordings.counts import Traces as Traces
from postlink.recordings.target import MappedFile as MappedFile

SampleCounts = Counts


def read_counts(image: Any, *arguments: Any, **options: Any) -> Counts:
    return reading.read_counts(image.file, *arguments, **options)
