"""The calls and jumps that a Linux kernel has only once it has patched itself."""

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Array, find_rows, pick
from postlink.objfile.base import ObjectFile
from postlink.program.control_flow import DIRECT_JUMPS
from postlink.program.image import Image
from postlink.program.walk.patches import PATCH, REPLACEMENT, is_feature_test, patches_at
from postlink.program.walk.terms import Value
from postlink.tables.kernel.alternatives import is_fixed
from postlink.tables.kernel.landmarks import addresses_named, rows_with_prefix
from postlink.tables.kernel.locate import has_known_layouts
from postlink.tables.kernel.static_calls import KEY_PREFIX, TRAMPOLINE_PREFIX

# Labels of the calls that ftrace points at the current tracer.
_TRACER_CALLS = ("ftrace_call", "ftrace_regs_call", "ftrace_graph_call")
# Up to the start of the last of `testb; jnz; jmp`, in their longest forms.
_FEATURE_TEST_SIZE = 15


def read_patches(image: Image) -> tuple[Array, Array]:
    """The file's `PATCH` and `REPLACEMENT` rows. Only a kernel has any."""
    file = image.file
    tracers = np.concatenate([addresses_named(file, name) for name in _TRACER_CALLS])
    trampolines = file.symbols.address[rows_with_prefix(file, TRAMPOLINE_PREFIX)]
    patches = [patches_at(tracers, Flow.INDIRECT_CALL), patches_at(trampolines, Flow.INDIRECT_JUMP)]
    if not has_known_layouts(file):
        return np.concatenate(patches), np.zeros(0, REPLACEMENT)
    if (table := image.find_table("exceptions")) is not None:
        patches.append(patches_at(table["site"], Flow.JUMP, table["fixup"]))
    if (table := image.find_table("bugs")) is not None:  # After a warning, control goes on.
        patches.append(_past(file, table["site"][table["warning"]], Flow.TRAP))
    jumps, replacements = read_rewrites(image)
    return np.concatenate([*patches, jumps]), replacements


def read_rewrites(image: Image) -> tuple[Array, Array]:
    """Those of them that come from jump labels and alternatives."""
    file = image.file
    patches, replacements = [np.zeros(0, PATCH)], np.zeros(0, REPLACEMENT)
    if (table := image.find_table("jump_labels")) is not None:
        patches.append(patches_at(table["site"], Flow.JUMP, table["target"]))
        patches.append(_past(file, table["site"], Flow.JUMP))
    if (table := image.find_table("alternatives")) is not None:
        patches.append(_past(file, table["site"], Flow.JUMP))
        patches.append(_through_feature_tests(file, table["site"]))
        replacements = np.zeros(len(table), REPLACEMENT)
        replacements["site"], replacements["address"] = table["site"], table["replacement"]
        replacements["size"] = table["replacement_length"]
        replacements = replacements[is_fixed(table)]
    return np.concatenate(patches), replacements


def _past(file: ObjectFile, sites: Addresses, flow: Flow) -> Array:
    """Lets control go on past those of the sites that have this flow."""
    rows = architecture_of(file).decode(sites, np.ones(len(sites), np.uint64))
    patches = patches_at(rows.address, Flow.JUMP, rows.address + rows.size)
    return patches.compress(rows.flow == flow)


def _through_feature_tests(file: ObjectFile, sites: Addresses) -> Array:
    """Until it is patched, a site may jump to a test of the feature, and back to either outcome."""
    architecture = architecture_of(file)
    jumps = architecture.decode(sites, np.ones(len(sites), np.uint64))
    chosen = jumps.having(Flow.JUMP) & is_feature_test(file, jumps.target)
    tests = architecture.decode(jumps.target[chosen], np.full(chosen.sum(), _FEATURE_TEST_SIZE))
    back = tests.having(*DIRECT_JUMPS)
    return patches_at(jumps.address[chosen][tests.owner[back]], Flow.JUMP, tests.target[back])


def through_keys(file: ObjectFile, exits: Array) -> Array:
    """`exits`, with each static call as a call through the pointer in its key."""
    symbols = file.symbols
    trampolines = rows_with_prefix(file, TRAMPOLINE_PREFIX)
    if len(trampolines) == 0:
        return exits
    keys = {
        symbols.names[row].removeprefix(KEY_PREFIX): symbols.address[row]
        for row in rows_with_prefix(file, KEY_PREFIX).tolist()
    }
    names = [symbols.names[row].removeprefix(TRAMPOLINE_PREFIX) for row in trampolines.tolist()]
    called = find_rows(symbols.address[trampolines], exits["number"])
    key = pick(np.array([keys.get(name, 0) for name in names], np.uint64), called)
    # With no key, the call stays one to the trampoline, which leads anywhere.
    is_static = (exits["value"] == Value.CONSTANT) & ~exits["falls"] & (key != 0)
    exits = exits.copy()
    exits["value"][is_static], exits["number"][is_static] = Value.SLOT, key[is_static]
    return exits
