"""A microcontroller's interrupts: where they lead, and what they put on a stack."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask


class Vectors(NamedTuple):
    address: int = 0
    #: Where each vector leads, without the Thumb bit: the reset handler is [1]. 0 if unused.
    handlers: Addresses = np.zeros(0, np.uint64)
    #: How many bytes are surely the table's. Handlers past those may be a table of callbacks.
    size: int = 0
    #: The handlers that are not in the file, such as a ROM's.
    outside: Addresses = np.zeros(0, np.uint64)
    #: What no pointer call leads to: handlers that return from a trap, and start-up code.
    uncallable: Addresses = np.zeros(0, np.uint64)

    def holds(self, addresses: Addresses) -> Mask:
        return addresses - np.uint64(self.address) < self.size


class Interrupts(ABC):
    #: The part of an exception frame that the processor skips only to align the stack.
    padding: ClassVar[int] = 0

    @abstractmethod
    def find_vectors(self) -> Vectors: ...

    @abstractmethod
    def exception_frame(self, uses_floating_point: bool) -> int:
        """What the processor pushes before a handler starts."""

    @abstractmethod
    def saved_context(self, uses_floating_point: bool) -> int:
        """What a scheduler adds below a task's exception frame."""

    @property
    def runs_on_task_stacks(self) -> bool:
        """Whether a handler stays on the stack that it interrupts, which needs room for it all."""
        return False

    @property
    def enabling_sites(self) -> Addresses:
        """Where code enables interrupts, if a handler that does so may be entered again."""
        return np.zeros(0, np.uint64)

    @abstractmethod
    def moves_vectors(
        self,
        vectors: Vectors,
        formers: Indices,
        constants: Addresses,
        containing: Callable[[Addresses], Indices],
    ) -> bool:
        """Whether the program installs another table.

        Function `formers[i]` forms `constants[i]`; `containing` finds functions by address.
        """
