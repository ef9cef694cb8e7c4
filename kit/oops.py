"""A real warning and oops of Debian's 6.12, from a guest with KASLR and no network."""

import posixpath
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from kit import PROGRAMS
from kit.apt import Apt
from kit.booting import PATIENCE, make_initramfs, qemu_command
from kit.corpus import call, kept
from kit.kernels import debian
from kit.tools import run

_INIT = "#!/busybox sh\n/busybox insmod /faulty.ko\n/busybox poweroff -f\n"
_KERNEL_FLAGS = (
    "-O2 -g -nostdinc -std=gnu11 -D__KERNEL__ -DMODULE -DINCLUDE_VERMAGIC -DCC_USING_FENTRY "
    "-mcmodel=kernel -fno-PIE -mno-red-zone -mgeneral-regs-only -fcf-protection=branch "
    "-fno-asynchronous-unwind-tables -fno-stack-protector -mfunction-return=thunk-extern "
    '-DKBUILD_MODNAME="faulty" -D__KBUILD_MODNAME=kmod_faulty'
)


class Oops(NamedTuple):
    log: Path
    #: The folder that holds `faulty.ko`.
    modules: Path
    #: The kernel's own `decode_stacktrace.sh`.
    script: Path


def oops():
    kernel = debian("6.12")
    release = kernel.vmlinuz.name.removeprefix("vmlinuz-")
    with kept("kernels/oops-6.12") as folder:
        result = Oops(folder / "log", folder / "guest", folder / "scripts/decode_stacktrace.sh")
        if not result.log.exists():
            shutil.rmtree(folder, ignore_errors=True)
            result.modules.mkdir(parents=True)
            _unpack_packages(folder, release)
            _build_module(folder / "root/usr", release, result.modules / "faulty.ko")
            result.log.write_bytes(_boot(kernel.vmlinuz, result.modules))
    return result


def our_lines(decoded):
    """For each frame that postlink gave lines to: its function, and each file's name and line."""
    frames = re.findall(r"([\w.]+)\+(0x\w+)/(0x\w+).*\n((?: {8}(?:inlined )?at .*\n)+)", decoded)
    return [
        (name, _places(lines) if offset != size else None) for name, offset, size, lines in frames
    ]


def script_lines(decoded):
    """The same from decode_stacktrace.sh."""
    frames = re.findall(r"([\w.]+) \((\S+:\d+.*)\)(?: \w*)?$", decoded, re.M)
    return [(name, _places(lines)) for name, lines in frames]


def _places(text):
    return [posixpath.basename(place) for place in re.findall(r"\S+:\d+", text)]


def _unpack_packages(folder, release):
    version = release.removesuffix("-cloud-amd64")
    headers = (f"linux-headers-{release}", f"linux-headers-{version}-common")
    apt = Apt(folder / "apt")
    for package in apt.download(*headers, f"linux-kbuild-{version}", "linux-source-6.12"):
        call("dpkg-deb", "-x", package, folder / "root")
    source = folder / "root/usr/src/linux-source-6.12.tar.xz"
    scripts = ("--wildcards", "*/scripts/decode_stacktrace.sh", "*/scripts/decodecode")
    call("tar", "-xf", source, "--strip-components=1", *scripts, cwd=folder)
    source.unlink()
    shutil.rmtree(folder / "apt")


def _build_module(usr, release, module):
    own, common = usr / f"src/linux-headers-{release}", next(usr.glob("src/linux-headers-*-common"))
    folders = [
        tree / part
        for tree, generated in ((common, ""), (own, "generated"))
        for part in (f"arch/x86/include/{generated}", "include")
    ]
    folders += [common / "include/uapi", own / "include/generated/uapi"]
    folders += [common / "arch/x86/include/uapi", own / "arch/x86/include/generated/uapi"]
    first = [f"-include{common}/include/linux/{name}.h" for name in ("kconfig", "compiler_types")]
    flags = (*_KERNEL_FLAGS.split(), *(f"-I{folder}" for folder in folders), *first)
    compiled = module.with_suffix(".o")
    run("gcc", *flags, "-c", "faulty_module.c", "-o", compiled, cwd=PROGRAMS)
    objtool = next(usr.glob("lib/linux-kbuild-*/tools/objtool/objtool.real-x86"))
    call(objtool, "--orc", "--rethunk", "--module", compiled)
    run("ld", "-r", "--build-id", compiled, "-o", module)


def _boot(vmlinuz, guest):
    initramfs, console = make_initramfs(guest, _INIT), guest / "console"
    call(*qemu_command(vmlinuz, initramfs, console, "oops=panic"), timeout=PATIENCE)
    return console.read_bytes()
