"""Boots a vmlinux under QEMU, with no network, and has it trace one renaming of a task."""

import re
import shutil
import subprocess
import time
from typing import NamedTuple

from kit.tools import need, run

_INIT = """#!/busybox sh
/busybox mkdir /proc /tracing
/busybox mount -t proc none /proc
/busybox mount -t tracefs none /tracing
for switch in options/stacktrace options/sym-addr events/task/task_rename/enable; do
    echo 1 > /tracing/$switch
done
echo -n renamed > /proc/self/comm
echo 0 > /tracing/tracing_on
/busybox cat /tracing/trace
echo the end
/busybox poweroff -f
"""
PATIENCE = 900  # Seconds. A boot takes a few; only a kernel that hangs waits this long.
_KERNEL_MAP = 0xFFFFFFFF80000000  # Without KASLR, where physical address 0 is mapped.
_LOG_BYTES = 1 << 17


class Boot(NamedTuple):
    console: str
    #: The kernel's own log, which also has what it said before there was a console.
    log: bytes

    @property
    def finished(self):
        return "the end" in self.console

    @property
    def warnings(self):
        return re.findall(r"(?:WARNING|BUG):.*|kernel BUG.*", self.console)

    @property
    def stack(self):
        """The name and address of each frame of the traced event."""
        event = self.console.partition("newcomm=renamed")[2]
        frames = re.findall(r"=> (\S+) <([0-9a-f]+)>", event)
        return [(name, int(address, 16)) for name, address in frames]


def make_initramfs(folder, init=_INIT):
    """Of busybox, the script `init`, and all that is in the folder."""
    shutil.copy(need("busybox"), folder / "busybox")
    (folder / "init").write_text(init)
    (folder / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(folder)) for path in sorted(folder.rglob("*")))
    archive = run("cpio", "-o", "-H", "newc", input=names.encode(), text=False, cwd=folder)
    (folder / "initramfs").write_bytes(archive.stdout)
    return folder / "initramfs"


def qemu_command(kernel, initramfs, console, parameters="", memory="256M"):
    return [
        *(need("qemu-system-x86_64"), "-accel", "tcg", "-nic", "none", "-no-reboot", "-m", memory),
        *("-display", "none", "-monitor", "none", "-serial", f"file:{console}"),
        *("-kernel", kernel, "-initrd", initramfs),
        *("-append", f"console=ttyS0 panic=-1 loglevel=7 no_timer_check {parameters}"),
    ]


def boot(vmlinux, initramfs, log_address, cpu="qemu64", parameters="", give_up_on=None):
    """Run until the guest powers off, or until `give_up_on` is in the log at `log_address`."""
    memory, console = (vmlinux.with_name(f"{vmlinux.name}.{end}") for end in ("ram", "txt"))
    with memory.open("wb") as stream:
        stream.truncate(256 << 20)
    command = [
        *qemu_command(vmlinux, initramfs, console, parameters),
        *("-object", f"memory-backend-file,id=ram,size=256M,mem-path={memory},share=on"),
        *("-machine", "memory-backend=ram", "-cpu", cpu),
    ]

    def log():
        with memory.open("rb") as stream:
            stream.seek(log_address - _KERNEL_MAP)
            return stream.read(_LOG_BYTES)

    deadline = time.monotonic() + PATIENCE
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as qemu:
        try:
            while qemu.poll() is None and time.monotonic() < deadline:
                if give_up_on and give_up_on in log():
                    break
                time.sleep(0.5)
            assert not qemu.returncode, qemu.stderr.read()
        finally:
            qemu.kill()
    result = Boot(console.read_text(errors="replace"), log())
    memory.unlink()
    return result
