"""Which build a kernel or module is, and whether a log is from that one."""

import re

from postlink.core.errors import UsageError
from postlink.core.names import decode
from postlink.objfile.base import ObjectFile
from postlink.objfile.kernel_module import module_info

_BANNER = re.compile(rb"Linux version \d[^\0\n]*#\d[^\0\n]*")
#: How an oops, or the first line of a boot, names the kernel.
VERSION_LINE = re.compile(
    r"(?:Comm: .*\s|Linux version )(?P<release>\d+\.\d+\S*) (?:\(.*\) )?(?P<count>#\d\S*)"
)
_DEBIAN = re.compile(r"Debian \d+\.\d+\S*")
_BUILD_ID = re.compile(r"\b[0-9a-f]{40}\b")


def banner_of(file: ObjectFile) -> str | None:
    """`Linux version 6.12.0 (who@where) (gcc ...) #1 SMP ...`"""
    found = (_BANNER.search(file.content(section)) for section in file.sections_named(".rodata"))
    return next((decode(match[0]) for match in found if match), None)


def release_of(file: ObjectFile) -> tuple[int, ...] | None:
    """The first two numbers."""
    text = module_info(file, "vermagic") or banner_of(file) or ""
    match = re.search(r"(\d{1,3})\.(\d{1,3})", text)
    return tuple(map(int, match.groups())) if match else None


def check_version(file: ObjectFile, banner: str | None, line: str) -> bool:
    """Whether the line shows the log to be this kernel's. One that shows otherwise is an error."""
    theirs, ours = VERSION_LINE.search(line), VERSION_LINE.search(banner or "")
    if not (theirs and ours and banner):
        return False
    rest = line[theirs.end() :]
    pairs = [(" ".join(theirs.groups()), " ".join(ours.groups()))]
    # Debian's builds share a release and a count. The end of the line may have been cut off.
    logged, built = _DEBIAN.search(rest), _DEBIAN.search(banner, ours.end())
    if logged and built and not built[0].startswith(logged[0]):
        pairs.append((logged[0], built[0]))
    if (build_id := _BUILD_ID.search(rest)) and file.build_id:
        pairs.append((build_id[0], file.build_id.hex()))
    for in_log, in_file in pairs:
        if in_log != in_file:
            cause = f"the log is of another build: it has {in_log}, and this kernel {in_file}"
            raise UsageError(cause, file.name)
    return True
