"""The GNU style, which is llvm-readelf's."""

from postlink.core.arrays import group_starts
from postlink.jobs.readobj.naming import SymbolTexts
from postlink.tables.call_graph import CallGraphReading
from postlink.tables.call_graph_layout import TargetKind

#: All that llvm-readelf prints for a block map.
NO_BLOCK_MAP = b"GNUStyle::printBBAddrMaps not implemented\n"


def stack_sizes(functions: list[list[bytes]], sizes: list[int]) -> bytes:
    rows = (
        b"  %-15s %s\n" % (b"%11d" % size, b", ".join(names))
        for names, size in zip(functions, sizes, strict=True)
    )
    return b"\nStack Sizes:\n         Size     Functions\n" + b"".join(rows)


def call_graph(reading: CallGraphReading, names: SymbolTexts) -> bytes:
    """llvm-readelf prints nothing for a call graph, so this layout is ours."""
    records = reading.records
    functions = names.describe(records.address, names.file.function_names(records.address))
    callees = names.describe(records.callee, reading.callee_names)
    sites = zip(records.site.tolist(), names.describe_addresses(records.site), strict=True)
    indirect = [
        b"type id 0x%016x" % type_id + (b" at " + place if site else b"")
        for type_id, (site, place) in zip(records.called_type.tolist(), sites, strict=True)
    ]
    first_callee = group_starts(records.callee_count).tolist()
    first_type = group_starts(records.called_type_count).tolist()
    lines = [b"\nCall Graph:"]
    for n, function in enumerate(functions):
        kind = TargetKind(records.kind[n]).name.lower().replace("_", " ").encode()
        lines += [b"  Function: " + function, b"    Kind: " + kind]
        lines.append(b"    Type id: 0x%016x" % records.type_id.item(n))
        lines += (b"    Calls: " + c for c in callees[first_callee[n] : first_callee[n + 1]])
        lines += (
            b"    Calls indirectly: " + c for c in indirect[first_type[n] : first_type[n + 1]]
        )
    return b"\n".join(lines) + b"\n"
