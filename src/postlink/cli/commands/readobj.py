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
    from postlink.core.errors import warn
    from postlink.core.files import output_file
    from postlink.jobs import readobj
    from postlink.objfile.formats import read_objects
    from postlink.program.image import Image

    request = readobj.Request(json=style == "JSON", gnu=style == "GNU", **flags)
    if request.ratios and not request.block_map:
        warn("--pretty-pgo-analysis-map has no effect without --bb-addr-map")
    if request.gnu and request.block_map:
        warn("the GNU style has no form for the block map; use --elf-output-style=LLVM or JSON")
    if not (request.block_map or request.call_graph or request.stack_sizes):
        warn("no table was asked for; add --bb-addr-map, --call-graph-info or --stack-sizes")
    # Not through Binary, which would add what is in a debug file. llvm-readobj does not.
    images = [Image(each) for file in files for each in read_objects(file)]
    with output_file(None) as stream:
        faults = readobj.write(images, request, stream)
    if faults:
        for fault in faults[:-1]:
            warn(str(fault))
        raise faults[-1]
