"""The decoder of call graph sections."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u64
from cython.cimports.postlink.core.vector import Vector

from postlink.tables.call_graph_layout import Records, Revision, TargetKind

IS_TARGET = cython.declare(u64, 1)
HAS_CALLEES = cython.declare(u64, 2)
HAS_CALLED_TYPES = cython.declare(u64, 4)
NOT_A_TARGET = cython.declare(u64, TargetKind.NOT_A_TARGET)
UNKNOWN_TYPE = cython.declare(u64, TargetKind.UNKNOWN_TYPE)
KNOWN_TYPE = cython.declare(u64, TargetKind.KNOWN_TYPE)


@cython.final
@cython.cclass
class CallGraphDecoder:
    """Gathers the records of any number of sections. The fields are those of `Records`."""

    address: Vector
    address_field: Vector
    kind: Vector
    type_id: Vector
    callee_count: Vector
    called_type_count: Vector
    callee: Vector
    callee_field: Vector
    called_type: Vector
    site: Vector

    def __init__(self, total_bytes: int = 0) -> None:
        self.address = Vector(np.uint64)
        self.address_field = Vector(np.uint64)
        self.kind = Vector(np.uint8)
        self.type_id = Vector(np.uint64)
        self.callee_count = Vector(np.int64)
        self.called_type_count = Vector(np.int64)
        self.callee = Vector(np.uint64, total_bytes // 8)
        self.callee_field = Vector(np.uint64, total_bytes // 8)
        self.called_type = Vector(np.uint64)
        self.site = Vector(np.uint64)

    def read_section(self, cursor: Cursor, revision: Revision) -> int:
        """Return how many records the section holds."""
        before = self.address.length
        is_released: cython.bint = revision is Revision.RELEASED
        while not cursor.at_end():
            if is_released:
                self._read_released(cursor)
            else:
                self._read_draft(cursor, revision is Revision.DRAFT)
        return int(self.address.length - before)

    def finish(self) -> Records:
        columns = (
            *(self.address, self.address_field, self.kind, self.type_id),
            *(self.callee_count, self.called_type_count),
            *(self.callee, self.callee_field, self.called_type, self.site),
        )
        return Records(*[column.finish() for column in columns])

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_released(self, cursor: Cursor) -> cython.int:
        _check_version(cursor, cursor.uint8())
        flags: u64 = cursor.uint8()
        if flags & ~(IS_TARGET | HAS_CALLEES | HAS_CALLED_TYPES):
            raise cursor.unsupported(f"unknown bits in a function's flags: {flags:#x}")
        self.address_field.push(cursor.position)
        self.address.push(cursor.address())
        type_id: u64 = cursor.uint64()
        self.type_id.push(type_id)
        if flags & IS_TARGET:
            self.kind.push(KNOWN_TYPE if type_id else UNKNOWN_TYPE)
        else:
            self.kind.push(NOT_A_TARGET)
        self._read_callees(cursor, cursor.uleb() if flags & HAS_CALLEES else 0)
        self._read_called_types(cursor, cursor.uleb() if flags & HAS_CALLED_TYPES else 0, False)
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_draft(self, cursor: Cursor, has_callees: cython.bint) -> cython.int:
        _check_version(cursor, cursor.uint64())
        self.address_field.push(cursor.position)
        self.address.push(cursor.address())
        kind: u64 = cursor.uint64()
        if kind > TargetKind.NO_INFORMATION:
            raise cursor.corrupt(f"unknown function kind {kind}")
        self.kind.push(kind)
        self.type_id.push(cursor.uint64() if kind == KNOWN_TYPE else 0)
        self._read_called_types(cursor, cursor.uint64(), True)
        self._read_callees(cursor, cursor.uint64() if has_callees else 0)
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_callees(self, cursor: Cursor, count: u64) -> cython.int:
        self.callee_count.push(cursor.fitting(count, cursor.address_size))
        for _ in range(count):
            self.callee_field.push(cursor.position)
            self.callee.push(cursor.address())
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_called_types(self, cursor: Cursor, count: u64, has_sites: cython.bint) -> cython.int:
        self.called_type_count.push(cursor.fitting(count, 8 + has_sites * cursor.address_size))
        for _ in range(count):
            self.called_type.push(cursor.uint64())
            self.site.push(cursor.address() if has_sites else 0)
        return 0


@cython.cfunc
def _check_version(cursor: Cursor, version: u64) -> cython.int:
    if version != 0:
        raise cursor.unsupported(f"version {version} is newer than this release reads (only 0)")
    return 0
