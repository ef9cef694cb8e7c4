"""`--suggest`, and annotations that serve several builds."""

import re
import tomllib

import pytest

import postlink
from kit.firmware import depths, firmware
from kit.stack_programs import annotations, causes, depth_of
from kit.tools import cli, cli_error

SOURCE = """BIG(small, 8) BIG(large, 1000) int (*volatile hooks[])(int) = {small, large};
KEEP int fire(int n) { return hooks[n](1) + 1; } /* fires */
KEEP int b(int);
KEEP int c(int n) { return n ? c(n - 1) / b(n) : 1; }
int b(int n) { return n ? c(n) / b(n - 1) : 1; }
KEEP int grows(int n) { volatile char v[n]; v[0] = 1; return v[n / 2]; }
KEEP int boot(void) { return (*(int (**)(void))0x1fff0010)() + 1; }
int main(void) { return fire(one) + b(one) + grows(one) + boot(); }
void Reset_Handler(void) { main(); for (;;); }
__attribute__((section(".isr_vector"), used)) void *const vectors[] = {0, Reset_Handler};
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return firmware(tmp_path_factory.mktemp("gaps"), flags="-mcpu=cortex-m3 -g", source=SOURCE)


def test_one_suggestion_is_enough_for_a_bound(program, tmp_path):
    text = cli("stack", program, "--suggest").stdout
    lines = (program.parent / "app.c").read_text().splitlines()
    line = next(number for number, each in enumerate(lines, 1) if "fires" in each)
    assert f"app.c:{line} " in text
    assert tomllib.loads(text)["functions"]["fire"] == {"calls": ["small", "large"]}
    before, after = (
        depth_of(program, "main"),
        depth_of(program, "main", annotations=annotations(tmp_path, text)),
    )
    assert (after.bytes, causes(after)) == (before.bytes, causes(before))
    for blank, value in (("DEPTH", "3"), ("BYTES", "100"), (r"\[NAMES\]", "[]")):
        text = re.sub(rf"# (\w+) = {blank}", rf"\1 = {value}", text)
    notes = annotations(tmp_path, text)
    assert depth_of(program, "main", annotations=notes).bounded
    again = cli("stack", program, "--suggest", "--annotations", notes).stdout
    assert tomllib.loads(again) == {"include": [str(notes)]}
    assert "There is no gap" in again


def test_suggest_gates_nothing(program):
    for flag in ("--json", "--budget=1"):
        assert "leave out" in cli("stack", program, "--suggest", flag, status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "optional = true\nfunctions.absent.frame = 1\nfunctions.fire.calls = ['x', 'sm*', 'large']",
        "functions.absent = {frame = 1, optional = true}",
        "functions.fire = {never_calls = ['gone', 'boot'], recursion = 2, optional = true}",
        "tasks.absent.optional = true\ninterrupts = {levels = [['gone']], optional = true}",
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_is_optional_may_be_missing(program, tmp_path, text):
    root = depth_of(program, "fire", annotations=annotations(tmp_path, text))
    assert (root.bounded, root.path[-1].function) == (True, "large")


def test_an_optional_list_is_still_checked(program, tmp_path):
    notes = annotations(tmp_path, "functions.fire = {calls = ['small', 'larg'], optional = true}")
    assert causes(depth_of(program, "fire", annotations=notes)) == {("unlisted_target", "large")}


def test_includes(program, tmp_path):
    (tmp_path / "lib").mkdir()
    other = tmp_path / "lib/other.toml"
    other.write_text("include = '../stack.toml'\nfunctions.grows.frame = 300")
    notes = annotations(tmp_path, "include = ['lib/other.toml']\nfunctions.grows.frame = 200")
    assert depth_of(program, "grows", annotations=notes).path[0].bytes == 300
    other.write_text("functions.gorws.frame = 300")
    message = cli_error("stack", program, "--annotations", notes)
    assert "other.toml: functions.gorws: no function matches gorws; did you mean grows?" in message
    other.unlink()
    assert re.search(
        r"stack.toml: include: .*other.toml", cli_error("stack", program, "--annotations", notes)
    )


ROM = """functions.boot.calls = ['rom_erase']
functions.fire = {calls = ['small'], never_calls = ['large']}
functions.large.dismiss = true
[functions.rom_erase]
rom = true
"""


def test_a_callee_in_rom(program, tmp_path):
    root = depth_of(program, "boot", annotations=annotations(tmp_path, ROM))
    assert ("library_call", "rom_erase") in causes(root)
    notes = annotations(tmp_path, ROM + "frame = 500")
    root = depths(program, annotations=notes, roots="boot")[0]["boot"]
    assert (root.bounded, root.path[-1].function, root.path[-1].bytes) == (True, "rom_erase", 500)


def test_calls_takes_annotations(program, tmp_path):
    text = cli("calls", program, "boot", "fire", "--annotations", annotations(tmp_path, ROM)).stdout
    assert "rom_erase  [indirect, annotation]" in text
    assert "large" not in text
    notes = annotations(tmp_path, "functions.fire.never_calls = ['small']")
    with postlink.open(program) as binary:
        graph = postlink.call_graph(binary, annotations=notes)
        assert list(graph.callees("fire")["callee"]) == ["large"]
