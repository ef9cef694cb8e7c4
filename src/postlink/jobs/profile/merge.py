"""One profile from those of several workloads."""

from collections import Counter
from dataclasses import replace

from postlink.core.errors import UsageError, warn
from postlink.core.names import mention
from postlink.core.user_input import Paths
from postlink.core.weights import expand_weighted
from postlink.core.wording import counted
from postlink.profiles.files import read_sample_profile
from postlink.profiles.model import FunctionProfile, SampleProfile, summary


def merge_profiles(inputs: Paths, *, normalize: bool = False) -> SampleProfile:
    """The sum of files, directories and `@lists`, each of which may be `"WEIGHT,PATH"`.

    With `normalize`, each file is first scaled up to the counts of the largest.
    """
    if not (paths := expand_weighted(inputs)):
        raise UsageError("no profile was given")
    sizes = [summary(read_sample_profile(path))[0] for path in paths] if normalize else []
    merged = None
    for number, path in enumerate(paths):
        profile = read_sample_profile(path)
        merged = merged or replace(profile, functions={}, symbols=set())
        _check_kind(merged, paths[0], profile, path)
        scale = max(sizes) / sizes[number] if normalize and sizes[number] else 1
        _add(merged, profile, path.weight * scale, path)
    assert merged is not None
    return merged


def _check_kind(merged: SampleProfile, first: str, profile: SampleProfile, path: str) -> None:
    def describe(each: SampleProfile) -> str:
        return each.kind + ", hashed names" * each.hashed_names

    if describe(profile) != describe(merged):
        cause = f"its kind ({describe(profile)}) is not that of {first} ({describe(merged)})"
        has_stacks = {each.preinlined or each.context_sensitive for each in (merged, profile)}
        cure = "; only one is by call stacks, so make both with --ignore-stack-samples"
        raise UsageError(f"{cause}, so they cannot be merged{cure * (len(has_stacks) > 1)}", path)


def _add(merged: SampleProfile, profile: SampleProfile, weight: float, path: str) -> None:
    merged.inferred |= profile.inferred
    merged.preinlined |= profile.preinlined
    merged.hashed_unique_names |= profile.hashed_unique_names
    merged.symbols |= profile.symbols
    changed: Counter[str] = Counter()
    for context, function in profile.functions.items():
        new = FunctionProfile(function.name, checksum=function.checksum, callers=function.callers)
        ours = merged.functions.setdefault(context, new)
        if _drop_changed(ours, function, changed):
            ours.add(function, weight)
            ours.attributes |= function.attributes
    if changed:
        hottest = mention(max(changed, key=changed.__getitem__))
        warn(
            f"{path}: left out {counted(len(changed), 'function')} with another checksum than in "
            f"an earlier profile, such as {hottest}; give the newest profile first"
        )


def _drop_changed(ours: FunctionProfile, theirs: FunctionProfile, changed: Counter[str]) -> bool:
    """Take from `theirs` the code whose probes mean other blocks. Returns whether any is left."""
    if ours.checksum != theirs.checksum:
        changed[theirs.name] += theirs.total
        return False
    pending = [(ours, [theirs])]
    while pending:
        known, callers = pending.pop()
        inlined = callers[-1].inlined
        for key in inlined.keys() & known.inlined.keys():
            if known.inlined[key].checksum == inlined[key].checksum:
                pending.append((known.inlined[key], [*callers, inlined[key]]))
                continue
            callee = inlined.pop(key)
            changed[callee.name] += callee.total
            for caller in callers:
                caller.total = max(caller.total - callee.total, 0)
    return True
