import pytest

from postlink.recordings.measures import measure_of_attrs, measure_of_text
from postlink.recordings.perf_layout import Attr

TIMER, DUMMY = Attr(type=1, config=0), Attr(type=1, config=9)
CYCLES_WITH_BRANCHES = Attr(type=0, config=0, branch_sample_type=8)
CACHE_MISSES = Attr(type=0, config=3)


@pytest.mark.parametrize(
    ("attrs", "measure"),
    [
        ([TIMER, DUMMY], "time"),
        ([CYCLES_WITH_BRANCHES], "time"),
        ([TIMER._replace(branch_sample_type=8)], "branches"),
        ([CACHE_MISSES], "events"),
        ([TIMER, CACHE_MISSES], "mixed"),
    ],
)
def test_the_event_decides(attrs, measure):
    assert measure_of_attrs(attrs) == measure


def test_text_may_name_its_event():
    assert measure_of_text(b"app 7 1.5: 250000 cpu-clock:u: 401000\n") == "time"
    assert measure_of_text(b"app 7 1.5: cpu-clock:u: 401000 0x4010/0x4020/P/-/-/0\n") == "branches"
    assert measure_of_text(b"401000 0x4010/0x4020/P/-/-/0\n") == "unknown"
    assert measure_of_text(b"PERF_RECORD_MMAP2 7/7: r-xp /src/branches/app\n") == "unknown"
