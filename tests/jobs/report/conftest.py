"""Opens reports in headless Chromium and Firefox."""

import pytest
from playwright.sync_api import sync_playwright

from kit import PROJECT
from kit.firefox import Firefox
from kit.tools import cli, need, run


@pytest.fixture(scope="module")
def chromium():
    path = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def firefox_page(tmp_path_factory):
    with Firefox(tmp_path_factory.mktemp("firefox")) as page:
        yield page


@pytest.fixture
def chromium_page(chromium):
    """No page may fail, or ask for anything but itself."""
    page, problems = chromium.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("http") and problems.append(request))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def browser():
    """A test that must hold in both browsers has this as a parameter."""
    return "chromium"


@pytest.fixture
def show(request, browser):
    page = request.getfixturevalue(f"{browser}_page")

    def open_page(path, width=1280):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        page.wait_for_selector("section")
        return page

    return open_page


@pytest.fixture
def report(show, tmp_path):
    """Writes a report and opens it."""

    def write_and_show(*arguments):
        path = tmp_path / f"report{len(list(tmp_path.glob('*.html')))}.html"
        cli("report", *arguments, "-o", path)
        return show(path)

    return write_and_show


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    """A template-heavy C++ program, its recording, and their report with source."""
    folder = tmp_path_factory.mktemp("templates")
    flags = "-O1 -g -fbasic-block-address-map -fstack-size-section -ffunction-sections -fuse-ld=lld"
    run("clang++-22", *flags.split(), PROJECT / "kit/programs/templates.cpp", "-o", folder / "app")
    cli("record", "--call-stacks", "-o", folder / "app.data", "--", folder / "app", "2000")
    files = folder / "app", folder / "app.data", folder / "app.html"
    cli("report", files[0], "--recording", files[1], "--source", "-o", files[2])
    return files
