"""Runs in the sanitized process. Usage: python -m fuzz.driver TARGET [LIBFUZZER ARGUMENTS]"""

import contextlib
import importlib
import os
import pkgutil
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["postlink"]):
    os.RTLD_DEEPBIND = 0  # capstone loads its library with this, which the sanitizer refuses.
    import postlink

    for module in pkgutil.walk_packages(postlink.__path__, "postlink."):
        if not module.name.startswith(("postlink.cli", "postlink.recordings.sampler")):
            importlib.import_module(module.name)

from fuzz.targets import TARGETS
from postlink.core import files
from postlink.objfile.base import ObjectFile

# AddressSanitizer watches only the heap, and only the edges of each allocation. So files are read
# instead of mapped, and each section is copied out of its file.
files.Mapped = lambda descriptor, size, is_watched: os.pread(descriptor, size, 0)
stored_bytes = ObjectFile.stored_bytes
ObjectFile.stored_bytes = lambda file, section: memoryview(bytes(stored_bytes(file, section)))

# A warning from NumPy, such as an overflow, is a finding. Our own warnings are results.
warnings.simplefilter("error")
warnings.simplefilter("ignore", postlink.PostlinkWarning)
os.environ["POSTLINK_MAX_INFLATED_FILE_BYTES"] = os.environ["POSTLINK_MAX_SECTION_BYTES"] = (
    "9999999"
)

target = TARGETS[sys.argv.pop(1)]
scratch = tempfile.TemporaryDirectory()
path = Path(scratch.name, "input")


def test_one_input(data):
    path.unlink(missing_ok=True)
    path.write_bytes(target.wrap(data))
    with contextlib.suppress(postlink.PostlinkError):
        target.read(path)


atheris.Setup(sys.argv, test_one_input)
atheris.Fuzz()
