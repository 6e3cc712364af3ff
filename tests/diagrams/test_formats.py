import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from stateward.diagrams import render, to_dot, to_markdown, to_mermaid, to_svg
from tests.diagrams.graphs import AWKWARD, awkward, graph, newsroom, node, provisioner, row
from tests.diagrams.readers import READERS, bounds, groups, markdown_tables, states, texts

ONE_LINE = [name for name in AWKWARD if name and "\n" not in name]


@pytest.mark.slow
@pytest.mark.parametrize("format", READERS)
def test_any_text_is_drawn_as_written(format):
    drawn = READERS[format](render(awkward(ONE_LINE), format).decode())
    declared = [(edge["source"], edge["target"], edge["label"]) for edge in awkward(ONE_LINE)["rows"]]
    assert sorted(tuple(part.replace("\xa0", " ") for part in edge) for edge in drawn) == sorted(declared)


def test_line_breaks_empty_names_and_characters_that_xml_forbids_are_drawn():
    odd = awkward(["two\r\nlines", "", "nul\0bell\a", "half \ud83d", "/\u206f"])
    drawn = [texts(state)[:2] for state in groups(to_svg(odd), "state")]
    assert ["two", "lines"] in drawn
    assert {lines[0] for lines in drawn} == {"two", " ", "nul␀bell␇", "half \ufffd", "/\ufffd"}
    assert all("nul␀bell␇" in write(odd) for write in (to_dot, to_mermaid, to_markdown))


@pytest.mark.slow
def test_svg_holds_only_shapes_and_text_so_that_many_can_share_a_page():
    elements = list(ElementTree.fromstring(to_svg(awkward())).iter())
    tags = {element.tag.split("}")[1] for element in elements}
    assert tags == {"svg", "rect", "g", "title", "path", "ellipse", "text"}
    assert not any("id" in element.attrib for element in elements)


def test_text_formats_do_not_depend_on_the_process():
    script = (
        "import json, sys; from stateward.diagrams import render\n"
        "for graph in json.load(sys.stdin):\n"
        "    for format in 'dot', 'mermaid', 'markdown': print(render(graph, format))"
    )
    # No ordinary arrow reaches these states, so they tie as the one that keeps its arrow to "ask".
    fallbacks = [node(name, role="degraded") for name in "abcdefgh"]
    rows = [row("work", f"Use {state['name']}", state["name"]) for state in fallbacks]
    rows += [row(state["name"], "Failed", "ask") for state in fallbacks]
    tied = graph("tied", [node("work"), *fallbacks, node("ask", "waiting", role="escalate")], rows)
    graphs = json.dumps([provisioner(), newsroom(), awkward(), tied]).encode()
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], input=graphs, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert first.count(b"digraph") == 4


def test_importing_every_name_loads_neither_graphviz_nor_the_engine():
    script = "import sys; from stateward.diagrams import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "stateward.diagrams.formats" in loaded
    assert not {"graphviz", "pygraphviz", "stateward.engine"} & set(loaded)


def test_bounds_timers_hooks_and_tools_are_in_words():
    svg = to_svg(provisioner())
    assert texts(states(svg)["provision"]) == [
        "provision",
        "needs: cloud",
        "tools: create_server, check_quota",
    ]
    assert texts(states(svg)["ask_operator"]) == ["ask_operator", "on enter: page"]
    for words in ("at most twice per input", "after 1 h", "Resolved [has a note]"):
        assert words in " ".join(texts(svg))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_roles_differ_in_shape_and_colour_and_the_legend_shows_each(theme):
    svg = to_svg(provisioner(), theme=theme)
    outlines = [
        next(shape for shape in states(svg)[name] if shape.get("stroke"))
        for name in ("provision", "provision.retry", "other_region", "ask_operator")
    ]
    assert len({outline.get("stroke") for outline in outlines}) == 4
    assert len({outline.get("d", "").count(",") for outline in outlines}) == 4
    key = [texts(sample)[0] for sample in groups(svg, "legend")]
    assert key == ["Legend", "working", "retry", "degraded", "escalate", "done", "failed"]
    assert bounds(groups(svg, "legend")[1])[1] > max(bounds(state)[3] for state in states(svg).values())


def test_the_legend_can_be_left_out():
    assert not groups(to_svg(provisioner(), legend=False), "legend")


def test_a_long_list_of_tools_is_cut_in_the_picture_and_whole_in_markdown():
    busy = graph("m", [node("act", tools=[f"t{n}" for n in range(30)])], [row("act", "Again", "act")])
    assert "and 25 more" in " ".join(texts(to_svg(busy)))
    assert "t28, t29" in to_markdown(busy)


def test_markdown_lists_rows_in_the_order_tried_and_then_each_child_machine():
    rows, _, child_rows, _ = markdown_tables(to_markdown(newsroom()))
    assert [line[:2] for line in rows] == [[edge["source"], edge["label"]] for edge in newsroom()["rows"]]
    assert ["review", "Rejected", "draft", "at most 3 times per run"] in rows
    assert child_rows == [["look_up", "Found", "checked", ""]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: render(provisioner(), "jpeg"), "Use one of: svg, png"),
        (lambda: to_dot(provisioner(), theme="sepia"), "'light' or 'dark'"),
        (lambda: to_dot(provisioner(), fold=True), "no option 'fold'. Use: theme, fold_recovery"),
        (lambda: to_dot(newsroom(), collapse=["plan"]), "Choose from: 'research', 'review', 'writing'"),
        (lambda: to_dot(provisioner(), trace=[object()]), "record.to_dict"),
        (lambda: to_dot(provisioner(), trace=[{"kind": "move"}]), "record.to_dict"),
        (lambda: to_dot(object()), "machine.to_graph"),
        (lambda: to_dot({"name": "m"}), "The graph has no fingerprint"),
        (lambda: to_dot(provisioner() | {"format": 2}), "format 2"),
        (lambda: to_dot(graph("m", [node("a")], [row("a", "Go", "b")])), "refers to 'b'"),
        (lambda: to_dot(graph("m", [node("a", "group", parent="a", initial="a")], [])), "cannot hold"),
        (lambda: to_dot(graph("m", [node("a", "group", initial="b"), node("b")], [])), "starts outside"),
    ],
)
def test_a_mistake_is_named_with_its_fix(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
