"""The decoder of `.pseudo_probe` and `.pseudo_probe_desc`."""

from collections.abc import Iterable

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import i64, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core import names
from postlink.core.arrays import Array

# The byte that follows a probe's id.
KIND_BITS = cython.declare(u64, 0x0F)
IS_SENTINEL = cython.declare(u64, 0x20)
HAS_DISCRIMINATOR = cython.declare(u64, 0x40)
IS_DELTA = cython.declare(u64, 0x80)
LAST_KIND = cython.declare(u64, 2)
# The fewest bytes of a probe, and of an inlined call.
SHORTEST_PROBE = cython.declare(u64, 3)
SHORTEST_CALL = cython.declare(u64, 11)


def decode_descriptors(cursors: Iterable[Cursor]) -> tuple[Array, Array, list[str]]:
    """The GUID, checksum and name of each function."""
    guids: Vector = Vector(np.uint64)
    checksums: Vector = Vector(np.uint64)
    found = []
    cursor: Cursor
    for cursor in cursors:
        while not cursor.at_end():
            guids.push(cursor.uint64())
            checksums.push(cursor.uint64())
            found.append(names.decode(cursor.take(cursor.uleb())))
    return guids.finish(), checksums.finish(), found


@cython.final
@cython.cclass
class ProbeDecoder:
    """Gathers the inline trees of any number of sections, and their probes.

    No address is stored. Each probe is a distance from the one before, and the first from an
    anchor: the symbol that has the GUID of the tree's root, or of a sentinel probe.
    """

    parent: Vector
    call_site: Vector
    guid: Vector
    anchor_guid: Vector
    body: Vector
    probe_id: Vector
    kind: Vector
    discriminator: Vector
    anchor: Vector
    offset: Vector
    last_offset: u64
    #: Before LLVM 16, a section began with an address, and its functions had no anchors.
    has_addresses: cython.bint

    def __init__(self) -> None:
        self.parent, self.call_site = Vector(np.int32), Vector(np.uint32)
        self.guid, self.anchor_guid = Vector(np.uint64), Vector(np.uint64)
        self.body, self.probe_id = Vector(np.int32), Vector(np.uint32)
        self.kind, self.discriminator = Vector(np.uint8), Vector(np.uint32)
        self.anchor, self.offset = Vector(np.int32), Vector(np.uint64)

    def read_section(self, cursor: Cursor, deepest: cython.Py_ssize_t) -> None:
        # The bodies that are open, each with the number of its inlined calls still to come.
        bodies: list[int] = []
        to_come: list[int] = []
        while bodies or not cursor.at_end():
            if bodies and not to_come[-1]:
                del bodies[-1], to_come[-1]
                continue
            if len(bodies) > deepest:
                raise cursor.corrupt(f"calls are inlined more than {deepest:,} deep")
            parent: i64 = -1
            if bodies:
                parent = bodies[-1]
                to_come[-1] -= 1
            bodies.append(self.parent.length)
            to_come.append(self._read_body(cursor, parent))

    def bodies(self) -> list[Array]:
        return [self.parent.finish(), self.call_site.finish(), self.guid.finish()]

    def probes(self) -> list[Array]:
        columns = (self.body, self.probe_id, self.kind, self.discriminator)
        return [column.finish() for column in columns]

    def places(self) -> list[Array]:
        """The GUID of each anchor, or 0 for address 0; then each probe's anchor and offset."""
        return [self.anchor_guid.finish(), self.anchor.finish(), self.offset.finish()]

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_body(self, cursor: Cursor, parent: i64) -> cython.Py_ssize_t:
        """Give the number of inlined calls that follow."""
        self.call_site.push(cursor.uleb32() if parent >= 0 else 0)
        guid: u64 = cursor.uint64()
        self.guid.push(guid)
        self.parent.push(parent)
        if parent < 0 and not self.has_addresses:
            self._set_anchor(guid, 0)
        probes: cython.Py_ssize_t = cursor.fitting(cursor.uleb(), SHORTEST_PROBE)
        calls: cython.Py_ssize_t = cursor.fitting(cursor.uleb(), SHORTEST_CALL)
        for _ in range(probes):
            self._read_probe(cursor)
        return calls

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_probe(self, cursor: Cursor) -> cython.int:
        probe_id: u64 = cursor.uleb32()
        flags: u64 = cursor.uint8()
        if flags & KIND_BITS > LAST_KIND:
            raise cursor.unsupported(f"unknown kind of probe {flags & KIND_BITS}")
        if flags & IS_DELTA:
            self.last_offset += cursor.sleb()
        elif flags & IS_SENTINEL:
            self._set_anchor(cursor.uint64(), 0)
        else:
            self.has_addresses = True
            self._set_anchor(0, cursor.address())
        discriminator: u64 = cursor.uleb32() if flags & HAS_DISCRIMINATOR else 0
        if not flags & IS_SENTINEL:
            self.body.push(self.parent.length - 1)
            self.probe_id.push(probe_id)
            self.kind.push(flags & KIND_BITS)
            self.discriminator.push(discriminator)
            self.anchor.push(self.anchor_guid.length - 1)
            self.offset.push(self.last_offset)
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _set_anchor(self, guid: u64, offset: u64) -> cython.int:
        self.anchor_guid.push(guid)
        self.last_offset = offset
        return 0
