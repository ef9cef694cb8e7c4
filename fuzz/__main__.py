"""Builds postlink under AddressSanitizer and UBSan, and fuzzes its parsers with libFuzzer."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

from fuzz.targets import TARGETS
from kit import PROJECT

WORK = PROJECT / "build/fuzz"
SANITIZERS = "-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=undefined"
# Python's own calling convention casts function pointers, which UBSan would report.
FLAGS = f"-g1 {SANITIZERS} -fno-sanitize=function"


def build():
    """A separate copy of the package, so that the checkout keeps its ordinary modules."""
    ignored = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
    shutil.copytree(PROJECT / "src", WORK / "src", ignore=ignored, dirs_exist_ok=True)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy2(PROJECT / name, WORK)
    compiler = {"CC": "clang-22", "LDSHARED": "clang-22 -shared", "CFLAGS": FLAGS}
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=WORK, env=os.environ | compiler, check=True)


def fuzz(name, seconds):
    """Run one target. Its corpus is kept, so a later run goes on from there."""
    folder = WORK / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    (folder / "seeds").mkdir(exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds(folder / "seeds")):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    environment = {
        "PYTHONPATH": f"{WORK / 'src'}{os.pathsep}{PROJECT}",
        "PYTHONMALLOC": "malloc",  # Or small buffers hide in Python's own pools.
        "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
        # Noting the stack of every allocation would take much of the time.
        "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=32:malloc_context_size=0",
    }
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048"]
    command = [sys.executable, "-m", "fuzz.driver", name, "corpus", *limits, "-print_final_stats=1"]
    with (folder / "log").open("w") as log:
        status = subprocess.call(command, cwd=folder, env=os.environ | environment, stderr=log)
    runs = re.findall(
        r"number_of_executed_units: (\d+)", (folder / "log").read_text(errors="replace")
    )
    outcome = "no finding" if status == 0 else f"FAILED, see {folder / 'log'}"
    print(f"{name}: {int(runs[-1]) if runs else 0:,} inputs, {outcome}", flush=True)
    return status == 0


parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
parser.add_argument("--seconds", type=int, default=300, help="for each target")
parser.add_argument("--jobs", type=int, default=os.cpu_count())
options = parser.parse_args()
if unknown := set(options.targets) - set(TARGETS):
    parser.error(f"no target called {', '.join(unknown)}")
build()
with ThreadPoolExecutor(options.jobs) as pool:
    passed = list(pool.map(lambda name: fuzz(name, options.seconds), options.targets or TARGETS))
sys.exit(0 if all(passed) else 1)
