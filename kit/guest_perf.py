"""Has perf profile a kernel and its modules in a QEMU guest, with KASLR and no network."""

import lzma
import re
import shutil
import tarfile
from pathlib import Path

from kit.booting import PATIENCE, make_initramfs, qemu_command
from kit.tools import need, run

#: In the order in which they must be loaded: a RAM disk, and a file system for it.
MODULES = ("brd", "fat", "vfat", "nls_cp437", "nls_ascii")
_INIT = """#!/busybox sh
/busybox mkdir -p /bin /proc /sys /dev /mnt /out /tmp
/busybox --install -s /bin
export PATH=/bin:/usr/bin HOME=/tmp
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
modules=/lib/modules/$(uname -r); mkdir -p $modules; mv /*.ko $modules
for name in {modules}; do insmod $modules/$name.ko; done
mkdosfs /dev/ram0; mount -t vfat /dev/ram0 /mnt
cd /out
grep -r '' /sys/module/*/sections > sections.txt
perf record -N -e cpu-clock -F 500 -o perf.data -- sh -c '
    for i in $(seq 500); do echo $i > /mnt/a_file_with_a_long_name_$i; done; sync'
perf report -n --stdio --sort dso,symbol -F sample,dso,symbol > report.txt
stty -F /dev/ttyS1 raw; tar -cf /dev/ttyS1 *
poweroff -f
"""


def record_in_guest(kernel, folder):
    """The folder with the guest's perf.data, its report.txt, and its modules' sections.txt."""
    root, out = folder / "root", folder / "out"
    perf = need("perf")
    for file in map(Path, [perf, *re.findall(r"(/\S+) \(0x", run("ldd", perf).stdout)]):
        (root / file.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file.relative_to("/"))
    for name in MODULES:
        path = module_of(kernel, name)
        data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        (root / f"{name}.ko").write_bytes(data)
    initramfs = make_initramfs(root, _INIT.format(modules=" ".join(MODULES)))
    command = qemu_command(kernel.vmlinuz, initramfs, folder / "console", memory="512M")
    run(*command, "-serial", f"file:{folder / 'out.tar'}", timeout=PATIENCE)
    with tarfile.open(folder / "out.tar") as results:
        out.mkdir()
        for member in results:
            (out / Path(member.name).name).write_bytes(results.extractfile(member).read())
    return out


def module_of(kernel, name):
    return next(kernel.image.rglob(f"{name}.ko*"))
