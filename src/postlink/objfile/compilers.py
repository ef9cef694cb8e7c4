"""Which compiler made a file, so that advice names flags that its user can pass."""

from dataclasses import dataclass

from postlink.objfile.base import ObjectFile

_GO_SECTIONS = (".go.buildinfo", ".gopclntab", "__go_buildinfo")
#: How each compiler signs `.comment`. A program also holds the signatures of its start-up files,
#: which are GCC's, and of any C that it links, so the first one that is found counts.
_SIGNATURES = {"rustc": "rustc version", "clang": "clang version", "GCC": "GCC:"}


def compiler_of(file: ObjectFile) -> str | None:
    """Go, rustc, clang or GCC; None if the file does not say."""
    if file.sections_named(*_GO_SECTIONS):
        return "Go"
    signed = " ".join(file.producers)
    return next((name for name, signature in _SIGNATURES.items() if signature in signed), None)


@dataclass(frozen=True)
class Advice:
    """How to get something from each compiler. One that is left out has no way."""

    clang: str
    gcc: str = ""
    rustc: str = ""
    go: str = ""

    def __call__(self, file: ObjectFile) -> str:
        compiler = compiler_of(file)
        if compiler is None:
            return f"if clang builds it, {self.clang}"
        way = {"clang": self.clang, "GCC": self.gcc, "rustc": self.rustc, "Go": self.go}[compiler]
        return way or f"clang can provide this, but {compiler}, which built the file, cannot"


DEBUG_INFORMATION = Advice(
    clang="compile with -gline-tables-only -fdebug-info-for-profiling",
    gcc="compile with -g",
    rustc="compile with -Cdebuginfo=1 and, on nightly, -Zdebug-info-for-profiling",
    go="link without -w and -s",
)
