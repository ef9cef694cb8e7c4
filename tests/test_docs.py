"""The examples in the README and the manual are true."""

import re
import shutil
import sys

import pytest

from kit import PROJECT
from kit.clang import compile_object
from kit.guides import blocks, follow, read
from kit.tools import run
from postlink.demo import FOLDER

PAGES = [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/*.md"))]


def code_blocks(page, language):
    return [code for _, code in blocks(read(page), language)]


def test_the_readme_shows_real_output(tmp_path):
    transcripts = "".join(code_blocks("README.md", "console"))
    follow(f"```console\n{transcripts}```", shutil.copytree(FOLDER, tmp_path / "demo"))


def test_the_api_examples_run():
    code = "".join(code_blocks("docs/api.md", "python"))
    expected = "".join(f"{line}\n" for line in re.findall(r"print\(.*\)  # (.*)", code))
    assert expected
    assert run(sys.executable, "-c", code, cwd=FOLDER).stdout == expected


def test_a_table_takes_one_module_and_one_line(tmp_path):
    source = tmp_path / "switch.c"
    cases = "".join(f"case {n}: return g{n}();" for n in range(7))
    declarations = "".join(f"int g{n}(void);" for n in range(7))
    source.write_text(f"{declarations} int f(int x) {{ switch (x) {{ {cases} }} return 0; }}")
    path = compile_object(
        tmp_path / "a.o", "-mllvm", "-emit-jump-table-sizes-section", source=source
    )
    (module,) = code_blocks("docs/architecture.md", "python")
    (tmp_path / "jump_tables.py").write_text(module)
    script = f"""
import postlink.tables
postlink.tables.__path__.append({str(tmp_path)!r})
postlink.tables.MODULES.append("jump_tables")
binary = postlink.open({str(path)!r})
rows = postlink.sql(binary, "FROM jump_tables")
print(postlink.inspect(binary).tables["jump_tables"].rows, *rows)
"""
    expected = "1 Row(address=0, entries=7, section='.rodata')\n"
    assert run(sys.executable, "-c", script).stdout == expected


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"
