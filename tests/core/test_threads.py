import itertools
import threading

import pytest

from postlink.core import threads
from postlink.core.errors import FileError
from postlink.core.files import map_file, watching_mapped_files
from postlink.core.threads import on_one_core, ordered_map, usable_cores


@pytest.fixture(params=[1, 3])
def cores(request, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: request.param)
    return request.param


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_results_keep_their_order(cores, count):
    assert list(ordered_map(str, range(count))) == list(map(str, range(count)))


def test_looks_only_a_little_ahead_and_leaves_no_thread(cores):
    before, items = threading.active_count(), itertools.count()
    results = ordered_map(str, items)
    assert next(results) == "0"
    results.close()
    assert next(items) <= 2 * cores
    assert threading.active_count() <= before


def test_the_first_fault_in_order_is_raised(cores):
    with pytest.raises(ValueError, match="first"):
        list(ordered_map(int, ["1", "first", "second"]))


def test_a_fault_of_the_items_follows_the_results_before_it(cores):
    results = ordered_map(str, map(int, ["1", "2", "bad"]))
    assert [next(results), next(results)] == ["1", "2"]
    with pytest.raises(ValueError, match="bad"):
        next(results)


def test_a_worker_starts_no_threads():
    assert list(ordered_map(lambda _: usable_cores(), range(3))) == [1, 1, 1]
    with on_one_core():
        assert usable_cores() == 1


def test_a_file_that_a_thread_maps_is_watched(cores, tmp_path):
    def cut_and_read(name):
        (tmp_path / name).write_bytes(b"x" * 100_000)
        data = map_file(tmp_path / name)
        (tmp_path / name).write_bytes(b"")
        return data[-1]

    with pytest.raises(FileError, match="cut or rewritten"), watching_mapped_files():
        list(ordered_map(cut_and_read, "abc"))
