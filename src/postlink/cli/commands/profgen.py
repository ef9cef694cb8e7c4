from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import click

import postlink
from postlink.cli import options
from postlink.cli.drop_in import DropIn
from postlink.core.errors import UnsupportedError, UsageError, warn
from postlink.profiles.formats import SAMPLE_FORMATS

_TRUTH = {"1": True, "true": True, "0": False, "false": False}
_MODES_OF_FLAGS = {
    "context-sensitive": (
        *("csprof-", "csspgo-", "gen-cs-", "compress-recursion", "infer-missing-frames"),
        *("max-search-depth", "use-context-cost", "llvm-sample-profile"),
    ),
}


class _Profgen(DropIn):
    """LLVM's switches take a value, as in `--use-offset=0`. An `@LIST` may follow an input flag."""

    def translate(self, argument: str) -> list[str]:
        flag, _, value = argument.partition("=")
        option = self._option(flag)
        if option and option.is_flag and value.lower() in _TRUTH:
            return option.opts[:1] if _TRUTH[value.lower()] else option.secondary_opts
        if argument.startswith("-o="):
            return ["-o", value]
        _refuse_other_modes(argument)
        return [argument]

    def takes_list(self, flag: str) -> bool:
        option = self._option(flag)
        return option is not None and option.multiple and option.name != "binary"

    def _option(self, flag: str) -> click.Option | None:
        name = f"--{flag.lstrip('-')}" if flag.startswith("-") else None
        found = (each for each in self.params if isinstance(each, click.Option))
        return next((option for option in found if name in option.opts), None)


def _refuse_other_modes(argument: str) -> None:
    for mode, prefixes in _MODES_OF_FLAGS.items():
        if argument.startswith("-") and argument.lstrip("-").startswith(prefixes):
            flag = argument.partition("=")[0]
            raise UnsupportedError(f"{flag} is for {mode} profiles, which are not supported")


def _input(*names: str, help: str) -> Callable[[options.F], options.F]:
    return click.option(*names, type=options.PATH, multiple=True, help=help)


def _switch(*names: str, help: str) -> Callable[[options.F], options.F]:
    return click.option(*names, is_flag=True, help=help)


@click.command("profgen", cls=_Profgen)
@click.argument("recordings", metavar="[RECORDING]...", type=options.PATH, nargs=-1)
@click.option(
    "--binary",
    type=options.PATH,
    required=True,
    multiple=True,
    help="The program that was recorded. Repeat it for each of its libraries.",
)
@_input("--perfdata", "--pd", help="A recording: a perf.data file.")
@_input("--perfscript", "--ps", help="A recording: the output of perf script.")
@_input("--unsymbolized-profile", "--up", help="The output of --skip-symbolization.")
@_input("--data-access-perftrace", help="A recording with data addresses, for vtable counts.")
@_switch("--vtables", help="Add vtable counts from the recordings. Needs LLVM 22 to be read.")
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The profile to write.")
@click.option(
    "--format", type=click.Choice(list(SAMPLE_FORMATS)), default="extbinary", show_default=True
)
@click.option(
    "--gcov-version",
    type=click.IntRange(2, 3),
    metavar="N",
    help="For --format gcc: 2 for GCC 12 to 15, or 3. Default: that of the binary's compiler.",
)
@options.debug_binary
@options.dwp
@options.pid
@_switch("--skip-symbolization", help="Write counts of address ranges and branches.")
@click.option(
    "--use-offset/--no-use-offset", default=True, help="Such addresses are offsets (the default)."
)
@_switch("--use-first-loadable-segment-as-base", help="Count such offsets from the first segment.")
@_switch("--ignore-stack-samples", help="Accept samples with call stacks, and ignore those.")
@_switch("--use-dwarf-correlation", help="Make a profile by lines, even with pseudo probes.")
@_switch("--fill-zero-for-all-funcs", help="Also list the functions that have no samples.")
@_switch("--update-total-samples", help="Make totals the sums of line counts.")
@_switch("--trim-cold-profile", help="Leave out cold functions.")
@_switch("--use-md5", help="In extbinary, store hashes in place of names.")
# What these two ask for is done in any case: a kernel is recognized, and vtables are kept.
@click.option("--kernel", is_flag=True, hidden=True)
@click.option("--extbinary-write-vtable-type-prof", is_flag=True, hidden=True)
@options.many_inputs
@click.version_option(package_name="postlink", message="postlink %(version)s")
def command(**given: Any) -> None:
    """Make a profile for clang -fprofile-sample-use, as llvm-profgen does.

    It is by pseudo probes if the binary has them, and otherwise by lines. Recordings may be
    repeated, or be a directory or an @LIST; all are summed. Those without branch records give a
    profile of inferred counts.

    With --format gcc, it is for gcc -fauto-profile.

    \b
    Example:
      clang++ -O2 -g -fpseudo-probe-for-profiling app.cc -o app
      postlink record -o app.data -- ./app
      postlink profgen --binary app --perfdata app.data -o app.prof
      clang++ -O2 -g -fpseudo-probe-for-profiling -fprofile-sample-use=app.prof app.cc -o app
    """
    flags = SimpleNamespace(**given)
    flags.recordings += flags.perfdata + flags.perfscript
    _check_flags(flags)
    segment = "first" if flags.use_first_loadable_segment_as_base else "code"
    reading: dict[str, Any] = {
        "pid": flags.pid,
        "unsymbolized": flags.unsymbolized_profile,
        "offsets_from": segment if flags.use_offset else None,
        "ignore_probes": flags.use_dwarf_correlation,
        "ignore_call_stacks": flags.ignore_stack_samples,
    }
    with ExitStack() as opened, options.reading_inputs() as workers:
        binaries = [opened.enter_context(options.open_binary(path)) for path in flags.binary]
        if flags.skip_symbolization:
            postlink.write_unsymbolized_profile(
                binaries[0], flags.recordings, flags.output, workers=workers, **reading
            )
            return
        profile = postlink.sample_profile(
            binaries,
            flags.recordings,
            vtables=flags.vtables,
            data_recordings=flags.data_access_perftrace,
            dwp=flags.dwp,
            workers=workers,
            all_functions=flags.fill_zero_for_all_funcs,
            totals_from_lines=flags.update_total_samples,
            trim_cold=flags.trim_cold_profile,
            for_gcc=flags.format == "gcc",
            gcov_version=flags.gcov_version,
            **reading,
        )
    postlink.write_sample_profile(
        profile, flags.output, format=flags.format, hash_names=flags.use_md5
    )


def _check_flags(flags: Any) -> None:
    if bool(flags.recordings) == bool(flags.unsymbolized_profile):
        raise UsageError(
            "give either recordings (--perfdata, --perfscript) or --unsymbolized-profile"
        )
    if len(flags.binary) > 1 and (flags.skip_symbolization or flags.debug_binary):
        raise UsageError("--skip-symbolization and --debug-binary are for one --binary alone")
    if flags.skip_symbolization and (flags.vtables or flags.data_access_perftrace):
        raise UsageError("an unsymbolized profile cannot hold vtable counts")
    if flags.vtables and not (flags.recordings or flags.data_access_perftrace):
        raise UsageError("--vtables needs a recording; give one as --data-access-perftrace")
    if flags.pid is not None and not (flags.recordings or flags.data_access_perftrace):
        warn("--pid has no effect on an unsymbolized profile, which names no process")
    if flags.gcov_version and flags.format != "gcc":
        raise UsageError("--gcov-version is for --format gcc")
    if flags.use_md5 and (flags.format == "text" or flags.skip_symbolization):
        warn("--use-md5 has no effect on text")
