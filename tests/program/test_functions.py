"""The rules of function names, and the Function model."""

import numpy as np
import pytest

import postlink
from kit.elf import LOCAL, Elf
from postlink.core import suffixes
from postlink.objfile.debug_files import open_elf
from postlink.objfile.symbols import SymbolType
from postlink.program.functions import Functions
from postlink.program.lookup_names import find_symbols

CLONES = ["f.specialized.1", "f.cold.0", "f.isra.0", "f.constprop.0.isra.0", "f.part.1.llvm.123"]


def program(path, *names):
    """A function of 16 bytes for each name, in order from 0x1000."""
    elf = Elf()
    elf.code(bytes(0x100))
    for number, name in enumerate(names):
        elf.symbol(name, 0x1000 + 16 * number, 16, binding=LOCAL)
    return elf.write(path)


@pytest.mark.parametrize("clone", CLONES)
def test_a_clone_is_its_function_to_both_name_lookup_and_diff(tmp_path, clone):
    old, new = program(tmp_path / "old", "f", "g"), program(tmp_path / "new", clone, "g")
    file = open_elf(new)
    assert file.symbols.names.take(find_symbols(file, "f")) == [clone]
    counts = postlink.diff(postlink.open(old), postlink.open(new)).counts
    assert counts == {"added": 0, "removed": 0, "changed": 0, "unchanged": 2}


@pytest.mark.parametrize(
    ("name", "whole", "split_from", "origin"),
    [
        ("f", None, None, "f"),
        ("f.cold", "f", "f", "f"),
        ("f.__part.2", "f", "f", "f"),
        ("f.isra.0.eh", "f.isra.0", "f.isra.0", "f"),
        ("f.cold.1", None, "f", "f"),
        ("__pfx_f_g.part.0", None, None, "f_g"),
        ("f.coldness", None, None, "f.coldness"),
        ("f.__uniq.12.llvm.3", None, None, "f.__uniq.12"),
    ],
)
def test_the_general_rules(name, whole, split_from, origin):
    rules = (suffixes.whole_of_part, suffixes.split_from, suffixes.origin)
    assert [rule(name) for rule in rules] == [whole, split_from, origin]


@pytest.mark.parametrize(
    ("name", "in_profile", "in_codegen_data", "in_stack_usage"),
    [
        ("f.isra.0", "f.isra.0", "f.isra.0", "f.isra"),
        ("f.part.0.llvm.7", "f", "f.part.0", "f.part.0.llvm"),
        ("f.__uniq.12.cold", "f.__uniq.12.cold", "f", "f.__uniq.12.cold"),
    ],
)
def test_the_rules_of_other_tools(name, in_profile, in_codegen_data, in_stack_usage):
    rules = (suffixes.sample_profile_name, suffixes.codegen_data_name, suffixes.stack_usage_name)
    assert [rule(name) for rule in rules] == [in_profile, in_codegen_data, in_stack_usage]


def test_parts_and_preambles(tmp_path):
    names = ["__pfx_f", "f", "f.cold", "f.cold.1", "f.isra.0", "__cfi_absent", "g.cold"]
    file = open_elf(program(tmp_path / "a", *names))
    functions = Functions(file)
    assert functions.names == names
    assert np.flatnonzero(functions.is_preamble).tolist() == [0]
    assert [column.tolist() for column in functions.parts] == [[0x1010], [0x1020]]
    starts, sizes = functions.ranges_of(find_symbols(file, "f"))
    assert (starts.tolist(), sizes.tolist()) == ([0x1010, 0x1020, 0x1030], [16, 16, 16])


def test_aliases(tmp_path):
    elf = Elf()
    elf.code(bytes(0x100))
    elf.symbol("twin", 0x1000, 16, binding=LOCAL)
    elf.symbol("twin", 0x1010, 16, binding=LOCAL)
    elf.symbol("folded", 0x1000, 16)
    elf.symbol("empty", 0x1000, 0)
    elf.symbol("resolved", 0x1010, 16, type=SymbolType.INDIRECT_FUNCTION)
    functions = Functions(open_elf(elf.write(tmp_path / "a")))
    assert functions.aliases(functions.address) == [["twin", "folded"], ["twin"]]
    assert functions.starts_by_name == {"twin": {0x1000, 0x1010}, "folded": {0x1000}}
