"""Codegen data made without a compiler. It shares no code with postlink's readers and writers."""

import struct
from typing import NamedTuple

from kit.elf import RELOCATABLE, Elf


class Function(NamedTuple):
    hash: int
    name: bytes
    module: bytes
    inst_count: int
    #: Each an instruction's index, an operand's index and a hash, in ascending order.
    operands: list


def nodes_record(nodes):
    """Each node is its id, hash, terminal count and children."""
    parts = [struct.pack(f"<IQII{len(c)}I", n, h, t, len(c), *c) for n, h, t, c in nodes]
    return struct.pack("<I", len(parts)) + b"".join(parts)


def tree_record(paths):
    """Each path is a list of hashes, and the number of sites where it was outlined."""
    nodes = [[0, 0, 0, {}]]
    for hashes, sites in paths:
        node = nodes[0]
        for value in hashes:
            if value not in node[3]:
                node[3][value] = len(nodes)
                nodes.append([len(nodes), value, 0, {}])
            node = nodes[node[3][value]]
        node[2] = (node[2] + sites) % 2**32
    return nodes_record((*node[:3], node[3].values()) for node in nodes)


def map_record(functions, version=4):
    ids, hashes, entries, operands = {}, [], [], []
    for f in sorted(functions, key=lambda f: (f.hash, f.module, f.name)):
        name, module = (ids.setdefault(each, len(ids)) for each in (f.name, f.module))
        hashes.append(struct.pack("<Q", f.hash))
        entries.append(struct.pack("<III", name, module, f.inst_count))
        packed = b"".join(struct.pack("<IIQ", *operand) for operand in f.operands)
        operands.append(struct.pack("<I", len(f.operands)) + packed)
    names = b"".join(name + b"\0" for name in ids)
    names += bytes(-len(names) % 4)
    size = struct.pack("<Q", len(names)) if version > 2 else b""
    parts = [struct.pack("<I", len(ids)), size, names, struct.pack("<I", len(hashes))]
    if version < 4:
        return b"".join(parts + [b"".join(p) for p in zip(hashes, entries, operands, strict=True)])
    parts += hashes
    distance = 20 * len(entries) - 4
    for entry, its_operands in zip(entries, operands, strict=True):
        parts += [entry, struct.pack("<Q", distance)]
        distance += len(its_operands) - 20
    return b"".join([*parts, struct.pack("<Q", sum(map(len, operands))), *operands])


def elf_object(tree=b"", functions=b"", comment=b"", **header):
    elf = Elf(type=RELOCATABLE, **header)
    for name, data in (
        ("__llvm_merge", functions),
        ("__llvm_outline", tree),
        (".comment", comment),
    ):
        if data:
            elf.section(name, data)
    return elf.build()
