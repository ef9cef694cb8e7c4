"""Debian 12's cloud kernels, downloaded with apt and unpacked, and what BOLT makes of them."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import call, kept

#: The architecture of each kernel, and the package that depends on its newest debug build.
_PACKAGES = {
    "6.1": ("amd64", "linux-image-cloud-amd64-dbg"),
    "6.12": ("amd64", "linux-image-6.12-cloud-amd64-dbg"),
    "6.12-arm64": ("arm64", "linux-image-6.12-cloud-arm64-dbg"),
}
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
        return next(self.image.glob("boot/vmlinuz-*"))

    @property
    def modules(self):
        return sorted(self.image.rglob("*.ko*"))


def debian(name):
    """One of the kernels above. Nothing is installed; about 350 MB is downloaded once."""
    with kept(f"kernels/vmlinux-{name}") as vmlinux:
        kernel = Kernel(vmlinux, vmlinux.with_name(f"image-{name}"))
        if not vmlinux.exists():
            with tempfile.TemporaryDirectory(dir=vmlinux.parent) as scratch:
                _unpack(kernel, *_download(*_PACKAGES[name], Path(scratch)))
    return kernel


def _download(architecture, package, folder):
    """The image and debug packages. Private package lists leave the system's apt as it is."""
    (folder / "lists/partial").mkdir(parents=True)
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Dir::State::Lists": folder / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": folder,
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    call("apt-get", *options, "-qq", "update")
    depends = call("apt-cache", *options, "depends", package, capture_output=True, text=True)
    debug = re.search(r"Depends: (linux-image-\S+)-dbg", depends.stdout)[1]
    names = (f"{debug}-unsigned", f"{debug}-dbg")
    call("apt-get", *options, "-qq", "download", *names, cwd=folder)
    return [next(folder.glob(f"{name}_*.deb")) for name in names]


def _unpack(kernel, image, debug):
    call("dpkg-deb", "-x", image, kernel.image)
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", debug], stdout=subprocess.PIPE) as tar:
        wanted = ("--wildcards", "--strip-components=5", "./usr/lib/debug/boot/*")
        call("tar", "-x", *wanted, stdin=tar.stdout, cwd=debug.parent)
    shutil.move(next(debug.parent.glob("System.map-*")), kernel.system_map)
    shutil.move(next(debug.parent.glob("vmlinux-*")), kernel.vmlinux)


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
