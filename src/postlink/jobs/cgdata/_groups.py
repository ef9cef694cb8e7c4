"""Compares the operands of functions that share a hash."""

import cython
import numpy as np
from cython.cimports.libc.stdlib import qsort
from cython.cimports.postlink.core.native import (
    I64s,
    I64sOut,
    U8sOut,
    U32s,
    U64s,
    U64sOut,
    prefetch,
    u64,
)

from postlink.core.arrays import Array
from postlink.core.threads import ordered_map
from postlink.tables.cgdata.model import FunctionMap

_GROUPS_A_TASK = 1 << 15
_LOOK_AHEAD = cython.declare(cython.Py_ssize_t, 16)
# Any well-mixed hash of a column will do: it only tells equal columns from others.
_MIX_SHIFT = cython.declare(cython.int, 29)
_MIX_PRIME = cython.declare(u64, 2147483629)
_MOST_TO_COMPARE_IN_PAIRS = cython.declare(cython.Py_ssize_t, 16)


@cython.final
@cython.cclass
class Comparison:
    """Picture a group as a grid of operand hashes, a row an entry and a column a place.

    A column that varies has to be passed in, and equal columns share one parameter. LLVM's cost
    model does not count those, but for each row its distinct values in the columns that vary.
    """

    inst_count: U32s
    first_operand: I64s
    operand_count: U32s
    operand_place: U64s
    operand_hash: U64s
    starts: I64s
    most_operands: cython.Py_ssize_t
    varies: U8sOut
    same_shape: U8sOut
    varying_places: I64sOut
    parameters: I64sOut
    total_values: I64sOut
    most_values: I64sOut

    def __init__(self, functions: FunctionMap, starts: I64s) -> None:
        self.inst_count = functions.inst_count
        self.first_operand = functions.first_operand
        self.operand_count = functions.operand_count
        self.operand_place = functions.operand_place
        self.operand_hash = functions.operand_hash
        self.starts, self.most_operands = starts, functions.operand_count.max(initial=0)
        self.varies = np.zeros(len(functions.operand_hash), np.uint8)
        groups: cython.Py_ssize_t = len(starts) - 1
        self.same_shape = np.zeros(groups, np.uint8)
        counts = np.zeros((4, groups), np.int64)
        self.varying_places, self.parameters, self.total_values, self.most_values = counts
        list(ordered_map(self._compare_groups, range(0, groups, _GROUPS_A_TASK)))

    def _compare_groups(self, first: cython.Py_ssize_t) -> None:
        """Fills in only the rows of these groups and their operands, so it may run on threads."""
        scratch: U64sOut = np.empty(self.most_operands + 1, np.uint64)
        last: cython.Py_ssize_t = min(first + _GROUPS_A_TASK, len(self.starts) - 1)
        group: cython.Py_ssize_t
        with cython.nogil:
            for group in range(first, last):
                self._prefetch(min(group + _LOOK_AHEAD, last - 1))
                start: cython.Py_ssize_t = self.starts[group]
                end: cython.Py_ssize_t = self.starts[group + 1]
                self.same_shape[group] = self._has_one_shape(start, end)
                if self.same_shape[group] and end - start > 1:
                    self._compare_columns(group, start, end, cython.address(scratch[0]))
                    self._count_values(group, start, end, cython.address(scratch[0]))

    def results(self) -> dict[str, Array]:
        """`varies` has a flag for each operand. The others have a row for each group."""
        return {
            "varies": np.asarray(self.varies).view(bool),
            "same_shape": np.asarray(self.same_shape).view(bool),
            "varying_places": np.asarray(self.varying_places),
            "parameters": np.asarray(self.parameters),
            "total_values": np.asarray(self.total_values),
            "most_values": np.asarray(self.most_values),
        }

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _prefetch(self, group: cython.Py_ssize_t) -> cython.int:
        """Operands lie in the order of the inputs, so those of a group are far apart."""
        entry: cython.Py_ssize_t
        if self.starts[group + 1] - self.starts[group] > 1:
            for entry in range(self.starts[group], self.starts[group + 1]):
                if self.operand_count[entry]:
                    prefetch(cython.address(self.operand_place[self.first_operand[entry]]))
                    prefetch(cython.address(self.operand_hash[self.first_operand[entry]]))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _has_one_shape(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
        entry: cython.Py_ssize_t
        column: cython.Py_ssize_t
        for entry in range(start + 1, end):
            if self.inst_count[entry] != self.inst_count[start]:
                return False
            if self.operand_count[entry] != self.operand_count[start]:
                return False
            for column in range(self.operand_count[start]):
                place: u64 = self.operand_place[self.first_operand[entry] + column]
                if place != self.operand_place[self.first_operand[start] + column]:
                    return False
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _compare_columns(
        self,
        group: cython.Py_ssize_t,
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        scratch: cython.pointer[u64],
    ) -> cython.int:
        varying: cython.Py_ssize_t = 0
        entry: cython.Py_ssize_t
        column: cython.Py_ssize_t
        for column in range(self.operand_count[start]):
            first: u64 = self.operand_hash[self.first_operand[start] + column]
            differs: cython.bint = False
            fingerprint: u64 = 0
            for entry in range(start, end):
                value: u64 = self.operand_hash[self.first_operand[entry] + column]
                differs |= value != first
                fingerprint = ((fingerprint ^ fingerprint >> _MIX_SHIFT) + value) * _MIX_PRIME
            if differs:
                scratch[varying] = fingerprint
                varying += 1
                for entry in range(start, end):
                    self.varies[self.first_operand[entry] + column] = True
        self.varying_places[group] = varying
        self.parameters[group] = _count_distinct(scratch, varying)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _count_values(
        self,
        group: cython.Py_ssize_t,
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        scratch: cython.pointer[u64],
    ) -> cython.int:
        entry: cython.Py_ssize_t
        row: cython.Py_ssize_t
        for entry in range(start, end):
            count: cython.Py_ssize_t = 0
            first: cython.Py_ssize_t = self.first_operand[entry]
            for row in range(first, first + self.operand_count[entry]):
                if self.varies[row]:
                    scratch[count] = self.operand_hash[row]
                    count += 1
            count = _count_distinct(scratch, count)
            self.total_values[group] += count
            self.most_values[group] = max(self.most_values[group], count)
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _count_distinct(values: cython.pointer[u64], count: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """May reorder the values."""
    is_sorted: cython.bint = count > _MOST_TO_COMPARE_IN_PAIRS
    if is_sorted:
        qsort(values, count, cython.sizeof(u64), _compare)
    distinct: cython.Py_ssize_t = count
    i: cython.Py_ssize_t
    earlier: cython.Py_ssize_t
    for i in range(1, count):
        repeats: cython.bint = False
        for earlier in range(i - 1 if is_sorted else 0, i):
            repeats |= values[earlier] == values[i]
        distinct -= repeats
    return distinct


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _compare(left: cython.p_const_void, right: cython.p_const_void) -> cython.int:
    a: u64 = cython.cast(cython.pointer[u64], left)[0]
    b: u64 = cython.cast(cython.pointer[u64], right)[0]
    return (a > b) - (a < b)
