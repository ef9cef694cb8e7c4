"""What the places where Linux patches itself look like."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Mask
from postlink.objfile.base import ObjectFile


class JumpLabels(NamedTuple):
    is_nop: Mask
    is_jump: Mask
    #: A jump that misses its target, or a nop too short for one that would reach it.
    is_astray: Mask


class PatchSites(ABC):
    #: The trap that `BUG()` is.
    bug: ClassVar[bytes]
    #: The nop that has the size of a call.
    nop: ClassVar[bytes]
    #: What ftrace's sites are compiled to call. None if they are compiled as nops.
    ftrace_callee: ClassVar[str | None]
    #: None if instructions differ in size.
    instruction_size: ClassVar[int | None]

    def __init__(self, file: ObjectFile) -> None:
        self.file = file

    @abstractmethod
    def jump_labels(self, sites: Addresses, targets: Addresses) -> JumpLabels: ...

    @abstractmethod
    def is_call(self, sites: Addresses) -> Mask: ...


def holds(file: ObjectFile, sites: Addresses, *starts: bytes) -> Mask:
    """Which sites are in code that begins in one of these ways."""
    code = file.read_bytes(sites, max(map(len, starts)))
    matches = [(code[:, : len(start)] == list(start)).all(axis=1) for start in starts]
    result: Mask = np.logical_or.reduce(matches) & file.is_code(sites)
    return result
