"""Pins what programs and scripts are written against: names, flags, columns and JSON keys.

After adding any, run this with POSTLINK_UPDATE=1. That only ever adds lines to interface.txt,
since what has been released may not be taken away. It also rewrites docs/commands.md.
"""

import dataclasses
import inspect
import io
import json
import os
from pathlib import Path

import click
import pytest

import postlink
from kit import PROJECT
from kit.cgdata_inputs import compile_pair
from kit.commands import commands
from kit.kernel_editing import Editor
from kit.small_kernel import build_kernel
from kit.tools import cli, cli_json
from postlink.cli.main import TASKS, main
from postlink.demo import PROGRAM, RECORDING
from postlink.jobs.optimize.loop import Optimization
from postlink.jobs.optimize.render import write_as_json
from postlink.jobs.optimize.timing import compare

#: A result with every part, which would take minutes to get from real builds.
OPTIMIZED = Optimization("speed", "clang", timing=compare([2.0] * 10, [1.0] * 10))
PINNED = Path(__file__).with_name("interface.txt")
DOCS = PROJECT / "docs"
UPDATE = os.environ.get("POSTLINK_UPDATE")
OFFERED_METHODS = {
    "Binary": "close has_table lookup table",
    "Table": "take to_arrow to_pandas to_polars",
}


def signature(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"call {name}: {parameter.name} {place}{default}"


def library():
    for name in postlink.__all__:
        yield f"name {name}"
        value = getattr(postlink, name)
        if inspect.isfunction(value) or dataclasses.is_dataclass(value):
            yield from signature(name, value)
        for method in OFFERED_METHODS.get(name, "").split():
            yield from signature(f"{name}.{method}", getattr(value, method))


def flags():
    for context in commands():
        for option in context.command.params:
            if isinstance(option, click.Option):
                for flag in option.opts + option.secondary_opts:
                    yield f"flag {context.command_path} {flag}"
                for choice in getattr(option.type, "choices", ()):
                    yield f"flag {context.command_path} {option.opts[-1]} {choice}"


def attributes(path, value):
    """The fields of a result, the columns of its tables, and the keys of JSON, all the way down."""
    if isinstance(value, postlink.Table):
        parts = dict.fromkeys(value.columns)
    elif dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, list):
        yield from (line for item in value for line in attributes(path, item))
        return
    else:
        parts = value if isinstance(value, dict) else {}
    for name, part in parts.items():
        yield f"{path}.{name}"
        yield from attributes(f"{path}.{name}", part)


def results(folder):
    kernel, objects = build_kernel(folder), compile_pair(folder, "aarch64-linux")
    program = postlink.open(PROGRAM)
    for binary in (program, postlink.open(kernel), postlink.open(objects[0])):
        for name in postlink.inspect(binary).tables:
            yield from attributes(f"table {name}", binary.table(name))
    for (name,) in postlink.sql(program, "SHOW TABLES", RECORDING):
        yield from attributes(f"table {name}", postlink.sql(program, f"FROM {name}", RECORDING))

    profile, clusters = folder / "profile", folder / "clusters"
    postlink.write_sample_profile(postlink.sample_profile(program, RECORDING), profile)
    postlink.write_clusters(postlink.plan_layout(program, RECORDING), clusters)
    for name, result in {
        "lookup": [program.lookup([0]), postlink.open(kernel).lookup([0])],
        "inspect": postlink.inspect(program),
        "diff": postlink.diff(program, program),
        "hot": postlink.hot(program, RECORDING),
        "annotate": postlink.annotate(program, RECORDING),
        "why": postlink.why(program, "find_zone"),
        "check_profile": postlink.check_profile(program, profile=profile, clusters=clusters),
        "diff_profiles": postlink.diff_profiles(postlink.open(profile), postlink.open(profile)),
        "largest_frames": postlink.largest_frames(program),
        "optimize": OPTIMIZED,
        "flow_graphs": postlink.flow_graphs(program, RECORDING),
        "plan_layout": postlink.plan_layout(program, RECORDING),
        "bolt_profile": postlink.bolt_profile(program, RECORDING),
        "stack_depths": postlink.stack_depths(program),
        "codegen_report": postlink.codegen_report(objects),
        "verify_kernel": postlink.verify_kernel(postlink.open(kernel)),
        "kernel_sites": postlink.kernel_sites(postlink.open(kernel), "write_file"),
    }.items():
        yield from attributes(f"result {name}", result)

    spots = postlink.hotspots(RECORDING, [program])
    for name in ("functions", "lines", "files"):
        yield from attributes(f"result hotspots.{name}", getattr(spots, name))
    write_as_json(OPTIMIZED, document := io.BytesIO())
    yield from attributes("json optimize", json.loads(document.getvalue()))

    editor = Editor(kernel)
    editor.write(editor.address("write_file"), bytes(16))
    for name, arguments in {
        "inspect": [PROGRAM, kernel, objects[0]],
        "diff": [PROGRAM, kernel],
        "layout": [PROGRAM, RECORDING],
        "stack": [PROGRAM, "--budget=1"],
        "annotate": [PROGRAM, RECORDING],
        "why": [PROGRAM, "find_zone"],
        "profile check": [PROGRAM, "--profile", profile, "--clusters", clusters],
        "calls": [PROGRAM],
        "calls --cycles": [PROGRAM],
        "calls --unreachable": [PROGRAM],
        "calls --path": [PROGRAM, "main", "find_zone"],
        "cgdata --report": objects,
        "kernel verify": [editor.save(folder / "broken")],
    }.items():
        document = cli_json(*name.split(), "--json", *arguments, status=None)
        yield from attributes(f"json {name}", document)


def check_pinned(kinds, lines):
    everything = set(PINNED.read_text().splitlines())
    pinned, current = {line for line in everything if line.split()[0] in kinds}, set(lines)
    assert sorted(pinned - current) == [], "these were released, and must keep working"
    if UPDATE:
        PINNED.write_text("".join(f"{line}\n" for line in sorted(everything | current)))
    else:
        assert sorted(current - pinned) == [], "these are new; if they are for good, pin them"


def test_names_and_flags():
    check_pinned({"name", "call", "flag"}, [*library(), *flags()])


def test_columns_and_keys(tmp_path):
    check_pinned({"table", "result", "json"}, results(tmp_path))


def test_every_name_is_documented():
    manual = (DOCS / "api.md").read_text()
    assert [name for name in postlink.__all__ if f"`{name}" not in manual] == []


def test_every_command_is_listed_with_an_example():
    listed = [name for names in TASKS.values() for name in names]
    assert sorted(listed) == sorted(main.list_commands(None))
    for context in commands():
        assert f"  {context.command_path}" in context.get_help().partition("Example")[2]


def test_the_command_reference_is_current():
    page = DOCS / "commands.md"
    text = page.read_text().partition("\n## postlink ")[0]
    for context in commands():
        text += f"\n## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
    if UPDATE:
        page.write_text(text)
    assert page.read_text() == text


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("postlink ins", "inspect"),
        ("postlink dump stack", "stack_sizes"),
        ("postlink kernel v", "verify"),
    ],
)
def test_shell_completion(line, expected):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    environment = os.environ | words | {"_POSTLINK_COMPLETE": "bash_complete"}
    assert cli(env=environment).stdout == f"plain,{expected}\n"
