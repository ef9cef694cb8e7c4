"""A growing column of integers, for decoders that cannot know the row count in advance."""

from typing import Any

import cython
import numpy as np
from cython.cimports.postlink.core.native import U8sOut
from numpy.typing import DTypeLike, NDArray


class Vector:
    """Compiled code calls `push(value)` for each row, and `finish()` for the NumPy array.

    Room that is never written costs no memory, so `expected` may be generous. `push` needs no
    GIL: it takes it to grow.
    """

    def __init__(self, dtype: DTypeLike, expected: int = 0) -> None:
        self.storage = np.empty(0, dtype)
        self.width = self.storage.itemsize
        self.length = 0
        self.reserve(max(expected, 64))

    def reserve(self, capacity: cython.Py_ssize_t) -> cython.int:
        with cython.gil:
            self.move_to(np.empty(capacity, self.storage.dtype))
        return 0

    def move_to(self, larger: NDArray[Any]) -> None:
        larger[: self.length] = self.storage[: self.length]
        view: U8sOut = larger.view(np.uint8)
        self.storage = larger
        self.items = cython.address(view[0])
        self.capacity = len(larger)

    def finish(self) -> NDArray[Any]:
        return self.storage[: self.length]
