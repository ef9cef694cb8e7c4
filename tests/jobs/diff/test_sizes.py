import contextlib
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit import PROJECT, guides
from kit.sized import LOGGER, build
from kit.tools import cli, cli_error, cli_json, need, run
from postlink.demo import PROGRAM


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("builds"), LOGGER.read_text()
    more = ("-DHISTORY=512", "-u", "_printf_float")
    return build(folder / "old", source, "-g"), build(folder / "new", source, "-g", *more)


def by_size(path):
    total = run("arm-none-eabi-size", "-t", path).stdout.splitlines()[-1]
    return dict(zip(("text", "data", "bss", "total"), map(int, total.split()), strict=False))


def maps_of(builds):
    return [path.with_suffix(".map") for path in builds]


def changes(old, new, **choices):
    result = postlink.diff(postlink.open(old), postlink.open(new), **choices)
    return {row.name: row for row in result.memory.changes}


@pytest.mark.parametrize(
    ("by", "with_maps"),
    [("symbol", 0), ("section", 0), ("file", 0), ("file", 1), ("library", 0), ("library", 1)],
)
def test_rows_add_up_to_what_size_says(builds, by, with_maps):
    maps = maps_of(builds) if with_maps else None
    memory = postlink.diff(*map(postlink.open, builds), by=by, maps=maps).memory
    old, new = map(by_size, builds)
    for name in old:
        assert memory.totals[name] == (old[name], new[name])
    for amount, parts in (("size", "total"), ("flash", "text data"), ("ram", "data bss")):
        expected = sum(new[part] - old[part] for part in parts.split())
        assert memory.changes[f"{amount}_difference"].sum() == expected


def test_builds_for_different_machines_get_a_warning(builds):
    assert re.search(
        r"it is for x86.64, but .* is for ARM", cli("diff", builds[0], PROGRAM).stderr, re.I
    )


def test_thread_locals_objects_and_archives(tmp_path):
    source = '__thread int a[3] = {1}, b[5]; extern int c[7] __attribute__((alias("d")));'
    (tmp_path / "a.c").write_text(f"{source} int d[7] = {{1}}; int main() {{ return *a + *b; }}")
    run("clang-22", "-c", "a.c", cwd=tmp_path)
    run("clang-22", "a.o", "-o", "app", cwd=tmp_path)
    run("llvm-ar-22", "rc", "lib.a", "a.o", cwd=tmp_path)
    for path in (tmp_path / name for name in ("a.o", "app", "lib.a")):
        binary = postlink.open(path)
        total = run("x86_64-linux-gnu-size", path).stdout.splitlines()[1].split()[:4]
        assert binary.table("memory")["size"][:4].tolist() == list(map(int, total))
        assert binary.table("contents")["size"].sum() == int(total[3])
        sizes = {row.name: row.size for row in binary.table("contents")}
        assert (sizes["a"], sizes["b"], sizes.get("c", 0) + sizes.get("d", 0)) == (12, 20, 28)
        aliases = [{row.name, row.alias_of} for row in binary.table("variables") if row.alias_of]
        assert {"c", "d"} in aliases


def test_flash_and_ram_are_what_the_linker_reports(tmp_path):
    more = """__attribute__((section(".data.fast"), noinline)) void fast(void) { line[0]++; }
      __attribute__((constructor)) void early(void) { fast(); }"""
    path = build(tmp_path / "app", LOGGER.read_text() + more)
    script = LOGGER.with_suffix(".ld").read_text()
    script = script.replace(
        "  .data :", "  .init_array : { KEEP(*(.init_array)) } > FLASH\n.data :"
    )
    (tmp_path / "app.ld").write_text(script)
    link = ("-T", tmp_path / "app.ld", "--gc-sections", "--defsym=snprintf=1", "-o", path)
    report = run("arm-none-eabi-ld", *link, "--print-memory-usage", tmp_path / "app.build/app.o")
    firmware = postlink.inspect(postlink.open(path)).firmware
    assert [firmware.flash, firmware.ram] == list(
        map(int, re.findall(r": +(\d+) B", report.stdout))
    )


def test_files_and_libraries(builds):
    assert changes(*builds, by="file")["app.c"].ram_difference == 2 * (512 - 16)
    assert changes(*builds, by="file")["newlib/libc/stdlib/dtoa.c"].status == "added"
    assert {"newlib", "libgcc"} < changes(*builds, by="library").keys()
    assert changes(*builds, by="file", maps=maps_of(builds))["app.o"].ram_difference == 992
    assert "libgcc.a" in changes(*builds, by="library", maps=maps_of(builds))
    assert "not the map of" in cli_error(
        "diff", *builds, "--by=file", "--maps", *maps_of(builds)[::-1]
    )
    assert "not a link map" in cli_error("diff", *builds, "--by=file", "--maps", LOGGER, LOGGER)
    assert "needs --by" in cli_error("diff", *builds, "--maps", *maps_of(builds))


