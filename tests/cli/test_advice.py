"""Advice names flags that its reader can pass: those of their compiler, command or function."""

import click
import pytest

import postlink
from kit.commands import commands
from kit.elf import Elf
from kit.tools import cli, cli_error, cli_json, run
from postlink.cli import options
from postlink.demo import PROGRAM

CLANG_FLAGS = (" -fbasic-block", " -fstack-size", " -fexperimental", "-gline-tables", " -mllvm")


def built_by(path, comment, *sections):
    elf = Elf()
    elf.code(bytes(16))
    elf.symbol("f", 0x1000, 16)
    for name in (".comment", *sections):
        elf.section(name, comment)
    return elf.write(path)


@pytest.mark.parametrize(
    ("comment", "sections", "expected"),
    [
        (b"GCC: (Debian) 12\0", [], "but GCC, which built the file, cannot"),
        (b"GCC: 12\0clang version 9\0rustc version 1.95\0", [], "-Cllvm-args=-basic-block-address"),
        (b"GCC: 12\0", [".go.buildinfo"], "but Go, which built the file, cannot"),
    ],
)
def test_other_compilers_get_no_clang_flag(tmp_path, comment, sections, expected):
    path = built_by(tmp_path / "app", comment, *sections)
    told = [*cli_json("inspect", "--json", path)[0]["absent"].values()]
    told += [cli_error("dump", table, path) for table in ("blocks", "outline_tree")]
    told.append(cli_error("profgen", "--binary", path, path, "-o", "-", status=1))
    assert expected in told[0]
    assert [line for line in told if any(flag in line for flag in CLANG_FLAGS)] == []


def test_an_unsigned_file_gets_advice_with_its_condition(tmp_path):
    told = cli_error("dump", "blocks", built_by(tmp_path / "app", b"\0"))
    assert "if clang builds it, compile with clang -fbasic-block-address-map" in told


def test_a_library_caller_is_told_the_keyword(tmp_path):
    run("strip", PROGRAM, "-o", tmp_path / "app")
    assert "as --debug-binary" in cli("hot", tmp_path / "app", f"{PROGRAM}.data").stderr
    with pytest.warns(postlink.PostlinkWarning, match="as debug_binary="):
        postlink.hot(postlink.open(tmp_path / "app"), f"{PROGRAM}.data")
    with pytest.raises(postlink.AbsentError, match="give recordings="):
        postlink.sql(postlink.open(PROGRAM), "FROM function_samples")


def single_inputs():
    for context in commands():
        for option in context.command.params:
            is_input = isinstance(option, click.Option) and option.type is options.PATH
            if is_input and not option.multiple:
                yield context, option.opts[-1]


@pytest.mark.parametrize(("context", "flag"), list(single_inputs()))
def test_no_repeated_input_is_dropped(context, flag):
    count = next(option.nargs for option in context.command.params if flag in option.opts)
    with pytest.raises(click.UsageError, match=f"{flag} is given 2 times"):
        words = [flag, *"a" * count, flag, *"b" * count]
        context.command.make_context(context.info_name, words, context.parent)
