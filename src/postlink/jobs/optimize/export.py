"""The flags of the winning build, as files with which later builds need no postlink."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from postlink.core.files import output_file
from postlink.jobs.optimize.project import Flags
from postlink.jobs.optimize.tree import SourceTree

_MAKE = """\
# Written by postlink optimize, for {compiler}. Include it in the Makefile, or run, in the folder
# where postlink ran:  make -f Makefile -f THIS-FILE
# POSTLINK_LAYOUT=0 leaves the layout out, and 1 keeps it even if the source has changed.
POSTLINK_DIR := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
export POSTLINK_SOURCE ?= $(CURDIR)
POSTLINK_CFLAGS := {compile}
POSTLINK_LDFLAGS := {link}
{guard}\
ifneq ($(POSTLINK_LAYOUT),0)
POSTLINK_CFLAGS += {layout_compile}
POSTLINK_LDFLAGS += {layout_link}
endif
# Each sub-make reads this file before its own, so the flags are added only as a recipe runs.
export MAKEFILES := $(sort $(MAKEFILES) $(abspath $(lastword $(MAKEFILE_LIST))))
%: private override CFLAGS += $(POSTLINK_CFLAGS)
%: private override CXXFLAGS += $(POSTLINK_CFLAGS)
%: private override LDFLAGS += $(POSTLINK_LDFLAGS)
"""
_CMAKE = """\
# Written by postlink optimize, for {compiler}. include() it before the targets, or configure with
# -DCMAKE_PROJECT_INCLUDE=THIS-FILE
# POSTLINK_LAYOUT=OFF leaves the layout out, and ON keeps it even if the source has changed.
include_guard(GLOBAL)
set(POSTLINK_DIR "${{CMAKE_CURRENT_LIST_DIR}}")
if(NOT DEFINED POSTLINK_SOURCE)
  get_filename_component(POSTLINK_SOURCE "${{CMAKE_SOURCE_DIR}}/{up}" ABSOLUTE)
endif()
add_compile_options({compile})
add_link_options({link})
{guard}\
if(POSTLINK_LAYOUT OR NOT DEFINED POSTLINK_LAYOUT)
  add_compile_options({layout_compile})
  add_link_options({layout_link})
endif()
"""
# A layout of blocks fits one source only. On another it slows the program, or stops the compiler.
_SUMS = "sources.sha256"
_CHECK_SUMS = "sha256sum --check --status --ignore-missing"
_CHANGED = "postlink: the {} has changed, so the layout is left out; optimize again to renew it"
_MAKE_GUARD = f"""\
ifndef POSTLINK_LAYOUT
export POSTLINK_LAYOUT := $(shell cd "$(POSTLINK_SOURCE)" && \\
  {_CHECK_SUMS} "$(POSTLINK_DIR)/{_SUMS}" && echo 1 || echo 0)
ifeq ($(POSTLINK_LAYOUT),0)
$(warning {_CHANGED.format("source")})
endif
endif
"""
_CMAKE_GUARD = f"""\
if(NOT DEFINED POSTLINK_LAYOUT)
  file(STRINGS "${{POSTLINK_DIR}}/{_SUMS}" postlink_sources ENCODING UTF-8)
  list(TRANSFORM postlink_sources REPLACE "^[0-9a-f]+  " "${{POSTLINK_SOURCE}}/")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${{postlink_sources}})
  execute_process(COMMAND {_CHECK_SUMS} "${{POSTLINK_DIR}}/{_SUMS}"
    WORKING_DIRECTORY "${{POSTLINK_SOURCE}}" RESULT_VARIABLE postlink_changed)
  if(postlink_changed)
    set(POSTLINK_LAYOUT OFF)
    message(WARNING "{_CHANGED.format("source")}")
  elseif(NOT "${{CMAKE_BUILD_TYPE}}" STREQUAL "BUILD-TYPE")
    set(POSTLINK_LAYOUT OFF)
    message(WARNING "{_CHANGED.format("build type")}")
  endif()
