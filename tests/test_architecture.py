"""What docs/architecture.md says of the source. To draw its pictures again: `python -m tests.test_architecture`."""

import ast
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import graphviz
import pygraphviz
import pytest

from stateward.engine.core.phases import TRANSITIONS, UNTIL_THE_END, Phase

ROOT = Path(__file__).parent.parent
SOURCE = sorted(
    path for folder in ("engine", "machines", "diagrams") for path in (ROOT / folder).rglob("*.py")
)
FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "12"}
BOX = {"shape": "box", "style": "rounded,filled", "fillcolor": "#eef3fb", "color": "#5b7199", **FONT}


def scheduler_picture():
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.3", "nodesep": "0.4", **FONT}, node_attr=BOX, edge_attr=FONT
    )
    with dot.subgraph(name="cluster_visit") as visit:
        visit.attr(label="a visit", labeljust="l", style="rounded,dashed", color="#8a8a8a", margin="48")
        for phase, moves in TRANSITIONS.items():
            (visit if UNTIL_THE_END.items() <= moves.items() else dot).node(phase, phase)
    for phase, moves in TRANSITIONS.items():
        own = {trigger: target for trigger, target in moves.items() if trigger not in UNTIL_THE_END}
        for target in dict.fromkeys(own.values()):
            label = "".join(rf" {trigger} \l" for trigger in own if own[trigger] is target)
            if list(Phase).index(target) > list(Phase).index(phase):
                dot.edge(phase, target, label)
            else:  # drawn from the other end, so that phases go down the page in their order
                dot.edge(target, phase, label, dir="back")
    dot.node("any", "any phase of a visit", shape="plaintext", style="")
    for trigger, target in UNTIL_THE_END.items():
        dot.edge("any", target, f" {trigger}", style="dashed")
    return dot


def floors_picture():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = {contract["name"]: contract.get("layers") for contract in contracts}

    def column(name, title, floors, marked=None):
        rows = "".join(
            f'<tr><td bgcolor="{"#fde9c8" if floor == marked else "#eef3fb"}">{floor.replace("|", "·")}</td></tr>'
            for floor in (floor.replace("(", "").replace(")", "") for floor in floors)
        )
        table = (
            f'<table border="0" cellborder="1" cellspacing="3" cellpadding="7" color="#5b7199">{rows}</table>'
        )
        dot.node(
            name, f'<<table border="0"><tr><td><b>{title}</b></td></tr><tr><td>{table}</td></tr></table>>'
        )

    dot = graphviz.Digraph(graph_attr={"rankdir": "LR"}, node_attr={"shape": "plaintext", **FONT})
    top = [
        name.removeprefix("stateward.")
        for name in layers["Machines stand on the engine, and diagrams on nothing"]
    ]
    column("top", "stateward", top, "engine")
    column("engine", "engine", layers["The engine's floors"], "runtime")
    column("runtime", "runtime", layers["The runtime's floors"])
    dot.edges([("top", "engine"), ("engine", "runtime")])
    return dot


PICTURES = {"scheduler.svg": scheduler_picture, "floors.svg": floors_picture}


def to_svg(dot):
    return pygraphviz.AGraph(string=dot.source).draw(format="svg", prog="dot").decode()


def words(svg):
    """The text of each node and arrow, which does not depend on the version of Graphviz."""
    groups = ElementTree.fromstring(svg).iterfind(".//{*}g[@class]")
    return sorted(
        "".join("".join(g.itertext()).split()) for g in groups if g.get("class") in ("node", "edge")
    )


@pytest.mark.parametrize("name", PICTURES)
def test_the_pictures_show_the_tables_that_run(name):
    assert words((ROOT / "docs" / "images" / name).read_text(encoding="utf-8")) == words(
        to_svg(PICTURES[name]())
    )


def test_every_phase_has_a_row_in_the_table():
    assert list(TRANSITIONS) == list(Phase)


def nodes(paths, kind):
    for path in paths:
        text = path.read_text(encoding="utf-8")
        lines = text.split("\n")
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, kind):
                yield f"{path.relative_to(ROOT)}:{node.lineno}", node, lines


@pytest.mark.slow
def test_every_class_says_what_it_is_for():
    """In a docstring, or where that would become part of a schema or a stored key, in a comment above it."""

    def has_comment(node, lines):
        return lines[min(part.lineno for part in (node, *node.decorator_list)) - 2].lstrip().startswith("#")

    classes = nodes(SOURCE, ast.ClassDef)
    assert [
        at for at, node, lines in classes if not (ast.get_docstring(node) or has_comment(node, lines))
    ] == []


def test_no_object_in_the_runtime_writes_the_fields_of_another():
    paths = [
        p
        for p in SOURCE
        if {"runtime", "temporal"} & set(p.relative_to(ROOT).parts) or p.name == "scheduler.py"
    ]
    writes = [(at, node) for at, node, _ in nodes(paths, ast.Attribute) if not isinstance(node.ctx, ast.Load)]
    assert len(writes) > 100
    assert [f"{at}: {ast.unparse(node)}" for at, node in writes if ast.unparse(node.value) != "self"] == []


if __name__ == "__main__":
    for name, picture in PICTURES.items():
        (ROOT / "docs" / "images" / name).write_text(to_svg(picture()), encoding="utf-8")
