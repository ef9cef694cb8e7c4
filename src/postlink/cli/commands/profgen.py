from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import click

import postlink
from postlink.cli import options
from postlink.cli.drop_in import DropIn
from postlink.core.errors import UsageError, warn
from postlink.core.progress import stop_showing
from postlink.profiles.formats import SAMPLE_FORMATS

_TRUTH = {"1": True, "true": True, "0": False, "false": False}
_DENSITY_THRESHOLD = 50
#: llvm-profgen's flags for the fields of `ProfileOptions`. Those without help are hidden.
_SWITCHES = {
    "csspgo-preinliner": ("preinline", "Keep only the contexts that are worth inlining (default)."),
    "gen-cs-nested-profile": ("nested", "Write contexts as inlined calls (default)."),
    "csprof-merge-cold-context": (
        "merge_cold",
        "Merge cold contexts (default, if not pre-inlining).",
    ),
    "infer-missing-frames": ("infer_tail_calls", "Restore frames lost to tail calls (default)."),
    "populate-profile-symbol-list": ("list_functions", "In extbinary, list all functions."),
    "csspgo-replay-preinline": ("replay_inlining", ""),
    "use-context-cost-for-preinliner": ("sizes_in_bytes", ""),
    "sort-profiled-scc-member": ("sort_cycles", ""),
    "generate-merged-base-profiles": ("duplicate_into_base", ""),
}
_NUMBERS = {
    "csprof-max-context-depth": ("max_depth", "Keep this many callers of a context."),
    "csprof-max-cold-context-depth": ("cold_depth", "Merge cold contexts by this many functions."),
    "compress-recursion": ("longest_recursion", "Shorten recursion up to this many frames long."),
    "csprof-max-unsymbolized-context-depth": ("max_stack_depth", ""),
    "max-search-depth": ("longest_tail_chain", ""),
    "csspgo-preinliner-multiplier-for-previous-inlining": ("inlined_before_factor", ""),
    "sample-profile-hot-inline-threshold": ("hot_inline_threshold", ""),
    "sample-profile-cold-inline-threshold": ("cold_inline_threshold", ""),
    "sample-profile-inline-growth-limit": ("growth_limit", ""),
    "sample-profile-inline-limit-min": ("smallest_limit", ""),
    "sample-profile-inline-limit-max": ("largest_limit", ""),
    "profile-summary-cutoff-hot": ("hot_cutoff", ""),
    "profile-summary-cutoff-cold": ("cold_cutoff", ""),
    "profile-summary-hot-count": ("hot_count", ""),
    "profile-summary-cold-count": ("cold_count", ""),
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
        return [argument]

    def takes_list(self, flag: str) -> bool:
        option = self._option(flag)
        return option is not None and option.multiple and option.name != "binary"

    def _option(self, flag: str) -> click.Option | None:
        name = f"--{flag.lstrip('-')}" if flag.startswith("-") else None
        found = (each for each in self.params if isinstance(each, click.Option))
        return next((option for option in found if name in option.opts), None)


def _shaping(command: options.F) -> options.F:
    for flag, (name, help) in reversed(_NUMBERS.items()):
        add = click.option(f"--{flag}", name, type=int, metavar="N", help=help, hidden=not help)
        command = add(command)
    for flag, (name, help) in reversed(_SWITCHES.items()):
        add = click.option(f"--{flag}/--no-{flag}", name, default=None, help=help, hidden=not help)
        command = add(command)
    return command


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
@click.option("--llvm-sample-profile", type=options.PATH, help="A profile to trim or pre-inline.")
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
@_switch("--ignore-stack-samples", help="Make no context-sensitive profile of call stacks.")
@_switch("--use-dwarf-correlation", help="Make a profile by lines, even with pseudo probes.")
@_switch("--fill-zero-for-all-funcs", help="Also list the functions that have no samples.")
@_switch("--update-total-samples", help="Make totals the sums of line counts.")
@_switch("--trim-cold-profile", help="Leave out cold functions.")
@_switch("--use-md5", help="In extbinary, store hashes in place of names.")
@_shaping
@_switch("--show-density", help="Print the mean count of a line in the thinnest hot function.")
@click.option("--profile-density-threshold", type=float, help="Warn if the density is below this.")
@click.option(
    "--profile-density-cutoff-hot", type=click.IntRange(0, 1_000_000), default=990_000, hidden=True
)
# What these ask for is done in any case: symbols are used, a kernel is known, vtables are kept.
@click.option("--load-function-from-symbol", is_flag=True, hidden=True)
@click.option("--kernel", is_flag=True, hidden=True)
@click.option("--extbinary-write-vtable-type-prof", is_flag=True, hidden=True)
@options.many_inputs
@click.version_option(package_name="postlink", message="postlink %(version)s")
def command(**given: Any) -> None:
    """Make a profile for clang -fprofile-sample-use, as llvm-profgen does.

    It is by pseudo probes if the binary has them, and otherwise by lines. Recordings may be
    repeated, or be a directory or an @LIST; all are summed. Those with call stacks give a
    context-sensitive profile, and those without branch records one of inferred counts.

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
    given_profile = flags.llvm_sample_profile
    segment = "first" if flags.use_first_loadable_segment_as_base else "code"
    names = [name for name, _ in (*_SWITCHES.values(), *_NUMBERS.values())]
    shaping = {name: given[name] for name in names if given[name] is not None}
    reading: dict[str, Any] = {
        "pid": flags.pid,
        "options": postlink.ProfileOptions(**shaping),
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
            from_profile=postlink.read_sample_profile(given_profile) if given_profile else None,
            **reading,
        )
    postlink.write_sample_profile(
        profile, flags.output, format=flags.format, hash_names=flags.use_md5
    )
    if flags.show_density or flags.profile_density_threshold:
        _judge_density(profile, flags)


def _judge_density(profile: Any, flags: Any) -> None:
    cutoff, wanted = flags.profile_density_cutoff_hot, flags.profile_density_threshold
    density = postlink.profile_density(profile, cutoff)
    if flags.show_density:
        share = f"{cutoff / 10_000:.2f}% total sample counts"
        stop_showing()
        click.echo(
            f"Functions with density >= {density:.1f} account for {share}.", err=flags.output == "-"
        )
    wanted = _DENSITY_THRESHOLD if wanted is None else wanted
    if 0 < density < wanted:
        more = f"record {wanted / density:.1f} times as many samples"
        warn(f"the profile's density is {density:.1f}, which is below {wanted:g}; {more}")


def _check_flags(flags: Any) -> None:
    inputs = (flags.recordings, flags.unsymbolized_profile, flags.llvm_sample_profile)
    if sum(map(bool, inputs)) != 1:
        others = "--unsymbolized-profile or --llvm-sample-profile"
        raise UsageError(f"give either recordings (--perfdata, --perfscript), {others}")
    if flags.skip_symbolization and flags.llvm_sample_profile:
        raise UsageError("--skip-symbolization needs addresses, which a sample profile has lost")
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
