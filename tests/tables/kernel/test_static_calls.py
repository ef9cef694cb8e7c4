import struct

import pytest

import postlink
from kit.elf import ALLOC, EXECUTE, NOTYPE, OBJECT, WRITE, Elf
from kit.tools import cli, cli_error, cli_json

TEXT, RODATA, DATA = 0xFFFFFFFF81000000, 0xFFFFFFFF82000000, 0xFFFFFFFF82C00000
START, STOP = "__start_static_call_sites", "__stop_static_call_sites"
TABLE = RODATA + 16
# The site, and the key with its flags.
SITES = [(TEXT + 4, DATA), (TEXT + 0x1B, DATA + 16 + 1), (TEXT + 0x24, DATA + 2)]


def kernel(path, bounds=None, data_flags=ALLOC | WRITE):
    elf = Elf()
    elf.code(bytes(0x40), TEXT)
    fields = [address for pair in SITES for address in pair]
    table = b"".join(struct.pack("<i", to - (TABLE + 4 * n)) for n, to in enumerate(fields))
    rodata = elf.section(".rodata", bytes(16) + table + bytes(16), flags=ALLOC, address=RODATA)
    keys = struct.pack("<4Q", TEXT + 0x30, 1, 0, 1)
    data = elf.section(".data", keys, flags=data_flags, address=DATA)
    percpu = elf.section(".data..percpu", bytes(8), flags=ALLOC | WRITE, address=0)
    elf.symbol("fixed_percpu_data", 0, 8, percpu, OBJECT)
    elf.symbol("schedule", TEXT, 0x20)
    elf.symbol("setup", TEXT + 0x20, 0x10)
    elf.symbol("native_clock", TEXT + 0x30, 0x10)
    elf.symbol("shares_the_address", DATA, 16, data, OBJECT)
    elf.symbol("__SCK__clock", DATA, 16, data, OBJECT)
    elf.symbol("__SCK__tp_func_switch", DATA + 16, 16, data, OBJECT)
    for name, address in (bounds or {START: TABLE, STOP: TABLE + len(table)}).items():
        elf.symbol(name, address, 0, data if address >= DATA else rodata, NOTYPE)
    return elf.write(path / "vmlinux")


# Linux 7 links kexec's code into .data, which makes that executable.
@pytest.mark.parametrize("data_flags", [ALLOC | WRITE, ALLOC | WRITE | EXECUTE])
def test_sites_are_decoded(tmp_path, data_flags):
    with postlink.open(kernel(tmp_path, data_flags=data_flags)) as binary:
        table = binary.table("static_calls")
    rows = [(r.site, r.function, r.offset, r.key, r.tail, r.init, r.initial_target) for r in table]
    assert rows == [
        (TEXT + 4, "schedule", 4, "clock", False, False, "native_clock"),
        (TEXT + 0x1B, "schedule", 0x1B, "tp_func_switch", True, False, None),
        (TEXT + 0x24, "setup", 4, "clock", False, True, "native_clock"),
    ]


def test_commands_know_the_table(tmp_path):
    path = kernel(tmp_path)
    assert cli_json("inspect", path, "--json")[0]["tables"]["static_calls"]["rows"] == 3
    lines = cli("dump", "static_calls", path, "--format", "csv").stdout.splitlines()
    assert lines[2].startswith("0xffffffff8100001b,schedule,0x1b,tp_func_switch,true,false,,")


def test_an_empty_table_has_no_rows(tmp_path):
    with postlink.open(kernel(tmp_path, {START: TABLE, STOP: TABLE})) as binary:
        assert len(binary.table("static_calls")) == 0


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({START: TABLE}, f"the stop symbol {STOP} is missing"),
        ({STOP: TABLE}, f"the start symbol {START} is missing"),
        ({START: TABLE, STOP: DATA}, f"different sections: {START} is in .rodata, {STOP} in .data"),
        ({START: TABLE, STOP: TABLE + 20}, "20 bytes, is not a multiple of an entry's 8"),
        ({START: TABLE + 8, STOP: TABLE}, f"{STOP} comes 8 bytes before {START}"),
    ],
)
def test_each_fault_of_the_bounds_has_its_own_error(tmp_path, bounds, message):
    assert message in cli_error("dump", "static_calls", kernel(tmp_path, bounds))


def test_a_program_has_no_such_table(tmp_path):
    elf = Elf()
    elf.code(bytes(16))
    elf.symbol("main", 0x1000, 16)
    assert "no static_calls table" in cli_error("dump", "static_calls", elf.write(tmp_path / "a"))
