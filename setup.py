"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCE = Path("src")
GENERATED = Path("build/cython")
# Cython's support code for array views is built once here, not into every module.
SUPPORT = "postlink.core._cython_support"


def extension(name, source):
    return Extension(name, [str(source)], extra_compile_args=["-O2", "-g0", "-Wno-sign-compare"])


def compiled_modules():
    """A module is compiled if it imports Cython."""
    for path in sorted(SOURCE.rglob("*.py")):
        if re.search(rb"^(import|from) cython\b", path.read_bytes(), re.MULTILINE):
            yield extension(".".join(path.relative_to(SOURCE).with_suffix("").parts), path)


GENERATED.mkdir(parents=True, exist_ok=True)
setup(
    ext_modules=cythonize(
        [*compiled_modules(), extension(SUPPORT, GENERATED / "_cython_support.c")],
        build_dir=str(GENERATED),
        include_path=[str(SOURCE)],
        shared_utility_qualified_name=SUPPORT,
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
