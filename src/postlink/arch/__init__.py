"""What is particular to each instruction set: a folder an architecture.

To add one, subclass `base.Architecture` in a new folder, and list it here.
"""

from pkgutil import resolve_name

from postlink.arch.base import Architecture
from postlink.core.errors import UnsupportedError
from postlink.objfile.base import Machine, ObjectFile

__all__ = ["Architecture", "architecture_of", "find_architecture", "why_unsupported"]

_ARCHITECTURES: dict[int, str] = {
    Machine.X86_64: "postlink.arch.x86_64:X86_64",
    Machine.AARCH64: "postlink.arch.aarch64:AArch64",
    Machine.ARM: "postlink.arch.arm:Arm",
    Machine.RISCV: "postlink.arch.riscv:RiscV",
}


def find_architecture(file: ObjectFile) -> Architecture | None:
    name = _ARCHITECTURES.get(file.machine)
    return resolve_name(name)(file) if name else None


def architecture_of(file: ObjectFile) -> Architecture:
    if architecture := find_architecture(file):
        return architecture
    cause = f"cannot decode {file.machine_name} code, only {_names('and')}"
    raise UnsupportedError(cause, file.name)


def why_unsupported(file: ObjectFile) -> str:
    """Why the effects of the file's instructions are not known; empty if they are."""
    architecture = find_architecture(file)
    if architecture and file.address_size in architecture.address_sizes:
        return ""
    return f"it is {8 * file.address_size}-bit {file.machine_name}, not {_names('or')}"


def _names(conjunction: str) -> str:
    *others, last = (resolve_name(name).name for name in _ARCHITECTURES.values())
    return f"{', '.join(others)} {conjunction} {last}"
