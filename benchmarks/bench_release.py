"""What a layout and a profile keep over a release: Debian 12's Lua, then Debian unstable's.

`profile check` is shown beside each build, and for profiles beside clang's own report.
"""

import re
import tempfile
from pathlib import Path

import postlink
from benchmarks.measure import print_table
from kit import callgrind, lua
from kit.corpus import call

COMMON = ["-g", "-funique-internal-linkage-names", "-ffunction-sections"]
BLOCKS = ["-fdebug-info-for-profiling", "-fbasic-block-address-map", "-mllvm", "-emit-bb-hash"]
PROBES = ["-fpseudo-probe-for-profiling"]
MATCHING = ["-mllvm", "-basic-block-section-match-infer"]


def build(program, tree, flags, *link_flags):
    flags = [*COMMON, f"-ffile-prefix-map={tree}/=", *flags]
    return lua.build(program, "clang-22", flags, ["-fuse-ld=lld", *link_flags], tree)


def recorded(program):
    recording = program.with_suffix(".data")
    postlink.record([str(word) for word in (program, *lua.TRAINING)], recording)
    return postlink.open(program), recording


def lay_out(program):
    layout = postlink.plan_layout(*recorded(program), hashes=True)
    clusters, order = program.with_suffix(".clusters"), program.with_suffix(".order")
    postlink.write_clusters(layout, clusters)
    postlink.write_symbol_order(layout, order)
    return clusters, order


def compare_layouts(folder, old, new):
    stale = lay_out(build(folder / "old", old, BLOCKS))
    plain = build(folder / "new", new, BLOCKS)
    variants = {
        "its own layout": (lay_out(plain), []),
        "the old one, by ids": (stale, []),
        "the old one, by hashes": (stale, MATCHING),
    }
    base, gains = callgrind.count(plain, lua.HELD_OUT), []
    rows = [["-O2", *(f"{n:,}" for n in base), "", ""]]
    for label, ((clusters, order), flags) in variants.items():
        flags = [*BLOCKS, f"-fbasic-block-sections=list={clusters}", *flags]
        program = build(folder / f"{len(rows)}", new, flags, f"-Wl,--symbol-ordering-file={order}")
        counts = callgrind.count(program, lua.HELD_OUT)
        gains.append(base.taken_branches - counts.taken_branches)
        check = postlink.check_profile(
            postlink.open(program), clusters=clusters, symbol_order=order
        )
        kept = gains[-1] / gains[0]
        rows.append([label, *(f"{n:,}" for n in counts), f"{kept:.0%}", f"{check.match:.1%}"])
    titles = ["Instructions", "L1i misses", "Taken branches", "Gain kept", "`profile check`"]
    print_table(["The newer Lua with", *titles], rows)


def reported_by_clang(tree, flags, finding):
    """The samples that clang calls discarded. It passes over functions that it does not have."""
    asking = [*lua.FLAGS, *COMMON, *flags, "-mllvm", "-report-profile-staleness"]
    sources = [source.name for source in tree.glob("*.c") if source.name != "luac.c"]
    with tempfile.TemporaryDirectory() as scratch:
        linking = ["-lm", "-o", Path(scratch, "lua")]
        report = call("clang-22", *asking, *sources, *linking, cwd=tree, capture_output=True).stderr
    return sum(
        map(int, re.findall(rb"\((\d+)/\d+\) of samples are discarded due to " + finding, report))
    )


def compare_checks(folder, old, new):
    rows = []
    for kind, flags, finding in (("probes", PROBES, b"function"), ("lines", BLOCKS, b"callsite")):
        profile = folder / f"{kind}.prof"
        program = build(folder / kind, old, flags)
        postlink.write_sample_profile(postlink.sample_profile(*recorded(program)), profile)
        binary = postlink.open(build(folder / f"new-{kind}", new, flags))
        found = postlink.check_profile(binary, profile=profile).profile
        gone = found.reasons.get("gone", 0)
        theirs = reported_by_clang(new, [*flags, f"-fprofile-sample-use={profile}"], finding)
        shares = (found.match, gone, 1 - found.match - gone, theirs / found.weight)
        rows.append([kind, *(f"{share:.1%}" for share in shares)])
    print_table(["The older profile, by", "Match", "Gone", "Changed", "Discarded, by clang"], rows)


def main():
    trees = lua.source_tree(), lua.source_tree("unstable")
    with tempfile.TemporaryDirectory() as scratch:
        compare_layouts(Path(scratch), *trees)
        compare_checks(Path(scratch), *trees)
