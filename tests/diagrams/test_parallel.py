"""Machines that run side by side."""

import pytest

from stateward.diagrams import diff, to_mermaid, to_svg
from tests.diagrams.graphs import chain, graph, node, provisioner, row
from tests.diagrams.readers import bounds, groups, holds, mermaid_boxes, states, texts


def parent(names, kind="each", length=2, **given):
    children = [graph(name, *chain(name, length)) for name in names]
    fan = node("fan", kind, children=children, join="all" if kind == "each" else None, **given)
    return graph("parent", [fan, node("done", "final")], [row("fan", "Joined", "done")])


@pytest.mark.parametrize("kind", ["each", pytest.param("spawn", marks=pytest.mark.slow)])
def test_each_machine_has_a_named_frame_beside_the_others(kind):
    svg = to_svg(parent("abc", kind))
    drawn = states(svg)
    assert "in parallel: a, b, c" in texts(drawn["fan"])
    for name in "abc":
        assert holds(drawn["fan"], drawn[name]) and holds(drawn[name], drawn[f"{name}_1"])
    assert len({round(bounds(drawn[name])[1]) for name in "abc"}) == 1
    assert len(groups(svg, "start")) == 2 * 4  # a dot and its arrow for the parent, and for each machine


def test_in_mermaid_no_marker_leads_to_several_machines():
    source = to_mermaid(parent("abc"))
    starts = [line.split()[0] for line in source.splitlines() if " --> " in line]
    assert len(starts) == len(set(starts)) == 4
    assert source.count("subgraph m_") == 3


def test_machines_too_large_to_draw_keep_their_frames_as_boxes():
    boxes = mermaid_boxes(to_mermaid(parent("abc", length=12)))
    assert [boxes[name] for name in "abc"] == [["12 states inside"]] * 3


def test_a_machine_beside_a_recursive_one_has_its_frame():
    source = to_mermaid(parent("a", recurses=["parent"], depth=2))
    assert "in parallel: a, parent (recursive)" in source and source.count("subgraph m_") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [("abc", "ab"), ("a", "ab"), ("ab", "a"), ("a", "b")])
def test_a_diff_draws_a_machine_that_is_added_or_removed_in_its_frame(old, new):
    drawn = states(diff(parent(old), parent(new)).render())
    [edited, *_] = set(old) ^ set(new)
    assert holds(drawn[edited], drawn[f"{edited}_0"])
    assert texts(drawn[f"{edited}_0"])[-1] == ("added" if edited in new else "removed")


@pytest.mark.slow
@pytest.mark.parametrize("fold", [False, True])
def test_frames_stand_in_the_order_in_which_the_machines_were_given(fold):
    machine = parent("abc")
    machine["states"][0]["children"] = [provisioner() | {"name": name} for name in "abc"]
    machine["states"] += [node("before"), node("aside")]
    machine["rows"] += [row("before", "Go", "fan"), row("before", "No", "aside")]
    machine["rows"] += [row("aside", "Go", "done"), row("fan", "Failed", "aside")]
    drawn = states(to_svg(machine | {"initial": "before"}, fold_recovery=fold, collapse=[]))
    assert sorted("abc", key=lambda name: bounds(drawn[name])[0]) == list("abc")
