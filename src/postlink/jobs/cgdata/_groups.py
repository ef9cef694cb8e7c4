"""Compares the operands of functions that share a hash."""

import cython
import numpy as np
from cython.cimports.libc.stdlib import qsort
from cython.cimports.postlink.core.native import I64s, I64sOut, U8sOut, U32s, U64s, U64sOut, u64

from postlink.core.arrays import Array
from postlink.tables.cgdata.model import FunctionMap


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
    scratch: U64sOut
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
        self.scratch = np.empty(int(functions.operand_count.max(initial=0)) + 1, np.uint64)
        self.varies = np.zeros(len(functions.operand_hash), np.uint8)
        groups: cython.Py_ssize_t = len(starts) - 1
        self.same_shape = np.zeros(groups, np.uint8)
        counts = np.zeros((4, groups), np.int64)
        self.varying_places, self.parameters, self.total_values, self.most_values = counts
        group: cython.Py_ssize_t
        for group in range(groups):
            if self._has_one_shape(starts[group], starts[group + 1]):
                self.same_shape[group] = True
                self._compare_columns(group, starts[group], starts[group + 1])
                self._count_values(group, starts[group], starts[group + 1])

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
    def _compare_columns(
        self, group: cython.Py_ssize_t, start: cython.Py_ssize_t, end: cython.Py_ssize_t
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
                fingerprint = ((fingerprint ^ fingerprint >> 29) + value) * 2147483629
            if differs:
                self.scratch[varying] = fingerprint
                varying += 1
                for entry in range(start, end):
                    self.varies[self.first_operand[entry] + column] = True
        self.varying_places[group] = varying
        self.parameters[group] = self._distinct_in_scratch(varying)
        return 0

    @cython.cfunc
    def _count_values(
        self, group: cython.Py_ssize_t, start: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> cython.int:
        entry: cython.Py_ssize_t
        row: cython.Py_ssize_t
        for entry in range(start, end):
            count: cython.Py_ssize_t = 0
            first: cython.Py_ssize_t = self.first_operand[entry]
            for row in range(first, first + self.operand_count[entry]):
                if self.varies[row]:
                    self.scratch[count] = self.operand_hash[row]
                    count += 1
            count = self._distinct_in_scratch(count)
            self.total_values[group] += count
            self.most_values[group] = max(self.most_values[group], count)
        return 0

    @cython.cfunc
    def _distinct_in_scratch(self, count: cython.Py_ssize_t) -> cython.Py_ssize_t:
        qsort(cython.address(self.scratch[0]), count, 8, _compare)
        distinct: cython.Py_ssize_t = count
        i: cython.Py_ssize_t
        for i in range(1, count):
            distinct -= self.scratch[i] == self.scratch[i - 1]
        return distinct


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _compare(left: cython.p_const_void, right: cython.p_const_void) -> cython.int:
    a: u64 = cython.cast(cython.pointer[u64], left)[0]
    b: u64 = cython.cast(cython.pointer[u64], right)[0]
    return (a > b) - (a < b)
