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
# The modules use only CPython's stable ABI, so one build serves this release and all later ones.
OLDEST_TAG, OLDEST_VERSION = "cp311", "0x030B0000"
# Stored as one vector, a cursor's two positions make each read wait several cycles for the last.
NO_PAIRING = "-fno-tree-slp-vectorize"
# Cython would advise, at each use, against the bounds checks that are kept on purpose.
DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "auto_pickle": False,
    "show_performance_hints": False,
}
QUIET = ["-Wno-sign-compare", "-Wno-unused-const-variable"]


def extension(name, source):
    return Extension(
        name,
        [str(source)],
        define_macros=[("Py_LIMITED_API", OLDEST_VERSION)],
        extra_compile_args=["-O2", "-g0", NO_PAIRING, *QUIET],
        py_limited_api=True,
    )


def compiled_modules():
    """A module is compiled if it imports Cython."""
    for path in sorted(SOURCE.rglob("*.py")):
        if re.search(rb"^(import|from) cython\b", path.read_bytes(), re.MULTILINE):
            yield extension(".".join(path.relative_to(SOURCE).with_suffix("").parts), path)


if __name__ == "__main__":  # Cython's worker processes may import this file.
    GENERATED.mkdir(parents=True, exist_ok=True)
    setup(
        ext_modules=cythonize(
            [*compiled_modules(), extension(SUPPORT, GENERATED / "_cython_support.c")],
            build_dir=str(GENERATED),
            include_path=[str(SOURCE)],
            nthreads=os.cpu_count(),
            shared_utility_qualified_name=SUPPORT,
            compiler_directives=DIRECTIVES,
        ),
        options={
            "build_ext": {"parallel": os.cpu_count()},
            "bdist_wheel": {"py_limited_api": OLDEST_TAG},
        },
    )