def test_sources_are_known_after_lto(tmp_path):
    source = LOGGER.read_text().replace("short history", "volatile short history")
    old = build(tmp_path / "old", source, "-g", "-flto")
    rows = changes(old, build(tmp_path / "new", source, "-g", "-flto", "-DHISTORY=99"), by="file")
    assert rows["app.c"].ram_difference == 2 * (99 - 16)
    assert "(unknown)" not in rows


@settings(max_examples=30, deadline=None)
@given(st.data())
def test_a_damaged_map_is_refused_or_adds_up(builds, data):
    text = maps_of(builds)[0].read_text()
    start = data.draw(st.integers(text.index("Linker script and"), text.index("\n.debug_info")))
    damaged = builds[0].with_name("damaged")
    damaged.write_text(text[:start] + data.draw(st.text("0f x\n(", max_size=9)) + text[start + 3 :])
    with contextlib.suppress(postlink.FileError):
        rows = changes(builds[0], builds[0], by="file", maps=(maps_of(builds)[0], damaged))
        assert sum(row.size_difference for row in rows.values()) == 0


def test_a_rename_is_one_row(tmp_path):
    source = LOGGER.read_text() + "const char logo[32] = {PIXELS};"
    names = {"report": "describe", "history": "samples"}
    old = build(tmp_path / "old", source, "-DPIXELS=1,2,3", "-u", "logo")
    flags = [f"-D{before}={after}" for before, after in (names | {"logo": "icon"}).items()]
    new = build(tmp_path / "new", source, "-DPIXELS=7,8,9", "-u", "icon", *flags)
    rows = changes(old, new)
    assert {row.old_name: name for name, row in rows.items() if row.status == "renamed"} == names
    assert (rows["logo"].status, rows["icon"].status) == ("removed", "added")
    assert cli_json("diff", old, new, "--json")["counts"]["added"] == 1


def test_a_rename_is_one_row_among_functions_too(tmp_path):
    name = "_Z9find_zoneR6Parcel"
    run("llvm-objcopy-22", f"--redefine-sym={name}=zone_of", PROGRAM, tmp_path / "new")
    text = cli("diff", PROGRAM, tmp_path / "new").stdout
    assert "renamed  zone_of (was find_zone(Parcel&))" in text
    assert re.search(r"0 added, 0 removed, 0 changed, \d+ unchanged, 1 renamed", text)


def test_limits_decide_the_exit_status(builds):
    old, new = map(by_size, builds)
    growth = new["bss"] - old["bss"]
    cli("diff", *builds, f"--max-growth=.bss={growth}", f"--max-size={new['total']}")
    result = cli("diff", *builds, f"--max-growth=bss={growth - 1}", "--json", status=1)
    assert f"bss grew by {growth} bytes, 1 over" in result.stderr
    cli("diff", *builds, "--max-size=flash=1K", status=1)
    cli("diff", *builds[::-1], "--max-growth=0%")
    assert "did you mean flash" in cli_error("diff", *builds, "--max-growth=flsh=1")
    assert "a limit is bytes" in cli_error("diff", *builds, "--max-growth=ram=lots")


def test_stripped_files_are_compared_by_section(builds, tmp_path):
    run("arm-none-eabi-strip", builds[1], "-o", tmp_path / "stripped")
    memory = cli_json("diff", builds[0], tmp_path / "stripped", "--json")["memory"]
    assert memory["by"] == "section"
    assert memory["totals"]["total"]["new"] == by_size(builds[1])["total"]


def test_inspect_speaks_of_the_chip(builds):
    text, sizes = cli("inspect", builds[0]).stdout, by_size(builds[0])
    assert f"flash    {sizes['text'] + sizes['data']:,} bytes" in text
    assert "2 in use at 0x8000000: Reset_Handler, SysTick_Handler" in text
    assert "postlink stack" in text
    assert "-fbasic-block" not in text


def test_the_guide(tmp_path):
    need("arm-none-eabi-gcc")
    shutil.copytree(PROJECT / "docs/size", tmp_path / "docs/size")
    guides.follow(guides.read("docs/size.md"), tmp_path, guides.but_for_figures)
