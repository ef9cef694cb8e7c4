"""Debian's cloud kernels, downloaded with apt and unpacked, and what BOLT makes of them."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from kit.apt import Apt
from kit.corpus import call, kept

#: The architecture of each kernel, and the package that depends on its newest debug build.
_PACKAGES = {
    "6.1": ("amd64", "linux-image-cloud-amd64-dbg"),
    "6.12": ("amd64", "linux-image-6.12-cloud-amd64-dbg"),
    "6.12-arm64": ("arm64", "linux-image-6.12-cloud-arm64-dbg"),
}
#: The name of Debian unstable's kernel, whatever its release.
UNSTABLE = "unstable"
BOLT = "llvm-bolt-22"
DUMP_OPTIONS = [
    *("--dump-static-calls", "--dump-orc", "--dump-static-keys", "--dump-linux-exceptions"),
    *("--dump-alt-instructions", "--dump-para-sites", "--dump-smp-locks", "--dump-pci-fixups"),
]
#: What BOLT's guide gives for a kernel that has no room reserved for cold code.
_REWRITE_OPTIONS = [
    *("--eliminate-unreachable=0", "--reorder-blocks=ext-tsp"),
    *("--simplify-conditional-tail-calls=0", "--skip-funcs=__entry_text_start,irq_entries_start"),
]


class Kernel(NamedTuple):
    #: With symbols and DWARF.
    vmlinux: Path
    #: The files of the image package, and the real System.map.
    image: Path

    @property
    def system_map(self):
        return self.image / "System.map"

    @property
    def vmlinuz(self):
        return next(self.image.rglob("vmlinuz*"))

    @property
    def modules(self):
        return sorted(self.image.rglob("*.ko*"))


def debian(name):
    """One of the kernels above. Nothing is installed; about 350 MB is downloaded once."""
    with kept(f"kernels/vmlinux-{name}") as vmlinux:
        kernel = Kernel(vmlinux, vmlinux.with_name(f"image-{name}"))
        if not vmlinux.exists():
            with tempfile.TemporaryDirectory(dir=vmlinux.parent) as scratch:
                if name == UNSTABLE:
                    _unpack_unstable(kernel, Path(scratch))
                else:
                    _unpack_stable(kernel, *_PACKAGES[name], Path(scratch))
    return kernel


def _unpack_stable(kernel, architecture, package, folder):
    apt = Apt(folder, architecture)
    release = _release(apt, package)
    image, debug = apt.download(f"linux-image-{release}-unsigned", f"linux-image-{release}-dbg")
    call("dpkg-deb", "-x", image, kernel.image)
    _extract(debug, "./usr/lib/debug/boot/*")
    shutil.move(folder / f"System.map-{release}", kernel.system_map)
    shutil.move(folder / f"vmlinux-{release}", kernel.vmlinux)


def _unpack_unstable(kernel, folder):
    """From Linux 7, the image and its modules are packages of their own."""
    apt = Apt(folder, unstable=True)
    release = _release(apt, "linux-image-cloud-amd64-dbg")
    parts = (f"linux-binary-unsigned-{release}", f"linux-modules-{release}")
    debug, *images = apt.download(f"linux-image-{release}-dbg", *parts)
    for image in images:
        call("dpkg-deb", "-x", image, kernel.image)
    _extract(debug, f"./usr/lib/debug/lib/modules/{release}/vmlinux", "*/System.map*")
    shutil.move(next(folder.glob("System.map*")), kernel.system_map)
    shutil.move(folder / "vmlinux", kernel.vmlinux)


def _release(apt, package):
    return re.search(r"Depends: linux-image-(\S+)-dbg", apt.ask("depends", package))[1]


def _extract(package, *patterns):
    """Put some of a package's files beside it, without their folders."""
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as tar:
        wanted = ("--wildcards", "--transform=s,.*/,,rSH", *patterns)
        call("tar", "-x", *wanted, stdin=tar.stdout, cwd=package.parent)


def dump_command(name):
    return [BOLT, debian(name).vmlinux, "-o", "/dev/null", *DUMP_OPTIONS]


def bolt_dump(name):
    """The file that holds BOLT's dump of every table that it knows."""
    with kept(f"kernels/bolt-dump-{name}.txt") as dump:
        if not dump.exists():
            dump.write_bytes(call(*dump_command(name), capture_output=True).stdout)
    return dump


def bolted(name):
    """The kernel as BOLT rewrites it, with no profile."""
    with kept(f"kernels/bolted-{name}") as result:
        if not result.exists():
            partial = result.with_name(f"{result.name}.partial")
            call(BOLT, debian(name).vmlinux, "-o", partial, *_REWRITE_OPTIONS, capture_output=True)
            partial.rename(result)
    return result
