"""Opens reports in headless Chromium."""

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import postlink
from kit import corpus
from kit.clang import compile_object
from kit.firmware import CLANG, SOURCE, firmware
from kit.perf import Recording
from kit.small_kernel import build_kernel
from kit.tools import cli, cli_json, need, run
from postlink.demo import PROGRAM, RECORDING

FUNCTIONS = "#functions tbody td.name"


@pytest.fixture(scope="module")
def browser():
    path = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def report(browser, tmp_path):
    """Writes a report and opens it. No page may fail, or ask for anything but itself."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("http") and problems.append(request))

    def show(*arguments):
        cli("report", *arguments, "-o", tmp_path / "report.html")
        assert (tmp_path / "report.html").stat().st_size < 10_000_000
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert problems == []


def panels(page):
    return page.locator("nav a").all_inner_texts()


def test_a_program_with_a_recording(report):
    page = report(PROGRAM, "--recording", RECORDING)
    assert panels(page) == [
        *("Overview", "Hot code", "Functions", "Blocks", "Virtual calls", "Deepest stacks")
    ]
    cells = page.evaluate("document.getElementById('heat-map').data[0].text.flat()")
    assert any(text and text.startswith("find_zone(Parcel&amp;)") for text in cells)
    assert page.locator("#heat-map image").count() == 1

    page.fill("#search", "ROAD::")
    assert page.locator(FUNCTIONS).all_inner_texts() == ["Road::price(Parcel const&) const"]
    page.click(f"{FUNCTIONS} a")
    assert "Road::price" in page.locator("#drawing title").text_content()
    assert page.locator("#drawing .edge").count() >= 4
    page.fill("#search", "")
    page.click("#functions th button:text('frame')")
    assert page.locator(FUNCTIONS).first.inner_text() == "repair_postcode(Parcel&, int)"
    assert "Rail" in page.inner_text("#virtual-calls")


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


def test_no_panel_is_empty(report, tmp_path):
    assert panels(report(PROGRAM)) == ["Overview", "Functions", "Deepest stacks"]
    assert panels(report(compile_object(tmp_path / "a.o"))) == ["Overview", "Functions"]
    page = report(build_kernel(tmp_path))
    assert panels(page) == ["Overview", "Functions", "Kernel sites"]
    assert "static_calls" in page.inner_text("#kernel")


def test_names_stay_text(report, tmp_path):
    name = "</script><b>"
    renames = [
        f"--redefine-sym={old}={name}{n}"
        for n, old in enumerate(
            ["_Z9find_zoneR6Parcel", "_Z12price_parcelR6ParcelPKPK7Carrier", "_Z9price_allmm"]
        )
    ]
    run("llvm-objcopy-22", *renames, PROGRAM, tmp_path / "<b>app")
    page = report(tmp_path / "<b>app", "--recording", RECORDING)
    for panel in ("functions", "drawing", "virtual-calls", "stack"):
        assert name in page.locator(f"#{panel}").text_content()
    assert page.locator("h1 b, table b, #drawing b, select b").count() == 0
    row, column = divmod(int(np.argmax(page.evaluate("data.heatMap.samples"))), 32)
    page.evaluate(f"Plotly.Fx.hover('heat-map', [{{xval: {column}, yval: {row}}}])")
    assert name in page.locator(".hovertext").text_content()


def test_a_large_program_is_cut_with_a_remainder(report, gtest, tmp_path):
    program = corpus.gtest_copies(100)
    functions = postlink.open(program).table("functions")
    functions = functions.take(~functions.column("alias_of").has_value())
    recording = Recording().load(program)
    for address in np.random.default_rng(1).choice(functions["address"], 3000).tolist():
        recording.sample(address)
    page = report(program, "--recording", recording.write(tmp_path / "perf.data"))
    assert page.locator(FUNCTIONS).count() == 200
    listed = page.evaluate("data.functions")
    assert len(listed["rows"]) + listed["restCount"] == len(functions)
    size = listed["measures"].index("size")
    assert (
        sum(row[2 + size] for row in listed["rows"]) + listed["rest"][size]
        == functions["size"].sum()
    )
