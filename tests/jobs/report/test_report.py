"""What a reader sees in a report, beside what the commands say."""

import json
import re
from collections import Counter
from urllib.parse import quote

import pytest

import postlink
from kit import kernels
from kit.clang import compile_object
from kit.firmware import CLANG, SOURCE, firmware
from kit.tools import cli, cli_error, cli_json, run, unpacked
from postlink.core.names import readable
from postlink.demo import PROGRAM, RECORDING
from postlink.jobs.optimize.loop import Optimization
from postlink.jobs.optimize.render import write_as_json
from postlink.jobs.optimize.timing import Timing

in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"])


def each(page, selector, what="e.textContent"):
    return page.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {what})")


def rows(page, listing, within="main"):
    """The rows that are shown, by the titles of their columns; and the first link's target."""
    cells = "Object.fromEntries([...e.cells].map(c => [c.dataset.title, c.textContent]))"
    key = "decodeURIComponent(e.querySelector('a')?.hash.split('=')[1])"
    return each(
        page, f"{within} [data-listing={listing}] tbody tr", f"({{...{cells}, key: {key}}})"
    )


def number(text):
    return int(text.replace(",", ""))


def search(page, listing, words):
    page.fill(f"main [data-listing={listing}] input", words)
    return rows(page, listing)


def sort_by(page, listing, title):
    position = each(page, f"main [data-listing={listing}] th").index(title) + 1
    page.click(f"main [data-listing={listing}] th:nth-child({position}) button")
    return rows(page, listing)


def wait_for_view(page, key):
    view = f"dialog[open][data-function='{key}']" if key else "body:not(:has(dialog[open]))"
    page.wait_for_selector(view)


def unnamed(lines):
    """A page has more namesakes to tell apart than a command, so its names may be longer."""
    return [re.sub(r"\b(inlined|targets:) .*", r"\1", line).split() for line in lines]


@in_both_browsers
def test_figures_are_those_of_the_commands(show, templates):
    program, recording, report = templates
    assert report.stat().st_size < 2_000_000
    page = show(report)
    assert each(page, "header nav a")[:6] == [
        *("What is hot", "Which lines", "Layout gain", "Virtual calls", "Stack"),
        "What fills the memory",
    ]
    with postlink.open(program) as binary:
        spots = postlink.hotspots(recording, binary)
        hot = [(number(row["samples"]), number(row["with callees"])) for row in rows(page, "hot")]
        assert hot == [(row.samples, row.total) for row in spots.functions][:12]
        lines = [number(row["samples"]) for row in rows(page, "lines")]
        assert lines == spots.lines["samples"].tolist()[:12]
        widths = each(page, ".flame button", "[+e.dataset.node, parseFloat(e.style.width)]")
        shares = [*spots.stacks["total_percent"], 100]
        assert len(widths) > 20
        assert all(width == pytest.approx(shares[node], abs=0.01) for node, width in widths)

    layout = cli_json("layout", program, recording, "--json", "--clusters", report.with_name("c"))
    (taken,) = (row for row in rows(page, "layout") if row["figure"] == "taken branches")
    assert number(taken["now"]) == round(layout["before"]["taken_branches"])
    assert number(taken["laid out"]) == round(layout["after"]["taken_branches"])
    (call,) = search(page, "virtual-calls", "weigh_all")
    assert (call["type"], call["verdict"]) == ("ScaleFor<long>", "one type")
    assert re.fullmatch(r"templates.cpp:\d+ at 0x\w+", call["call"])

    page.click("main [data-listing=virtual-calls] tbody a")
    wait_for_view(page, call["key"])
    with postlink.open(program) as binary:
        blocks = postlink.hot(binary, recording).of_function(int(call["key"], 16)).blocks
    shown = rows(page, "blocks", "dialog")
    assert [number(row["executions"]) for row in shown] == blocks["executions"].tolist()[:12]
    assert "repaired" in shown[0]
    listed = cli("annotate", program, recording, "--function", call["key"]).stdout
    shown = each(page, ".source tr", "[...e.cells].map(c => c.textContent).join(' ')")
    assert "types: ScaleFor<long> 100%" in listed
    assert unnamed(shown) == unnamed(listed.splitlines()[3:])


