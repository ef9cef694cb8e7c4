"""How often each source line ran, by the ranges between recorded branches."""

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from postlink.arch import find_architecture
from postlink.core.arrays import pick
from postlink.profiles.call_stacks import CallStacks, Module, SampledFunction
from postlink.profiles.sampled_code import SampledCode, read_checked_counts
from postlink.program.image import Image
from postlink.recordings.reading import Recordings, also_read_for

_Line: TypeAlias = tuple[str | None, int | None]


def count_executions(
    stacks: CallStacks, recordings: Recordings, is_chosen: Callable[[SampledFunction], bool]
) -> tuple[Counter[_Line], dict[_Line, tuple[str | None, Module]]]:
    """Each line's count, and a function that has it. Both are empty without branch stacks.

    One copy of a line counts as its most frequent instruction. The copies that inlining and
    templates make are added together.
    """
    executions: Counter[_Line] = Counter()
    homes: dict[_Line, tuple[str | None, Module]] = {}
    sampled = {stack[0].module for stack in stacks.by_function}
    sampled &= {each.module for each in stacks.locations if is_chosen(each.owner)}
    files = {
        module: module.file
        for module in sorted(sampled, key=lambda module: module.path)
        if module.file and find_architecture(module.file) and module.symbolizer
    }
    if not files or not (read := also_read_for(recordings, list(files.values()))):
        return executions, homes
    for module, file in files.items():
        ranges = read_checked_counts(Image(file), read, None, None).ranges
        code = SampledCode(file, ranges.start, ranges.end)
        runs = code.add_up(*ranges)
        addresses, runs = code.address[runs > 0], runs[runs > 0]
        rows = file.functions.containing(addresses)
        names = file.functions.name_column(rows).to_numpy()
        starts = pick(file.functions.address, rows).tolist()
        chains, copies = module.frames_at(addresses), {}
        for row in np.argsort(runs).tolist():  # The most frequent instruction is the last.
            if chains[row] and is_chosen(SampledFunction(module, names[row], starts[row])):
                copies[starts[row], chains[row]] = int(runs[row])
        for (_, (frame, *_)), count in copies.items():
            if frame.file and frame.line:
                executions[frame.file, frame.line] += count
                homes.setdefault((frame.file, frame.line), (frame.function, module))
    return executions, homes
