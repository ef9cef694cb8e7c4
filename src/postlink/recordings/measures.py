"""What a count of samples is a measure of, which depends on the event that took them."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

from postlink.recordings import perf_layout as perf

Measure: TypeAlias = Literal["time", "branches", "events", "mixed", "unknown"]

MEANINGS: dict[Measure, str] = {
    "time": "Samples measure CPU time.",
    "branches": "Samples count taken branches, not time.",
    "events": "Samples count an event that is no clock, so they are not time.",
    "mixed": "Samples of different events are added together, so they are not time.",
    "unknown": "The recording does not name its event, so samples may not be time.",
}

_HARDWARE, _SOFTWARE = perf.TYPE_HARDWARE, perf.TYPE_SOFTWARE
_CPU_CLOCK, _DUMMY = (_SOFTWARE, perf.SOFTWARE_CPU_CLOCK), (_SOFTWARE, perf.SOFTWARE_DUMMY)
_BRANCH_INSTRUCTIONS = (_HARDWARE, perf.HARDWARE_BRANCHES)
_CYCLES = ((_HARDWARE, perf.HARDWARE_CYCLES), (_HARDWARE, perf.HARDWARE_REFERENCE_CYCLES))
_CLOCKS = (_CPU_CLOCK, (_SOFTWARE, perf.SOFTWARE_TASK_CLOCK), *_CYCLES)
#: On a hybrid CPU, the upper half of a generic event's number says which kind of core.
_EVENT_MASK = 0xFFFFFFFF
_NAMED_EVENT = re.compile(
    rb" (?:cpu\w*/)?(cpu-clock|task-clock|(?:cpu-|ref-)?cycles|branches|br_inst_retired)"
    rb"(?:[:/.][\w:/.=,]*)?:\s"
)
_BRANCH_ENTRY = re.compile(rb"0x[0-9a-f]+/0x[0-9a-f]+/")


def measure_of_attrs(attrs: Iterable[perf.Attr]) -> Measure:
    events = (((a.type, a.config & _EVENT_MASK), a) for a in attrs)
    return combined(_of_event(event, attr) for event, attr in events if event != _DUMMY)


def _of_event(event: tuple[int, int], attr: perf.Attr) -> Measure:
    # Linux gives a timer no branch stacks. Only `postlink record` does, and it samples by branches.
    if event == _BRANCH_INSTRUCTIONS or (event == _CPU_CLOCK and attr.branch_sample_type):
        return "branches"
    return "time" if event in _CLOCKS else "events"


def measure_of_text(start: bytes) -> Measure:
    """By the first event that the text of `perf script` names."""
    if not (event := _NAMED_EVENT.search(start)):
        return "unknown"
    is_ours = event[1] == b"cpu-clock" and _BRANCH_ENTRY.search(start)
    return "branches" if is_ours or event[1].startswith(b"br") else "time"


def combined(measures: Iterable[Measure]) -> Measure:
    distinct = set(measures)
    if not distinct or "unknown" in distinct:
        return "unknown"
    return distinct.pop() if len(distinct) == 1 else "mixed"