@in_both_browsers
def test_lists_are_searched_and_sorted_whole(show, templates):
    program, _, report = templates
    page = show(report)
    with postlink.open(program) as binary:
        frames = binary.table("stack_sizes")
    page.click("[data-listing=functions] .tools button:last-child")
    assert number(sort_by(page, "functions", "frame")[0]["frame"]) == frames["size"].max()
    assert each(page, "[data-listing=functions] .position")[0].startswith("1 to 12 of ")

    assert search(page, "contents", "_start")[0]["name"] == "_start"
    wanted = next(row for row in frames if "weigh_all" in row.function)
    (found,) = search(page, "functions", readable(wanted.function))
    assert (found["function"], found["key"]) == ("weigh_all(…)", hex(wanted.address))
    names = json.loads(unpacked(report))["names"]
    labels = [label for label, key in zip(names["short"], names["key"], strict=True) if key]
    assert len(labels) == len(set(labels)) > 250


@in_both_browsers
def test_every_view_leads_to_the_function_at_its_address(show, templates):
    program, _, report = templates
    page = show(report)
    cell = "[e.textContent.split(':')[0], e.getAttribute('href').split('=')[1]]"
    cells = each(page, ".map a", cell)
    size = int(cells[1][0], 16) - int(cells[0][0], 16)
    with postlink.open(program) as binary:
        ends = {row.address: row.address + row.size for row in binary.table("functions")}
    for start, function in ((int(a, 16), int(b, 16)) for a, b in cells):
        assert function < start + size
        assert start <= ends[function] or ends[function] == function

    first = each(page, ".map a:has(rect[style])", cell)[0][1]
    page.click(".map a rect[style]")
    wait_for_view(page, first)
    second = next(row["key"] for row in rows(page, "calls", "dialog") if row["key"] != first)
    page.click(f"dialog a[href='#function={quote(second)}']")
    wait_for_view(page, second)
    page.evaluate("history.back()")
    wait_for_view(page, first)
    page.click("dialog nav a[href='#flame']")
    wait_for_view(page, None)
    page.click(".flame .marked")
    assert each(page, "#flame .caption a", "e.hash") == [f"#function={first}"]


@in_both_browsers
@pytest.mark.parametrize("width", [400, 1024, 1280])
def test_the_page_can_be_read_at_any_width_in_both_themes(show, templates, width, tmp_path):
    page = show(templates[2], width)
    assert page.evaluate("innerWidth") == width
    brightness = {}
    for _ in range(2):
        theme = page.evaluate("document.documentElement.dataset.theme")
        look = "[getComputedStyle(e).backgroundColor, getComputedStyle(e).color]"
        panel, ink = (sum(map(int, re.findall(r"\d+", c))) for c in each(page, "section", look)[0])
        brightness[theme] = panel - ink
        page.screenshot(path=tmp_path / f"{theme}.png")
        page.click("#theme")
    assert brightness["light"] > 500
    assert brightness["dark"] < -500
    page.click("[data-listing=hot] tbody a")
    page.wait_for_selector("dialog[open]")
    assert max(each(page, "html, section, article, .rows", "e.scrollWidth - e.clientWidth")) <= 0
    assert min(each(page, "main td.name:has(a)", "e.offsetWidth")) > 160


