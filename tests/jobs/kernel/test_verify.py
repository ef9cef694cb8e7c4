import pytest

import postlink
from kit.elf import Elf
from kit.kernel_editing import Editor
from kit.small_kernel import BOUNDS, TEXT, build_kernel
from kit.tools import cli, cli_error, cli_json, run

FAR = 1 << 20


def violations(path):
    return [(v.table, v.message) for v in postlink.verify_kernel(postlink.open(path)).violations]


@pytest.mark.parametrize("fixture", ["vmlinux", "module"])
def test_sound_tables_pass(fixture, request):
    path = request.getfixturevalue(fixture)
    assert cli("kernel", "verify", path).stdout.endswith(" tables: no violations\n")


@pytest.mark.parametrize(
    ("table", "offset", "change", "message"),
    [
        ("static_calls", 0, 1, "no call or jump"),
        ("static_calls", 0, 1, "is not listed"),
        ("static_calls", 4, 1, "tail flag"),
        ("static_calls", 4, 16, "not to the key's trampoline"),
        ("trampoline_keys", 4, -16, "not the trampoline"),
        ("orc", 4, 0x40, "lower than the one before"),
        ("orc", 4, -10, "hidden by another"),
        ("orc", 48, FAR, "not in executable code"),
        ("orc_states", 4, 10, "sp register is unknown"),
        ("orc_states", 4, 0x500, "type is unknown"),
        ("jump_labels", 0, 2, "no nop or jump"),
        ("jump_labels", 4, 1, "target is inside an instruction"),
        ("jump_labels", 4, 0x400, "cannot reach"),
        ("jump_labels", 8, 1, "disagrees with the key"),
        ("jump_labels", 8, FAR, "key is not in the data"),
        ("jump_labels", 20, 2, "does not go to the target"),
        ("exceptions", 0, 1, "site is inside an instruction"),
        ("exceptions", 0, 0x400, "lower than the one before"),
        ("exceptions", 4, FAR, "fixup is not in executable code"),
        ("bugs", 0, 1, "no trap"),
        ("bugs", 4, FAR, "file name"),
        ("alternatives", 0, FAR, "site is not in executable code"),
        ("alternatives", 4, FAR, "replacement is not in executable code"),
        ("alternatives", 12, -3, "length is 0"),
        ("alternatives", 13, 1, "longer than the site"),
        ("paravirt", 0, 1, "no indirect call"),
        ("paravirt", 9, 1, "not 6"),
        ("pci_fixups", 12, 1, "not the start of a function"),
        ("smp_locks", 4, 1, "no lock prefix"),
        ("retpoline_sites", 0, 1, "no branch to an indirect thunk"),
        ("retpoline_sites", 0, 6, "is not listed"),
        ("return_sites", 0, 1, "no jump to the return thunk"),
        ("call_sites", 0, 1, "no direct call"),
        ("call_sites", 0, 0x16, "listed twice"),
        ("endbr_seals", 0, 1, "no endbr64"),
        ("mcount", 8, 0x16, "no call to __fentry__"),
        ("mcount", 8, 0x400, "lower than the one before"),
    ],
)
def test_one_corrupted_entry_is_found(vmlinux, tmp_path, table, offset, change, message):
    editor = Editor(vmlinux)
    start = "__start_pci_fixups_early" if table == "pci_fixups" else BOUNDS[table][1]
    editor.add(editor.address(start) + offset, change)
    found = violations(editor.save(tmp_path / "damaged"))
    assert {name for name, _ in found} == {table.removesuffix("_states")}
    assert any(message in text for _, text in found), found


@pytest.mark.parametrize(("offset", "message"), [(1, "initial target"), (5, "signature")])
def test_a_corrupted_trampoline_is_found(vmlinux, tmp_path, offset, message):
    editor = Editor(vmlinux)
    editor.add(editor.address("__SCT__clock") + offset, 1)
    ((table, text),) = violations(editor.save(tmp_path / "damaged"))
    assert table == "static_calls" and message in text


def test_a_byte_that_only_looks_like_a_call_is_no_call_site(vmlinux, tmp_path):
    editor = Editor(vmlinux)
    start, end = editor.extent("read_file")
    immediate = start + editor.read(start, end - start).index(b"\xb8\xe8") + 1
    editor.point(editor.address("__call_sites"), immediate)
    found = violations(editor.save(tmp_path / "damaged"))
    assert found == [("call_sites", "there is no direct call at the site")]


def test_an_entry_past_the_end_of_a_shortened_function_names_it(vmlinux, tmp_path):
    editor = Editor(vmlinux)
    editor.point(editor.address("__return_sites"), editor.extent("quirk")[1] + 2)
    (found,) = postlink.verify_kernel(postlink.open(editor.save(tmp_path / "damaged"))).violations
    assert (found.function, found.offset) == ("quirk", 7)


def test_exceptions_may_be_unsorted_if_the_kernel_sorts_them(tmp_path):
    editor = Editor(build_kernel(tmp_path, ".data\nmain_extable_sort_needed: .long 1"))
    editor.add(editor.address("__start___ex_table"), 0x400)
    assert violations(editor.save(tmp_path / "unsorted")) == []


def test_the_report_names_table_address_and_function(vmlinux, tmp_path):
    editor = Editor(vmlinux)
    editor.add(editor.address("__return_sites"), 1)
    path, message = editor.save(tmp_path / "damaged"), "there is no jump to the return thunk"
    (violation,) = cli_json("kernel", "verify", path, "--json", status=1)["violations"]
    assert violation.pop("message").startswith(message)
    place = {"address": TEXT + 0x21, "function": "write_file", "offset": 0x21}
    assert violation == {"table": "return_sites", **place}
    lines = cli("kernel", "verify", path, status=1).stdout.splitlines()
    assert lines[1].split()[:4] == ["return_sites", "0xffffffff81000021", "write_file", "0x21"]
    assert lines[-1].endswith("1 violation (1 in return_sites)")


def test_a_module_of_only_data_passes_but_a_program_is_refused(tmp_path):
    elf = Elf(type=1)
    elf.code(bytes(4))
    assert "no kernel tables" in cli_error("kernel", "verify", elf.write(tmp_path / "plain.o"))
    elf.section(".modinfo")
    assert violations(elf.write(tmp_path / "data.ko")) == []


def test_a_module_table_that_lost_its_relocations(module, tmp_path):
    run("llvm-objcopy-22", "-R", ".rela__jump_table", module, tmp_path / "lost.ko")
    (violation,) = postlink.verify_kernel(postlink.open(tmp_path / "lost.ko")).violations
    assert violation.table == "jump_labels"
    assert "its relocation section is missing" in violation.message
