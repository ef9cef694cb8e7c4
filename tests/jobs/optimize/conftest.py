import shutil

import pytest

from kit import PROGRAMS
from kit.tools import need


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A small program with a library, and build files for several tools, as the current folder."""
    need("make"), need("clang-22"), need("ld.lld-22")
    folder = shutil.copytree(PROGRAMS / "words", tmp_path / "my words")
    monkeypatch.chdir(folder)
    return folder
