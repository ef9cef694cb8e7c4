import json
from xml.etree import ElementTree

import pytest

import postlink
from kit import layout_program
from kit.tools import run
from postlink.jobs.hot.drawing import draw_flow_graph
from postlink.profiles.flow.graphs import flow_graphs

NAME = '</text><b>"\\N&amp;'
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def graphs(recorded, tmp_path_factory):
    renamed = tmp_path_factory.mktemp("drawing") / "app"
    run("llvm-objcopy-22", f"--redefine-sym=dispatch={NAME}", recorded[0], renamed)
    with postlink.open(renamed) as binary:
        return flow_graphs(binary, recorded[1]), layout_program.addresses(renamed)


def draw(path, graphs, name):
    draw_flow_graph(graphs[0], graphs[1][name], path)
    return path.read_text()


def counts(table, name):
    return sorted(f"{row.count:,}" for row in table if row.function == name and row.count)


@pytest.mark.parametrize("name", [NAME, "main", "twin_a"])
def test_the_svg_has_every_edge_that_ran_and_names_stay_text(graphs, name, tmp_path):
    root = ElementTree.fromstring(draw(tmp_path / "f.svg", graphs, name))
    assert root.find(f"{SVG}title").text == name
    labels = [text.text for text in root.iter(f"{SVG}text") if text.get("font-size")]
    assert sorted(labels) == counts(graphs[0].edges, name)
    assert not list(root.iter(f"{SVG}b"))


def test_graphviz_reads_the_same_graph(graphs, tmp_path):
    text = draw(tmp_path / "f.dot", graphs, NAME)
    graph = json.loads(run("dot", "-Tjson", input=text).stdout)
    assert [step["text"] for step in graph["_ldraw_"] if step["op"] == "T"] == [NAME]
    assert sorted(edge["label"] for edge in graph["edges"]) == counts(graphs[0].edges, NAME)
    assert len(graph["objects"]) == len(counts(graphs[0].blocks, NAME))


def test_a_function_without_samples_is_refused(graphs, tmp_path):
    with pytest.raises(postlink.PostlinkError, match="no samples"):
        draw(tmp_path / "f.svg", graphs, "rare")
