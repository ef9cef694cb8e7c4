"""The newest LLVM tools and perf, unpacked from Debian unstable without installing them."""

import re
import shlex
import tempfile
from pathlib import Path

from kit.apt import Apt
from kit.corpus import call, kept

#: The release that `postlink readobj` follows. Once unstable drops it, the next one there judges.
LLVM_RELEASE = 23


def tool(name):
    """The command `perf`, or one of LLVM's such as `llvm-readobj`. Downloaded once."""
    with kept("unstable/root") as root:
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                _unpack(Path(scratch)).rename(root)
        launcher = root.with_name(name)
        if not launcher.exists():
            launcher.write_text(_launcher(root, name))
            launcher.chmod(0o755)
    return launcher


def _unpack(folder):
    apt = Apt(folder, unstable=True)
    offered = re.findall(r"^llvm-(\d+)$", apt.ask("pkgnames", "llvm-"), re.M)
    release = min(number for number in map(int, offered) if number >= LLVM_RELEASE)
    for package in apt.download_with_dependencies(f"llvm-{release}", "linux-perf"):
        call("dpkg-deb", "-x", package, folder / "root")
    return folder / "root"


def _launcher(root, name):
    """A script that starts a tool with unstable's loader, as it needs a newer C library."""
    (llvm,) = root.glob("usr/lib/llvm-*")
    system = root / "usr/lib/x86_64-linux-gnu"
    program = (root / "usr" if name == "perf" else llvm) / "bin" / name
    loader = [system / "ld-linux-x86-64.so.2", "--library-path", f"{system}:{llvm / 'lib'}"]
    return f'#!/bin/sh\nexec {shlex.join(map(str, [*loader, "--argv0", name, program]))} "$@"\n'
