"""Runs every example in the guides."""

import platform
import re
import shutil

import pytest

from kit import PROJECT, guides, kernels, layout_program, two_round
from kit.guides import but_for_figures, follow
from kit.kernel_editing import Editor
from kit.stack_programs import annotations, depth_of, hosted
from kit.tools import lacking, need
from postlink.demo import FOLDER

CLANG = {"clang": "clang-22", "clang++": "clang++-22 -ffile-compilation-dir=."}
#: The pages whose examples other files run.
ELSEWHERE = {"optimize", "api", "architecture", "size"}


@pytest.fixture
def page(request):
    """The text of the page that the test is named after."""
    return guides.read(f"docs/{request.node.name.removeprefix('test_').replace('_', '-')}.md")


@pytest.fixture
def demo(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "demo")


def need_to_build_and_record(*tools):
    if platform.machine() != "x86_64":
        lacking("an x86-64 machine")
    for tool in ("clang++-22", "ld.lld-22", *tools):
        need(tool)


def test_every_page_with_examples_is_run():
    pages = PROJECT.glob("docs/*.md")
    names = {p.stem for p in pages if guides.blocks(p.read_text(), *guides.RUNNABLE)}
    tested = {name.removeprefix("test_").replace("_", "-") for name in globals()}
    assert names - tested == ELSEWHERE


def test_output_that_differs_from_the_page_fails(demo):
    with pytest.raises(AssertionError, match="x86-64 ELF"):
        follow("```console\n$ postlink inspect parcels\nparcels: Mach-O\n...\n```", demo)


def test_commands(page, tmp_path):
    assert "_postlink_completion" in follow(f"{page}```sh\ncomplete -p\n```", tmp_path).stdout


def test_where_it_runs(page, demo):
    assert "warning:" not in follow(page, demo).stderr


def test_profiles(page, tmp_path):
    need_to_build_and_record("gcc")
    follow(page, tmp_path, but_for_figures)


def test_faster_program(page, tmp_path):
    need_to_build_and_record("make", "cmake", "llvm-bolt-22")
    (tmp_path / "src").symlink_to(PROJECT / "src")
    result = follow(page, tmp_path, but_for_figures)
    folder = tmp_path / "parcels"

    assert "warning:" not in guides.OF_A_BUSY_MACHINE.sub("", result.stderr)
    (_, figures), _ = guides.blocks(page, "text")
    assert but_for_figures(figures) in but_for_figures(result.stdout)
    # Nine recorded runs and four optimized programs.
    answers = re.findall(r".* parcels cost .*", result.stdout)
    assert (len(answers), len(set(answers))) == (13, 1)
    for program, files in (("out/profiled-laid-out", "layout"), ("build", "build")):
        parts = layout_program.hot_parts(folder / program / "parcels")
        clusters = re.findall(r"f (\S+).*\nc (.*)", (folder / files / "clusters.txt").read_text())
        assert len(clusters) >= 4  # The functions that the profile cannot inline.
        for name, blocks in clusters:
            assert parts[name] == [tuple(map(int, blocks.split()))]
    assert "fall_through" in result.stdout


def test_smaller_program(page, tmp_path, gtest):
    need_to_build_and_record()
    for source in two_round.converter().sources[0].parent.iterdir():
        shutil.copy(source, tmp_path)
    (tmp_path / "gtest").symlink_to(two_round.round_one(two_round.googletest(), "aarch64").parent)
    follow(page, tmp_path, but_for_figures, CLANG)
    assert (tmp_path / "round2/app").read_bytes() != (tmp_path / "round1/app").read_bytes()


# The program of which the page's second annotation file speaks.
DISPATCHER = """
BIG(on_tick, 200) BIG(on_button, 900) BIG(selftest, 2000)
int (*volatile handlers[])(int) = {on_tick, on_button, selftest};
KEEP int dispatch(int n) { return handlers[n](n) + 1; }
int main(void) { return dispatch(0); }
"""


def test_stack_budget(page, tmp_path):
    need("clang-22"), need("ld.lld-22")
    shutil.copytree(PROJECT / "docs/firmware", tmp_path / "docs/firmware")
    follow(page, tmp_path, aliases=CLANG)
    (_, whole), (_, fragment) = guides.blocks(page, "toml")
    assert whole == guides.read("docs/firmware/stack.toml")
    program = hosted(tmp_path / "dispatcher", DISPATCHER)
    result = depth_of(program, "dispatch", annotations=annotations(tmp_path, fragment))
    assert result.bounded
    assert [frame.function for frame in result.path] == ["dispatch", "on_tick"]


@pytest.mark.kernel
def test_kernel(page, tmp_path):
    need("apt-get"), need(kernels.BOLT)
    vmlinux = kernels.debian("6.12").vmlinux
    (tmp_path / "vmlinux").symlink_to(vmlinux)
    (tmp_path / "vmlinux.bolt").symlink_to(kernels.bolted("6.12"))
    # Debian rebuilds the kernel, so neither the page's addresses nor its sample rows last.
    move = " ".join(map(hex, Editor(vmlinux).move("__set_task_comm")))
    page = re.sub(r"(?<=echo )0x.*(?= > moves)", move, page)
    page = re.sub(r"^(0xffff|\w+_sites ).*\n", "", page, flags=re.M)
    follow(page, tmp_path, but_for_figures)


def test_recordings(page, demo):
    follow(page, demo)


def test_record(page, demo):
    need_to_build_and_record()
    assert re.search(r"^0 [1-9]\d* [1-9]\d*$", follow(page, demo, but_for_figures).stdout, re.M)


def test_sample_profiles(page, demo):
    need_to_build_and_record()
    follow(page, demo, but_for_figures, CLANG)
    assert b"_ZTV4Road" in (demo / "vtables.prof").read_bytes()


def test_many_inputs(page, demo):
    (demo / "recordings").mkdir()
    for day in ("monday", "tuesday"):
        shutil.copy(demo / "parcels.data", demo / f"recordings/{day}.data")
    totals = re.findall(r"^([\d,]+) samples", follow(page, demo).stdout, re.M)
    assert totals == ["1,154"] * 3


def test_report(page, demo):
    follow(page, demo)


def test_sql(page, demo):
    follow(page, demo)


def test_indirect_calls(page, tmp_path):
    need("gcc")
    follow(page, tmp_path)