endif()
"""
_CARGO = """\
# Written by postlink optimize. Use it as:  {environment}cargo build --release --config THIS-FILE
# rustc runs in many folders, so the paths are absolute: change them if the files move.
[build]
rustflags = {flags}
"""
_BOLT = """\
#!/bin/sh
# Written by postlink optimize. Run it after a build with the flags beside it, in the folder where
# postlink ran. Arguments, if any, take the place of the linked files' paths, in order.
# Strip the results with llvm-strip: GNU strip and objcopy break what BOLT wrote.
set -e
POSTLINK_DIR=$(dirname "$0")
"""
_GCC_PREFIX = re.compile(r'(?<=-fprofile-prefix-path=)[^"]*')
_FILES = ("flags.mk", "flags.cmake", "cargo.toml", "bolt.sh")
_PARTS = ("compile", "link", "layout_compile", "layout_link")


class Provenance(NamedTuple):
    """What the flags were made for."""

    compiler: str
    tree: SourceTree
    #: Once any of these has changed, a build leaves the layout out.
    sources: Sequence[Path] = ()


def remove_flags(output: Path) -> None:
    """Those of an earlier run, which name profiles that this one replaces."""
    for path in (output / name for name in _FILES):
        if path.is_file() and b"Written by postlink" in path.read_bytes():
            path.unlink()


def write_flags(flags: Flags, output: Path, made_for: Provenance) -> list[Path]:
    if flags.family == "rustc":
        texts = {"cargo.toml": _for_cargo(flags)}
    else:
        texts = {
            "flags.mk": _for_makefile(flags, output, made_for),
            "flags.cmake": _for_cmake_lists(flags, output, made_for),
        }
    if made_for.sources:
        _write_sums(made_for, output / _SUMS)
    if flags.rewrite:
        texts["bolt.sh"] = _for_bolt(flags, output)
    for name, text in texts.items():
        with output_file(output / name) as stream:
            stream.write(text.encode(errors="surrogateescape"))
    return [output / name for name in texts]


def _for_makefile(flags: Flags, output: Path, made_for: Provenance) -> str:
    names = _variables(output, made_for.tree)
    parts = {part: _spelled(getattr(flags, part), names, "$({})", _for_make) for part in _PARTS}
    return _MAKE.format(
        compiler=made_for.compiler, guard=_MAKE_GUARD * bool(made_for.sources), **parts
    )


def _for_cmake_lists(flags: Flags, output: Path, made_for: Provenance) -> str:
    tree = made_for.tree
    names = _variables(output, tree)
    parts = {part: _spelled(getattr(flags, part), names, "${{{}}}", _for_cmake) for part in _PARTS}
    if tree.cmake_source:  # GCC finds an object's counts by its path from there.
        parts = {p: _GCC_PREFIX.sub("${CMAKE_BINARY_DIR}", text) for p, text in parts.items()}
    # Where the build was not CMake's, its type is not known, and any will do.
    build_type = tree.build_type if tree.cmake_source else "${CMAKE_BUILD_TYPE}"
    guard = _CMAKE_GUARD.replace("BUILD-TYPE", build_type) * bool(made_for.sources)
    up = os.path.relpath(tree.source, tree.cmake_source or tree.source)
    return _CMAKE.format(compiler=made_for.compiler, guard=guard, up=up, **parts)


def _variables(output: Path, tree: SourceTree) -> dict[str, str]:
    """By folder, the variable that holds it in the files for Make and CMake."""
    return {str(output): "POSTLINK_DIR", str(tree.source): "POSTLINK_SOURCE"}


def _write_sums(made_for: Provenance, path: Path) -> None:
    with output_file(path) as stream:
        for source in made_for.sources:
            digest = hashlib.sha256(source.read_bytes()).hexdigest()
            stream.write(
                os.fsencode(f"{digest}  {os.path.relpath(source, made_for.tree.source)}\n")
            )


def _spelled(
    words: list[str], names: dict[str, str], variable: str, quote: Callable[[str], str]
) -> str:
    """With variables for the folders in `names`, so that the files serve in another checkout."""
    folders = re.compile(f"(?<==)(?:{'|'.join(map(re.escape, names))})(?=/|$)")
    portable = [folders.sub(lambda found: variable.format(names[found[0]]), word) for word in words]
    # CMake drops a word that it has seen before, so an option stays with its value.
    return " ".join(map(quote, re.findall(r"(?:-mllvm\0)?[^\0]+", "\0".join(portable))))


def _for_make(option: str) -> str:
    return f'"{option}"' if "$" in option else option.replace("\0", " ")


def _for_cmake(option: str) -> str:
    return '"SHELL:{} {}"'.format(*option.split("\0")) if "\0" in option else f'"{option}"'


def _for_cargo(flags: Flags) -> str:
    words = [word for part in _PARTS for word in getattr(flags, part)]
    environment = "".join(f"{name}={value} " for name, value in flags.environment.items())
    return _CARGO.format(
        environment=environment, flags=json.dumps(words, indent=2, ensure_ascii=False)
    )


def _for_bolt(flags: Flags, output: Path) -> str:
    lines = []
    for number, (path, (tool, *words)) in enumerate(flags.rewrite.items(), 1):
        linked = Path(path).relative_to(Path.cwd()) if path.startswith(f"{Path.cwd()}/") else path
        options = shlex.join(word.replace(f"={output}/", "=\0/") for word in words)
        options = options.replace("\0", "'\"$POSTLINK_DIR\"'")
        lines += [
            f"file=${{{number}:-{shlex.quote(str(linked))}}}",
            f'{shlex.quote(Path(tool).name)} "$file" -o "$file.bolt" {options}',
            'cat "$file.bolt" > "$file"  # Not mv: Cargo has a second link to the file.',
            'rm "$file.bolt"',
        ]
    return _BOLT + "".join(f"{line}\n" for line in lines)
