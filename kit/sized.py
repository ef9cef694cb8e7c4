"""Cortex-M programs whose sizes and references are known, linked as firmware usually is."""

from kit import PROJECT
from kit.tools import run

GCC = ("arm-none-eabi-gcc", "-mcpu=cortex-m3", "-Os", "-ffunction-sections", "-fdata-sections")
LIBRARIES = ("-nostartfiles", "--specs=nano.specs", "--specs=nosys.specs")
LOGGER = PROJECT / "docs/size/logger.c"


def build(path, source, *flags):
    """Also writes the link map, with the suffix .map."""
    folder = path.with_suffix(".build")
    folder.mkdir()
    (folder / "app.c").write_text(source)
    script = ("-T", LOGGER.with_suffix(".ld"))
    link = f"-Wl,--gc-sections,-Map={path.with_suffix('.map')}"
    run(*GCC, *flags, "-c", "app.c", cwd=folder)
    run(*GCC, *LIBRARIES, *script, link, *flags, "app.o", "-o", path, cwd=folder)
    return path
