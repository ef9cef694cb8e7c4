"""Builds the small kernel of `kernel.s`, and packs it as distributions do."""

import struct

from kit import PROGRAMS
from kit.tools import run

SOURCE = PROGRAMS / "kernel.s"
TEXT = 0xFFFFFFFF81000000
CALL_FRAME = 0x205  # In the format of 6.4: type "call", based on SP.
_DEFAULTS = {"ALT_SIZE": 14, "BUG_FORMAT": 0, "BUG_SOURCE": 1, "HANDLERS": 0, "MODULE": 0}

#: The section of each table, and the symbols around it.
BOUNDS = {
    "static_calls": (".static_call_sites", "__start_static_call_sites", "__stop_static_call_sites"),
    "trampoline_keys": (
        ".static_call_tramp_key",
        "__start_static_call_tramp_key",
        "__stop_static_call_tramp_key",
    ),
    "jump_labels": ("__jump_table", "__start___jump_table", "__stop___jump_table"),
    "mcount": ("__mcount_loc", "__start_mcount_loc", "__stop_mcount_loc"),
    "orc": (".orc_unwind_ip", "__start_orc_unwind_ip", "__stop_orc_unwind_ip"),
    "orc_states": (".orc_unwind", "__start_orc_unwind", "__stop_orc_unwind"),
    "exceptions": ("__ex_table", "__start___ex_table", "__stop___ex_table"),
    "bugs": ("__bug_table", "__start___bug_table", "__stop___bug_table"),
    "alternatives": (".altinstructions", "__alt_instructions", "__alt_instructions_end"),
    "paravirt": (".parainstructions", "__parainstructions", "__parainstructions_end"),
    "smp_locks": (".smp_locks", "__smp_locks", "__smp_locks_end"),
    "retpoline_sites": (".retpoline_sites", "__retpoline_sites", "__retpoline_sites_end"),
    "return_sites": (".return_sites", "__return_sites", "__return_sites_end"),
    "call_sites": (".call_sites", "__call_sites", "__call_sites_end"),
    "endbr_seals": (".ibt_endbr_seal", "__ibt_endbr_seal", "__ibt_endbr_seal_end"),
}
#: These have no section of their own in vmlinux.
MERGED = ("static_calls", "trampoline_keys", "jump_labels", "mcount")


def _linker_script():
    def table(name):
        section, start, stop = BOUNDS[name]
        padding = {"smp_locks": "LONG(0)", "mcount": "QUAD(0)"}.get(name, "")
        return f"{start} = .; {padding} *({section}) {stop} = .;"

    own = "\n".join(f"{BOUNDS[n][0]} : {{ {table(n)} }}" for n in BOUNDS if n not in MERGED)
    return f"""SECTIONS {{
        . = {TEXT:#x};
        .text : {{ _stext = .; *(.text) _etext = .; }}
        .rodata : {{ *(.rodata) . = ALIGN(8); {" ".join(map(table, MERGED))} }}
        {own}
        .init.text : {{ *(.init.text) }}
        .altinstr_replacement : {{ *(.altinstr_replacement) }}
    }}"""


def _assemble(folder, more="", **settings):
    (folder / "more.s").write_text(more + "\n")
    settings = {**_DEFAULTS, "ORC_BITS": CALL_FRAME, **settings}
    options = [f"--defsym={name}={value}" for name, value in settings.items()]
    run("x86_64-linux-gnu-as", *options, SOURCE, folder / "more.s", "-o", folder / "kernel.o")
    return folder / "kernel.o"


def build_kernel(folder, more="", **settings):
    """`more` is assembly to append; `settings` are those that kernel.s names."""
    (folder / "script").write_text(_linker_script())
    link = ("x86_64-linux-gnu-ld", "-T", folder / "script", "-e", "write_file")
    run(*link, _assemble(folder, more, **settings), "-o", folder / "vmlinux")
    return folder / "vmlinux"


def build_module(folder):
    return _assemble(folder, MODULE=1).rename(folder / "small.ko")


def strip(vmlinux, folder):
    """The kernel without symbols, and its System.map."""
    run("x86_64-linux-gnu-objcopy", "--strip-all", vmlinux, folder / "stripped")
    (folder / "System.map").write_text(run("x86_64-linux-gnu-nm", "-n", vmlinux).stdout)
    return folder / "stripped", folder / "System.map"


def vmlinuz(payload):
    """A boot image with one setup sector, and a little code before and after the payload."""
    header = bytearray(1024 + 16)
    header[0x1F1], header[0x202:0x206] = 1, b"HdrS"
    struct.pack_into("<II", header, 0x248, 16, len(payload))
    return bytes(header) + payload + bytes(32)