def test_a_list_is_passed_in_few_tabs_and_walked_with_arrows(show, templates):
    page = show(templates[2])
    page.focus("[data-listing=functions] input")
    for key in ("Tab", "Tab", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    wait_for_view(page, rows(page, "functions")[1]["key"])
    page.keyboard.press("Escape")
    wait_for_view(page, None)
    stops = each(page, "main :is(a, button, input)", "e.tabIndex === 0 && !e.disabled")
    assert sum(stops) <= 4 * len(each(page, ".listing"))


def test_source_is_in_the_page_only_if_asked_for(templates, tmp_path):
    program, recording, with_source = templates
    assert b"scale.weigh(value)" in unpacked(with_source)
    with postlink.open(program) as binary:
        read = postlink.read_recordings(binary, recording)
        postlink.write_report(binary, tmp_path / "plain.html", read)
    plain = unpacked(tmp_path / "plain.html")
    assert b"templates.cpp:" in plain
    assert b"scale.weigh(value)" not in plain
    assert "give a recording" in cli_error("report", program, "--source", "-o", tmp_path / "x")


def test_names_and_source_lines_stay_text(report, tmp_path):
    name = "</script><b>"
    renames = [
        f"--redefine-sym={old}={name}{n}"
        for n, old in enumerate(
            ["_Z9find_zoneR6Parcel", "_Z12price_parcelR6ParcelPKPK7Carrier", "_Z9price_allmm"]
        )
    ]
    run("llvm-objcopy-22", *renames, PROGRAM, tmp_path / "<b>app")
    with postlink.open(PROGRAM) as binary:
        source = postlink.hotspots(RECORDING, binary).files["file"][0]
    (tmp_path / "source").write_text(f"{name}line\n" * 1000)
    moved = ("--source", f"--source-map={source}={tmp_path / 'source'}")
    page = report(tmp_path / "<b>app", "--recording", RECORDING, *moved)
    page.click("[data-listing=hot] tbody a:has-text('<b>0')")
    page.wait_for_selector("dialog[open]")
    for part in ("#flame", "#map", "#functions", "#virtual-calls", "#stack", ".drawing"):
        assert name in each(page, part)[0]
    assert all(f"{name}line" in each(page, part)[0] for part in ("#lines", "dialog"))
    assert each(page, "b:not(.card b)") == []


@pytest.mark.parametrize("recursion", ["", "* main()"])
def test_the_deepest_stack_is_what_the_stack_command_says(report, tmp_path, recursion):
    source = SOURCE.replace("work(1) + 1", f"sink ? work(1) {recursion} - one : 0")
    program = firmware(tmp_path, CLANG, source=source)
    nested = cli_json("stack", program, "--json")["with_interrupts"]
    assert nested["bounded"] != bool(recursion)
    page = report(program)
    verdict = "no bound" if recursion else f"at most {nested['bytes']:,} bytes"
    assert f"With interrupts: {verdict}" in page.locator("#stack").text_content()
    card = page.locator(".card", has_text="deepest stack").text_content()
    assert ("no bound" in card) == bool(recursion)


def test_roots_annotations_and_flash(report, tmp_path):
    program = firmware(tmp_path)
    (tmp_path / "stack.toml").write_text("[functions.on_byte]\nframe = 5000\n")
    choices = ("--root=UART_Handler", "--annotations", tmp_path / "stack.toml", "--budget=4K")
    (root,) = cli_json("stack", program, *choices, "--json", status=1)["roots"]
    page = report(program, *choices)
    assert f"{root['bytes'] - 4096:,} over the budget" in each(page, "#stack .warning")[0]
    last = rows(page, "path")[-1]
    assert (last["function"], last["reached by"]) == ("on_byte", "indirect call")
    assert (last["bytes"], last["key"]) == ("5,000", hex(root["path"][-1]["address"]))
    with postlink.open(program) as binary:
        flash = postlink.inspect(binary).firmware.flash
    assert each(page, "#size tfoot [data-title=flash]") == [f"{flash:,}"]
    with postlink.open(program) as binary:
        frames = [(row.bytes, hex(row.address)) for row in postlink.largest_frames(binary)]
    assert [(number(row["bytes"]), row["key"]) for row in rows(page, "frames")] == frames[:12]
    assert "nowhere" in cli_error("report", program, "--root=nowhere", "-o", tmp_path / "x")


def test_what_diff_and_optimize_found(report, tmp_path):
    old = firmware(tmp_path).rename(tmp_path / "old")
    new = firmware(tmp_path, source=SOURCE.replace("gain *= 2", "gain = gain * gain / 3"))
    diff, optimized = tmp_path / "diff.json", tmp_path / "optimize.json"
    cli("diff", old, new, "--max-growth=flash=1", "--json", "-o", diff, status=1)
    timing = Timing(0.8, 0.75, 0.85, 9, 2.0, 1.6)
    with optimized.open("wb") as stream:
        write_as_json(Optimization("speed", "clang", timing=timing), stream)
    page = report(new, "--diff", diff, "--optimize", optimized)
    changes = json.loads(diff.read_text())["memory"]["changes"]
    shown = rows(page, "diff-bytes")
    assert [number(row["difference"]) for row in shown] == [
        change["size"]["difference"] for change in changes[:12]
    ]
    assert next(row for row in shown if row["name"] == "main")["key"].startswith("0x")
    assert "over the limit of 1" in each(page, "#diff .warning")[0]
    assert "0.800 of the plain build's" in each(page, "#optimize")[0]
    diff.write_text(diff.read_text(), "utf-16")  # As PowerShell redirects it.
    assert rows(report(new, "--diff", diff), "diff-bytes") == shown
    for flag, wrong in (("--diff", optimized), ("--diff", old), ("--optimize", diff)):
        assert "--json` writes" in cli_error("report", new, flag, wrong, "-o", tmp_path / "x")


def test_no_section_is_empty(report, vmlinux):
    common = ["What fills the memory", "Functions"]
    assert each(report(PROGRAM), "header nav a") == ["Stack", *common, "Tables"]
    assert each(report(vmlinux), "header nav a") == [
        "Largest frames",
        *common,
        "Kernel sites",
        "Tables",
    ]


def test_rows_of_an_archive_name_their_member(report, tmp_path):
    members = [compile_object(tmp_path / name) for name in ("a.o", "b.o")]
    run("llvm-ar-22", "rc", tmp_path / "both.a", *members)
    page = report(tmp_path / "both.a")
    first, second = rows(page, "functions")[:2]
    assert (first["member"], second["member"]) == ("a.o", "b.o")
    assert first["function"].removesuffix("a.o") == second["function"].removesuffix("b.o")
    page.click("[data-listing=functions] tbody tr:nth-child(2) a")
    wait_for_view(page, second["key"])
    assert [row["member"] for row in rows(page, "functions", "dialog")] == ["b.o"]


def test_functions_in_sections_of_one_name_have_their_own_views(report, tmp_path):
    (tmp_path / "a.c").write_text("int one(void) { return 1; } int two(void) { return 2; }")
    flags = ("-ffunction-sections", "-fno-unique-section-names")
    run("clang-22", *flags, "-c", "a.c", cwd=tmp_path)
    page = report(tmp_path / "a.o")
    page.click("[data-listing=functions] a:text-is('two')")
    page.wait_for_selector("dialog[open]")
    assert each(page, "#function-name") == ["two"]


def test_kernel_sites_of_functions_with_one_name_stay_apart(report, vmlinux, tmp_path):
    with postlink.open(vmlinux) as binary:
        counts = Counter(binary.table("orc")["function"])
    (one, _), (other, _) = [pair for pair in counts.most_common() if pair[0]][:2]
    run("llvm-objcopy-22", f"--redefine-sym={other}={one}", vmlinux, tmp_path / "vmlinux")
    page = report(tmp_path / "vmlinux")
    page.select_option("[data-listing=sites] select", "orc")
    found = search(page, "sites", one)
    found = [row for row in found if row["function"] == f"{one} at {row['key']}"]
    assert [number(row["sites"]) for row in found] == [counts[one], counts[other]]


@pytest.mark.kernel
def test_a_whole_kernel_fits(show, tmp_path):
    kernel = kernels.debian("6.12").vmlinux
    cli("report", kernel, "-o", tmp_path / "kernel.html")
    assert (tmp_path / "kernel.html").stat().st_size < 10_000_000
    page = show(tmp_path / "kernel.html")
    assert search(page, "functions", "mutex_lock")[0]["function"] == "mutex_lock"
