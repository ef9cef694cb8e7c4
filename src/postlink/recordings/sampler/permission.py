"""Says why a process cannot be attached to, and what to do about it."""

import contextlib
import os
from pathlib import Path

from postlink.recordings.sampler import linux

_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_CAP_SYS_PTRACE = 19
_AS_ROOT = "run as root or with CAP_SYS_PTRACE"


def check_access(pid: int) -> OSError | None:
    """The error that attaching would give, found without attaching."""
    try:
        # The kernel applies the same rules to this file, but a seccomp filter does not.
        Path(f"/proc/{pid}/mem").open("rb").close()
        with contextlib.suppress(ProcessLookupError):
            linux.ptrace(linux.Ptrace.GET_SIGNAL_INFO, pid)
    except PermissionError as error:
        return error
    return None


def explain_refusal(pid: int) -> str:
    ours, theirs = linux.status(os.getpid()), linux.status(pid)
    if theirs.tracer:
        return f"process {theirs.tracer} already traces it; detach that first"
    scope = int(_YAMA.read_text()) if _YAMA.exists() else 0
    if scope == 3:
        return "Yama forbids all tracing (kernel.yama.ptrace_scope is 3) until the next boot"
    if not int(ours.field("CapEff"), 16) >> _CAP_SYS_PTRACE & 1:
        lacking = "this container lacks CAP_SYS_PTRACE; start it with --cap-add SYS_PTRACE"
        cure = _AS_ROOT if os.geteuid() else lacking
        for field, own in (("Uid", os.getuid()), ("Gid", os.getgid())):
            if others := set(map(int, theirs.field(field).split()[:3])) - {own}:
                kind = "user" if field == "Uid" else "group"
                return f"it belongs to another {kind} ({min(others)}); record as that, or: {cure}"
        if scope:
            return (
                f"Yama restricts tracing (kernel.yama.ptrace_scope is {scope}); "
                f"set that to 0 with sysctl, or: {cure}"
            )
        if Path(f"/proc/{pid}/mem").stat().st_uid != os.geteuid():
            return f"it has closed itself to debuggers (PR_SET_DUMPABLE); {cure}"
    return (
        "a container's seccomp filter or a security module forbids ptrace; "
        "start the container with --cap-add SYS_PTRACE, or record from its host"
    )
