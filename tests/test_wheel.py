"""What users install: the wheel that `make wheel` left in dist, and the same for AArch64."""

import os
import sys
import tarfile
from pathlib import Path

import pytest

from kit import PROJECT
from kit.apt import Apt
from kit.corpus import kept
from kit.tools import cli, run
from postlink.demo import PROGRAM, RECORDING

pytestmark = pytest.mark.wheel

MOST_BYTES = 130_000_000
UV = Path(sys.executable).with_name("uv")


def released(pattern):
    [path] = (PROJECT / "dist").glob(pattern)
    return path


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A fresh environment with the wheel. With no PATH, pip can find no compiler."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    wheel = released("*-cp311-abi3-manylinux*.whl")
    run(*pip, "install", "--only-binary", ":all:", wheel, env={**os.environ, "PATH": ""})
    return folder


def test_the_demo_runs_from_the_wheel(installed):
    shown = run(installed / "bin/postlink", "demo", cwd=installed, env={}).stdout
    tour, _, place = shown.partition("The program, its source")
    assert cli("demo").stdout.startswith(tour)
    assert str(installed) in place


def test_the_wheel_has_every_data_file(installed):
    [package] = installed.glob("lib/*/site-packages/postlink")
    tracked = run("git", "ls-files", cwd=PROJECT / "src/postlink").stdout.splitlines()
    assert len(tracked) > 100
    assert [name for name in tracked if not (package / name).exists()] == []


def test_the_size_of_an_install(installed):
    on_disk = run("du", "--summarize", "--block-size=1", installed / "lib").stdout.split()[0]
    assert int(on_disk) <= MOST_BYTES


def aarch64_system():
    """The root of Debian's Python for AArch64, with its headers."""
    with kept("aarch64/root") as root:
        if not root.exists():
            apt = Apt(root.with_name("apt"), "arm64")
            packages = apt.download_with_dependencies("python3.11", "libstdc++6")
            for package in (*packages, *apt.download("libpython3.11-dev")):
                run("dpkg-deb", "-x", package, root.with_name("unpacking"))
            root.with_name("unpacking").rename(root)
    return root


@pytest.fixture(scope="module")
def on_aarch64(tmp_path_factory):
    """Cross-compiles the source archive, and runs that postlink under qemu-user."""
    folder, root = tmp_path_factory.mktemp("aarch64"), aarch64_system()
    with tarfile.open(released("*.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    [source] = folder.iterdir()
    compiler = "clang-22 --target=aarch64-linux-gnu"
    cross = {
        "CC": compiler,
        "CFLAGS": f"-I{root}/usr/include/python3.11 -idirafter {root}/usr/include",
        "LDSHARED": f"{compiler} -fuse-ld=lld -shared",
        "_PYTHON_HOST_PLATFORM": "linux-aarch64",
    }
    run(sys.executable, "-m", "build", "--wheel", "-n", source, env={**os.environ, **cross})
    [wheel] = source.glob("dist/*-abi3-linux_aarch64.whl")
    target = ("--python-platform", "aarch64-manylinux_2_36", "--python-version", "3.11")
    run(UV, "pip", "install", *target, "--no-build", "--target", folder / "packages", wheel)
    python = ("qemu-aarch64", "-L", root, root / "usr/bin/python3.11")
    paths = {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": str(folder / "packages")}
    return lambda *words: run(*python, "-m", "postlink", *words, text=False, env=paths).stdout


def test_the_demo_runs_on_aarch64(on_aarch64):
    tour = on_aarch64("demo").decode().partition("The program, its source")[0]
    assert "repair_postcode" in tour
    assert cli("demo").stdout.startswith(tour)


@pytest.mark.parametrize(
    "command",
    [
        "readobj --bb-addr-map --call-graph-info --stack-sizes GTEST",
        "stack PROGRAM --json",
        "profgen --binary PROGRAM RECORDING -o -",
        "layout PROGRAM RECORDING --clusters -",
    ],
)
def test_aarch64_gives_the_same_bytes(on_aarch64, gtest, command):
    """There `char` is unsigned, and multiplications may be fused with additions."""
    files = {"PROGRAM": PROGRAM, "RECORDING": RECORDING, "GTEST": gtest}
    words = [files.get(word, word) for word in command.split()]
    assert on_aarch64(*words) == cli(*words, text=False).stdout != b""
