import sys
from typing import Any

import click
from click.core import ParameterSource

import postlink
from postlink.cli import options
from postlink.cli.drop_in import DropIn
from postlink.core.progress import stop_showing

_COUNT = click.IntRange(min=0)
#: The fields of `MergeCosts`, and each one's type and help.
_COSTS: dict[str, tuple[Any, str]] = {
    "min_merges": (_COUNT, "Fewest functions in a group (2)."),
    "min_instrs": (_COUNT, "Fewest instructions in a function (1)."),
    "max_params": (_COUNT, "Most parameters to add (no limit)."),
    "skip_no_params": (bool, "Leave identical functions to the linker (true)."),
    "inst_overhead": (float, "Benefit of removing an instruction (1.2)."),
    "param_overhead": (float, "Cost of passing a parameter (2.0)."),
    "call_overhead": (float, "Cost of a thunk's call (1.0)."),
    "extra_threshold": (float, "Added to the cost of each group (0.0)."),
}
_WEIGHING = (*_COSTS, "baseline", "arch", "jobs", "cluster", "keep_going")
#: The actions, and which of the options that llvm-cgdata lacks each one takes.
_ACTIONS = {
    "merge": (*_WEIGHING, "output_version", "combined_hash"),
    "convert": ("output_version",),
    "show": (),
    "report": (*_WEIGHING, "as_json", "top"),
}


def _cost_options(command: options.F) -> options.F:
    for name, (kind, text) in reversed(_COSTS.items()):
        flag = f"--global-merging-{name.replace('_', '-')}"
        metavar = "BOOL" if kind is bool else "N"
        command = click.option(flag, name, type=kind, metavar=metavar, help=text)(command)
    return command


@click.command("cgdata", cls=DropIn)
@click.argument("inputs", metavar="FILE...", type=options.PATH, nargs=-1, required=True)
@click.option("-m", "--merge", is_flag=True, help="Merge the inputs into one file for round two.")
@click.option("-c", "--convert", is_flag=True, help="Convert one data file to text or binary.")
@click.option("-s", "--show", is_flag=True, help="Summarize one data file.")
@click.option("--report", is_flag=True, help="Say what a merge would keep, and why not the rest.")
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(["text", "binary"]),
    help="By default binary for --merge, and text for --convert.",
)
@options.output
@click.option("--skip-trim", is_flag=True, help="Keep the functions that are not worth merging.")
@click.option("--cgdata-version", is_flag=True, help="With --show, print the file's version.")
@click.option(
    "--baseline",
    type=options.PATH,
    metavar="BINARY",
    help="The linked program of round one: keep only what will shrink it.",
)
@click.option(
    "--output-version",
    type=click.IntRange(1, 4),
    metavar="N",
    help="2 for clang 20, 3 for 21, 4 for 22 and 23. By default that of the inputs.",
)
@click.option("--combined-hash", is_flag=True, help="Print a hash of all the merged data.")
@click.option("--arch", metavar="NAME", help="Of Mach-O inputs, take only this one, such as arm64.")
@options.as_json
@options.top
@options.many_inputs
@_cost_options
@click.option(
    "--indexed-codegen-data-lazy-loading", is_flag=True, hidden=True
)  # Changes no result.
@click.version_option(
    None, "-v", "--version", package_name="postlink", message="postlink %(version)s"
)
def command(**given: Any) -> None:
    """Merge, convert or explain codegen data, as llvm-cgdata does.

    Inputs to --merge and --report are objects, archives, linked Mach-O files, .cgdata files, and
    directories or @lists of them.

    \b
    Example:
      postlink cgdata --merge round1/ --baseline round1/app -o app.cgdata
      postlink cgdata --report round1/ --baseline round1/app
    """
    action = _chosen_action(given)
    if action == "merge":
        _merge(given)
    elif action == "report":
        _report(given)
    else:
        _convert_or_show(given)


def _chosen_action(given: dict[str, Any]) -> str:
    chosen = [action for action in _ACTIONS if given[action]]
    if len(chosen) != 1:
        raise click.UsageError("give exactly one of --merge, --convert, --show and --report")
    context = click.get_current_context()
    refused = {name for names in _ACTIONS.values() for name in names} - {*_ACTIONS[chosen[0]]}
    refused |= {"form", "skip_trim"} if given["report"] else set()
    for option in context.command.params:
        name = option.name or ""
        if name in refused and context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[-1]} does not apply to --{chosen[0]}")
    return chosen[0]


def _weighing(given: dict[str, Any]) -> dict[str, Any]:
    return {
        "inputs": given["inputs"],
        "costs": postlink.MergeCosts(**{n: given[n] for n in _COSTS if given[n] is not None}),
        "baseline": None if given["baseline"] is None else postlink.open(given["baseline"]),
        "architecture": given["arch"],
    }


def _merge(given: dict[str, Any]) -> None:
    output, text = given["output"], given["form"] == "text"
    exclude = output if (output or "").endswith((".cgdata", ".cgtext")) else None
    with options.reading_inputs() as workers:
        data = postlink.merge_codegen_data(
            **_weighing(given), workers=workers, trim=not given["skip_trim"], exclude=exclude
        )
    postlink.write_codegen_data(data, output, text=text, version=given["output_version"])
    if given["combined_hash"]:
        stream = sys.stderr if output in (None, "-") else sys.stdout
        stop_showing()
        click.echo(f"Combined hash: {data.combined_hash:#018x}", file=stream)


def _report(given: dict[str, Any]) -> None:
    from postlink.jobs.cgdata.render import write_report_json, write_report_text

    with options.reading_inputs() as workers:
        report = postlink.codegen_report(**_weighing(given), workers=workers)
    with options.open_output() as stream:
        if given["as_json"]:
            write_report_json(report, stream)
        else:
            write_report_text(report, stream, given["top"])


def _convert_or_show(given: dict[str, Any]) -> None:
    if len(given["inputs"]) > 1:
        raise click.UsageError("only one input file is allowed")
    data = postlink.read_codegen_data(given["inputs"][0])
    if given["show"]:
        from postlink.jobs.cgdata.render import write_summary

        with options.open_output() as stream:
            write_summary(data, given["cgdata_version"], stream)
    else:
        text, version = given["form"] != "binary", given["output_version"]
        postlink.write_codegen_data(data, given["output"], text=text, version=version)
