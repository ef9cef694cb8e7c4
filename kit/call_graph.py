"""Records of the call graph section, in its released and its draft form."""

from kit.elf import Elf, uleb

F, G, H, K = 0x1000, 0x1010, 0x1020, 0x1030


def released(elf, address, target=False, own_type=0, callees=(), types=()):
    data = elf.pack("BBAQ", 0, target | 2 * bool(callees) | 4 * bool(types), address, own_type)
    for code, values in (("A", callees), ("Q", types)):
        if values:
            data += uleb(len(values)) + elf.pack(code * len(values), *values)
    return data


def draft(elf, address, kind, own_type=0, sites=(), callees=()):
    data = elf.pack("QAQ", 0, address, kind) + (elf.pack("Q", own_type) if kind == 2 else b"")
    data += elf.pack("Q", len(sites)) + b"".join(elf.pack("QA", *site) for site in sites)
    if callees is not None:
        data += elf.pack("Q" + "A" * len(callees), len(callees), *callees)
    return data


SECTIONS = {
    ".llvm.callgraph": ("call_graph", released(Elf(), F, True, 7, [G, 0], [1]) * 2),
    ".callgraph": ("call_graph", draft(Elf(), F, 2, 9, [(9, F)], [G]) * 2),
    ".stack_sizes": ("stack_sizes", (Elf().pack("A", F) + uleb(1000)) * 3),
}
