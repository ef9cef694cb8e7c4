"""A kernel's code as it runs, which is not quite that of its file.

    site             in the file                      in the running kernel
    ftrace           call __fentry__                  a nop
    jump label       a jump or a nop                  either
    static call      call __SCT__name                 a call of anything, or a nop
    return           jmp __x86_return_thunk           ret
    retpoline        call __x86_indirect_thunk_rax    [lfence;] call *%rax; nops
    alternative      any instructions                 any others, of the same size in all

The tables say where those are, but not what was chosen. So each outcome is held to be possible,
and the recording tells which it was.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from postlink.arch import architecture_of, find_architecture
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.core.arrays import Addresses, Mask, find_rows, find_sorted, pick
from postlink.core.errors import AbsentError, warn
from postlink.core.ranges import RangeIndex
from postlink.objfile.base import ObjectFile
from postlink.objfile.kernel_module import is_kernel_code
from postlink.program.image import Image
from postlink.recordings.counts import Counts, Ips, Traces, summed
from postlink.tables.kernel.locate import has_known_layouts

_NOWHERE = np.zeros(0, np.uint64)
_known: WeakKeyDictionary[ObjectFile, "PatchedCode | None"] = WeakKeyDictionary()


def patched_code(file: ObjectFile) -> "PatchedCode | None":
    """None for a file that is no kernel or module, or whose tables cannot be found."""
    if file not in _known:
        is_patched = has_known_layouts(file) and find_architecture(file) and is_kernel_code(file)
        try:
            _known[file] = PatchedCode(Image(file)) if is_patched else None
        except AbsentError as error:
            warn(f"{error}; the code is taken to have run as it is in the file")
            _known[file] = None
    return _known[file]


def as_it_runs(file: ObjectFile, code: Instructions) -> Instructions:
    patched = patched_code(file)
    return patched.applied_to(code) if patched else code


def at_file_instructions(file: ObjectFile, counts: Counts) -> Counts:
    """With each address in a rewritten site moved to an instruction that the file has."""
    if (patched := patched_code(file)) is None:
        return counts
    down, up = patched.instruction_around, patched.instruction_from
    source, target, end, times = counts.traces
    traces = Traces(*summed(down(source), up(target), down(end), times))
    return replace(
        counts,
        traces=traces,
        branches=traces.branches(),
        ranges=traces.ranges(),
        ips=Ips(*summed(down(counts.ips.address), counts.ips.counts)),
    )


class PatchedCode:
    def __init__(self, image: Image) -> None:
        from postlink.program.calls.patched import read_rewrites

        architecture = architecture_of(image.file)

        def sites(name: str) -> Addresses:
            table = image.find_table(name)
            return _NOWHERE if table is None else np.sort(table["site"])

        self._ftrace, self._static_calls = sites("mcount"), sites("static_calls")
        self._returns, self._retpolines = sites("return_sites"), sites("retpoline_sites")

        # The sites whose instructions may come to start at other places.
        starts, sizes = [self._retpolines], [np.ones(len(self._retpolines), np.uint64)]
        for name in ("alternatives", "paravirt"):
            if (table := image.find_table(name)) is not None:
                starts.append(table["site"])
                sizes.append(table["length"].astype(np.uint64))
        first, size = np.concatenate(starts), np.concatenate(sizes)
        order = np.argsort(first)
        code = architecture.decode(first[order], size[order])
        self._starts, rows = np.unique(code.address, return_index=True)
        self._ends = self._starts + code.size[rows].astype(np.uint64)
        self._rewritten = RangeIndex(self._starts, self._ends - self._starts)

        jumps, replacements = read_rewrites(image)
        new = architecture.decode(replacements["address"], replacements["size"])
        own = replacements[new.owner]
        leaves = new.having(Flow.JUMP) & (new.target - own["address"] > own["size"])
        # Of a site's jumps the first counts, and those that only go on come last.
        self._jump_sites = np.append(own["site"][leaves], jumps["site"])
        self._jump_targets = np.append(new.target[leaves], jumps["target"])

    def applied_to(self, code: Instructions) -> Instructions:
        """A jump that can be switched becomes a conditional one, and a thunk what it stands for."""
        flow, target, address = code.flow.copy(), code.target.copy(), code.address
        jumps = find_rows(self._jump_sites, address)
        is_switched = (jumps >= 0) & code.having(Flow.PLAIN, Flow.JUMP)
        goes_to = pick(self._jump_targets, jumps)
        is_new = is_switched & (goes_to != address + code.size.astype(np.uint64))
        flow[is_switched], target[is_new] = Flow.CONDITIONAL_JUMP, goes_to[is_new]

        # A conditional jump to a thunk stays what it is.
        for sites, before, after in (
            (self._ftrace, Flow.CALL, Flow.PLAIN),
            (self._returns, Flow.JUMP, Flow.RETURN),
            (self._retpolines, Flow.CALL, Flow.INDIRECT_CALL),
            (self._retpolines, Flow.JUMP, Flow.INDIRECT_JUMP),
        ):
            chosen = (find_sorted(sites, address) >= 0) & (code.flow == before)
            flow[chosen], target[chosen] = after, 0
        return replace(code, flow=flow, target=target)

    def may_be_passed(self, code: Instructions) -> Mask:
        """The branches in whose place there may be none."""
        is_replaced = self._is_rewritten(code.address)
        is_replaced &= find_sorted(self._retpolines, code.address) < 0
        is_static = (find_sorted(self._static_calls, code.address) >= 0) & code.having(Flow.CALL)
        return is_replaced | is_static

    def may_branch_anywhere(self, addresses: Addresses) -> Mask:
        """Where the file does not say whether there is a branch, or to where."""
        lists = (self._ftrace, self._static_calls)
        is_listed = [find_sorted(sites, addresses) >= 0 for sites in lists]
        return np.array(np.any([*is_listed, self._is_rewritten(addresses)], axis=0))

    def instruction_around(self, addresses: Addresses) -> Addresses:
        rows = self._rewritten.find(addresses)
        return np.where(rows >= 0, pick(self._starts, rows), addresses)

    def instruction_from(self, addresses: Addresses) -> Addresses:
        """A call that became shorter returns into its own padding, and so to what follows."""
        rows = self._rewritten.find(addresses)
        is_inside = (rows >= 0) & (pick(self._starts, rows) != addresses)
        return np.where(is_inside, pick(self._ends, rows), addresses)

    def _is_rewritten(self, addresses: Addresses) -> Mask:
        return self._rewritten.find(addresses) >= 0
