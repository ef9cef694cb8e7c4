"""Samples that come from a few interrupts are not as good as their number."""

import pytest

import postlink
from kit.perf import Recording
from kit.tools import cli, run
from postlink.program.binary import image_of
from postlink.recordings.reading import read_counts

WARNING = "too few interrupts"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """With the branch of its loop."""
    source = tmp_path_factory.mktemp("loop") / "a.c"
    source.write_text('int main(void) { asm("head: nop; tail: jmp head"); }')
    flags = ("-g", "-no-pie", "-fbasic-block-address-map")
    run("clang-22", *flags, source, "-o", path := source.with_name("app"))
    found = {row.split()[-1]: row.split()[0] for row in run("nm", path).stdout.splitlines()}
    return path, (int(found["tail"], 16), int(found["head"], 16))


def recorded(path, program, sizes):
    recording = Recording().load(program[0])
    for number, size in enumerate(sizes):
        recording.sample(branches=[program[1]] * 4, time=1_000_000 + number, times=size)
    return recording.write(path)


@pytest.mark.parametrize(
    ("sizes", "effective"),
    [([1] * 400, 400), ([40] * 10, 10), ([300, *[1] * 100], 1.776), ([10] * 40, 40)],
)
def test_a_large_burst_counts_as_one_moment(program, tmp_path, sizes, effective):
    data = recorded(tmp_path / "data", program, sizes)
    for paths, factor in (([data], 1), ([data, data], 2), ([f"7,{data}"], 1)):
        found = read_counts(image_of(postlink.open(program[0])).file, paths).bursts.effective
        assert found == pytest.approx(factor * effective, rel=0.001)


@pytest.mark.parametrize(
    "command",
    [
        "hot DATA",
        "hot APP DATA",
        "annotate APP DATA",
        "layout APP DATA --bolt OUT",
        "profgen --binary APP DATA -o OUT",
        "report APP --recording DATA -o OUT",
    ],
)
def test_each_command_warns_of_few_moments(program, tmp_path, command):
    for sizes, warns in (([40] * 10, True), ([10] * 40, False)):
        data = recorded(tmp_path / "data", program, sizes)
        names = {"APP": program[0], "DATA": data, "OUT": tmp_path / "out"}
        said = cli(*(names.get(word, word) for word in command.split())).stderr
        assert said.count(WARNING) == warns
