"""Runs every command in docs/faster-program.md, as a reader would."""

import platform
import re
import shlex
import sys
from pathlib import Path

from tests.layout import programs
from tests.support.tools import POSTLINK, lacking, need, run

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/faster-program.md").read_text()


def code(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.M | re.S))


def without_figures(text):
    return re.sub(r" *[-+]?\d[\d,.]*", " N", text)


def test_the_guide_works(tmp_path):
    if platform.machine() != "x86_64":
        lacking("an x86-64 machine")
    for tool in ("make", "cmake", "clang++-22", "ld.lld-22", "llvm-bolt-22"):
        need(tool)
    (tmp_path / "src").symlink_to(ROOT / "src")
    script = f'postlink() {{ {shlex.join(POSTLINK)} "$@"; }}\n{code("sh")}'
    result = run("sh", "-ec", script, cwd=tmp_path)
    folder = tmp_path / "parcels"

    assert "warning:" not in result.stderr
    assert without_figures(code("text")) in without_figures(result.stdout)
    # Five recorded runs and four optimized programs.
    answers = re.findall(r".* parcels cost .*", result.stdout)
    assert (len(answers), len(set(answers))) == (9, 1)
    for program, files in (("out/profiled-laid-out", "layout"), ("build", "build")):
        parts = programs.hot_parts(folder / program / "parcels")
        clusters = re.findall(r"f (\S+).*\nc (.*)", (folder / files / "clusters.txt").read_text())
        assert len(clusters) >= 4  # The functions that the profile cannot inline.
        for name, blocks in clusters:
            assert parts[name] == [tuple(map(int, blocks.split()))]
    assert "fall_through" in run(sys.executable, "-c", code("python"), cwd=folder).stdout
