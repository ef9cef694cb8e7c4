"""What counts as a function, and which of its names is shown."""

import pytest

import postlink
from kit.stack_programs import hosted
from kit.tools import cli, cli_json, run

SOURCE = """
namespace geo {
template <class T> struct Box { template <class U> KEEP T sum(U x) { USE(64); return a[0] + x; } };
[[gnu::abi_tag("v2")]] KEEP int label(int x) { return sink = x; }
}
KEEP static int fib(int n) { return n < 2 ? sink : fib(n - 1) * fib(n - 2); }
int main() {
  if (one) return fib(one) + geo::label(1);
  return geo::Box<int>().sum(1) + geo::Box<long>().sum('a');
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("names") / "app"
    return hosted(path, SOURCE, "-funique-internal-linkage-names", language="c++")


@pytest.mark.parametrize(
    ("name", "count"),
    [("fib", 1), ("fib(int)", 1), ("geo::label", 1), ("geo::Box::sum", 2), ("geo::Box<int>::*", 1)],
)
def test_a_name_as_the_source_has_it(program, name, count):
    assert len(postlink.call_graph(postlink.open(program)).functions(name)) == count


def test_people_are_spared_the_unique_suffix(program):
    assert ".__uniq." in cli("stack", program, "--json").stdout
    assert "fib(int): fib(int) > fib(int)\n" in cli("stack", program).stdout


def test_the_parts_of_a_split_function_count_with_it(program, tmp_path):
    flags = ("-funique-internal-linkage-names", "-fbasic-block-sections=all")
    split = hosted(tmp_path / "split", SOURCE, *flags, language="c++")
    lines = [line.split() for line in run("llvm-nm-22", "-S", split).stdout.splitlines()]
    sizes = [int(line[1], 16) for line in lines if line[-1].partition(".")[0] == "main"]
    assert len(sizes) > 1

    changes = postlink.diff(postlink.open(program), postlink.open(split)).functions
    assert {row.name: row.new_size for row in changes}["main"] == sum(sizes)
    whole, parts = (cli_json("inspect", p, "--json")[0]["tables"] for p in (program, split))
    key = "functions_without_information"
    assert parts["call_graph"][key] == whole["call_graph"][key]
    assert parts["call_graph"]["coverage"] > 0.9 * whole["call_graph"]["coverage"]


def test_a_global_name_comes_before_its_weak_aliases(tmp_path):
    aliases = "".join(f'void {n}(void) __attribute__((weak, alias("middle")));' for n in "az")
    path = hosted(tmp_path / "app", f"{aliases} void middle(void) {{ sink = 1; }} int main() {{}}")
    rows = postlink.open(path).table("functions")
    assert {r.name: r.alias_of for r in rows if r.alias_of} == {"a": "middle", "z": "middle"}
