import re

import pytest

import postlink
from kit.sized import LOGGER, build
from kit.tools import cli, cli_error, cli_json, run

SOURCE = """
#define KEEP __attribute__((noinline))
volatile int input, written, shared_count;
static const short weights[40] = {1, 2, 3, 4};
KEEP int shared(int n) { return shared_count += n; }
KEEP static int weigh(int n) { written = n; return weights[n] + shared(n); }
KEEP static int halve(int n) { return n / input; }
int (*const steps[])(int) = {weigh, halve};
KEEP int feature(int n) { return steps[n](n) + 1; }
KEEP int middle(int n) { return feature(n) + 2; }
void _start(void) { for (;;) input = middle(input) + shared(3); }
"""
TARGETS = {
    "x86-64": ("x86_64-linux-gnu", "-fno-pic"),
    "x86-64 PIE": ("x86_64-linux-gnu", "-fPIE", "-pie"),
    "aarch64": ("aarch64-linux-gnu", "-fno-pic"),
    "riscv": ("riscv32-none-elf", "-fno-pic"),
    "thumb": ("thumbv7m-none-eabi", "-fno-pic"),
}


def names(table):
    return [name for name in table["name"].tolist() if name]


def symbols(path):
    return set(names(postlink.open(path).table("contents")))


@pytest.mark.parametrize("relocations", [[], ["--emit-relocs"]], ids=["values", "relocations"])
@pytest.mark.parametrize("target", TARGETS)
def test_lld_agrees(tmp_path, target, relocations):
    triple, model, *kind = TARGETS[target]

    def link(name, source):
        (tmp_path / "a.c").write_text(source)
        flags = (f"--target={triple}", model, "-O1", "-ffunction-sections", "-fdata-sections")
        run("clang-22", *flags, "-mno-global-merge", "-c", "a.c", cwd=tmp_path)
        flags = ("--gc-sections", "--why-live=weights", *kind, *relocations)
        return run("ld.lld-22", *flags, "a.o", "-o", name, cwd=tmp_path).stdout

    by_lld = re.findall(r"(?:symbol|referenced by): a\.o:\((\w+)\)", link("app", SOURCE))
    binary = postlink.open(tmp_path / "app")
    reason = postlink.why(binary, "weights")
    assert names(reason.chain) == by_lld[::-1]
    assert reason.chain["how"].tolist() == [None, "calls", "calls", "uses", "points to", "uses"]
    assert reason.root == "the entry point"

    link("without", SOURCE.replace("feature(n) + 2", "n + 2"))
    gone = symbols(tmp_path / "app") - symbols(tmp_path / "without")
    assert "written" in gone
    assert set(names(postlink.why(binary, "feature").freed)) == gone
    assert set(names(postlink.why(binary, "shared").referrers)) == {"_start", "weigh"}


def test_newlib_goes_as_foretold(tmp_path):
    source = LOGGER.read_text()
    app = build(tmp_path / "app", source, "-Wl,--emit-relocs")
    without = build(tmp_path / "without", source, "-Wl,--wrap=snprintf,--defsym=__wrap_snprintf=1")
    result = cli_json("why", app, "snprintf", "--map", tmp_path / "app.map", "--json")
    assert [row["name"] for row in result["chain"]] == [
        *("vectors", "SysTick_Handler", "on_sample", "report"),
        result["symbols"][0]["name"],
    ]
    assert result["root"] == "the vector table"
    assert {row["name"] for row in result["freed"]} - {None} == symbols(app) - symbols(without)
    assert "--map will tell" in cli("why", app, "snprintf").stdout


def test_start_up_code_keeps_no_variable(tmp_path):
    clear = """extern char first[], end[]; __attribute__((noinline))
      void clear(void) { for (volatile char *p = first; p < end;) *p++ = 0; }\n"""
    source = clear + LOGGER.read_text().replace("for (;;)", "for (clear();;)")
    app = postlink.open(build(tmp_path / "app", source, "-Wl,--defsym=first=ADDR(.bss)"))
    first = next(row.name for row in app.table("contents") if row.section == ".bss")
    referrers = names(postlink.why(app, first).referrers)
    assert referrers
    assert "clear" not in referrers


def test_what_nothing_refers_to_and_mistakes(tmp_path):
    app = build(tmp_path / "app", LOGGER.read_text() + "const int tag[4] = {1};", "-u", "tag")
    assert "Nothing was found that refers to tag" in cli("why", app, "tag").stdout
    assert names(postlink.why(postlink.open(app), "count").referrers) == ["SysTick_Handler"]
    assert "did you mean history?" in cli_error("why", app, "histroy")
    assert "give the linked program" in cli_error("why", tmp_path / "app.build/app.o", "line")
    assert "takes no room" in cli_error("why", app, "0x70000000")
