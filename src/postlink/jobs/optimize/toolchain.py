"""What the build's compiler is, and what it and the tools beside it can do."""

import re
import shutil
import subprocess
import sys
from functools import cached_property
from os import environ
from pathlib import Path

from postlink.core.errors import UnsupportedError
from postlink.jobs.optimize.project import Flags
from postlink.jobs.optimize.wrapper import family_of

RECORD = [sys.executable, "-m", "postlink", "record"]


class Toolchain:
    def __init__(self, compiler: str, scratch: Path) -> None:
        self.compiler, self.family, self._scratch = compiler, family_of(compiler), scratch
        self._banner = _output([compiler, "-vV" if self.family == "rustc" else "--version"]).stdout
        found = re.search(r"(?:version|rustc|\)) (\d+)\.[\d.]*\d", self._banner)
        if found is None:
            raise UnsupportedError("cannot tell which compiler this is", compiler)
        self.major = int(found[1])
        self.name = f"{self.family} {found[0].split()[-1]}"

    def for_linker(self, *words: str) -> list[str]:
        """Flags for the driver that links, as this compiler takes them."""
        return [f"-Clink-arg={word}" if self.family == "rustc" else word for word in words]

    def refusal(self, flags: Flags) -> str | None:
        """Why an empty program cannot be built with these flags, if it cannot."""
        is_rust = self.family == "rustc"
        source = self._scratch / ("trial.rs" if is_rust else "trial.c")
        source.write_text("fn main() {}\n" if is_rust else "int main(void) { return 0; }\n")
        words = [*flags.compile, *flags.link, str(source), "-o", str(self._scratch / "trial")]
        result = _output([self.compiler, *words], flags.environment)
        return _complaint(result) if result.returncode else None

    @cached_property
    def lld_flags(self) -> list[str] | None:
        """What makes it link with lld, or None if it cannot. A recent rustc does so unasked."""
        order = self._scratch / "empty"
        order.touch()
        only_lld_takes = self.for_linker(f"-Wl,--symbol-ordering-file={order}")
        choices = [self.for_linker("-fuse-ld=lld")]
        if self.family == "rustc":
            choices.insert(0, [])
        return next((c for c in choices if not self.refusal(Flags(link=c + only_lld_takes))), None)

    @cached_property
    def llvm_major(self) -> int:
        found = re.search(r"LLVM version: (\d+)", self._banner)
        return int(found[1]) if found else self.major

    @cached_property
    def profdata(self) -> str | None:
        """An llvm-profdata of the compiler's own release: no other reads its raw profiles."""
        prefix = Path(self.compiler).parent.parent
        beside = [prefix / "bin/llvm-profdata", *prefix.glob("lib/rustlib/*/bin/llvm-profdata")]
        for name in (*map(str, beside), f"llvm-profdata-{self.llvm_major}", "llvm-profdata"):
            if path := shutil.which(name):
                version = _output([path, "merge", "--version"]).stdout
                if f"version {self.llvm_major}." in version:
                    return path
        return None

    @cached_property
    def bolt(self) -> str | None:
        names = ["llvm-bolt", *(f"llvm-bolt-{release}" for release in range(30, 15, -1))]
        return next(filter(None, map(shutil.which, names)), None)

    @cached_property
    def why_no_recording(self) -> str | None:
        result = _output([*RECORD, "-o", str(self._scratch / "trial.data"), "--", "true"])
        return _complaint(result).partition(";")[0] if result.returncode else None


def _output(
    words: list[str], environment: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    env = {**environ, **(environment or {})}
    return subprocess.run(words, capture_output=True, text=True, errors="replace", env=env)


def _complaint(result: subprocess.CompletedProcess[str]) -> str:
    lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
    return next((line for line in lines if "error" in line), lines[0]).split("error: ")[-1]
