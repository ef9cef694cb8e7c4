import click

from postlink.cli import options
from postlink.cli.drop_in import DropIn


@click.command("readobj", cls=DropIn)
@click.argument("files", metavar="FILE...", type=options.PATH, nargs=-1, required=True)
@click.option("--bb-addr-map", "block_map", is_flag=True, help="Show the basic-block address map.")
@click.option(
    "--pretty-pgo-analysis-map",
    "ratios",
    is_flag=True,
    help="In that map, show frequencies and probabilities as ratios.",
)
@click.option("--call-graph-info", "call_graph", is_flag=True, help="Show the call graph section.")
@click.option("--stack-sizes", is_flag=True, help="Show the stack size of each function.")
@click.option("-C", "--demangle/--no-demangle", help="Demangle symbol names.")
@click.option(
    "--elf-output-style", "style", type=click.Choice(["LLVM", "GNU", "JSON"]), default="LLVM"
)
@click.option("--pretty-print", "indent_json", is_flag=True, help="Indent the JSON style.")
@click.version_option(package_name="postlink", message="postlink %(version)s")
def command(files: tuple[str, ...], style: str, **flags: bool) -> None:
    """Print side tables as llvm-readobj does, from every LLVM release.

    \b
    Example:
      postlink readobj --bb-addr-map --elf-output-style=JSON app
    """
    from postlink.jobs.readobj.output import Request, print_files

    request = Request(json=style == "JSON", gnu=style == "GNU", **flags)
    with options.open_output() as stream:
        fault = print_files(files, request, stream)
    if fault:
        raise fault
