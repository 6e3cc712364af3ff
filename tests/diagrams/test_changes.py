import pytest

from stateward.diagrams import Change, diff
from tests.diagrams.graphs import graph, newsroom, node, provisioner, row
from tests.diagrams.readers import markdown_tables, states, svg_edges, texts


def chooser(*rows):
    return graph("m", [node("a"), node("b"), node("c")], list(rows))


def reworked():
    new = provisioner()
    new["states"][0]["tools"] = ["create_server", "tag"]
    new["states"][-1] = node("smoke_test")
    new["rows"][0]["target"] = "smoke_test"
    new["rows"][1]["at_most"] = 4
    new["rows"][-1] = row("smoke_test", "Healthy", "done")
    return new


def test_the_same_machine_has_no_change():
    same = diff(newsroom(), newsroom() | {"fingerprint": "other"})
    assert not same
    assert same.render("markdown") == b"## `newsroom`: no change\n"


def test_added_removed_and_changed_states_and_rows_are_listed():
    assert str(diff(provisioner(), reworked())).splitlines() == [
        "changed state provision: tools: added tag; removed check_quota",
        "added state smoke_test: working",
        "removed state abandoned",
        "changed row provision on Provisioned: target: done → smoke_test",
        "changed row provision on Failed [transient or invalid]: at most: 2 → 4",
        "removed row ask_operator on after 1 h: to abandoned",
        "added row smoke_test on Healthy: to done",
    ]


def test_both_versions_are_in_the_picture_and_each_edit_is_named():
    svg = diff(provisioner(), reworked())._repr_svg_()
    assert texts(states(svg)["abandoned"]) == ["abandoned", "removed"]
    assert {
        ("provision", "done", "Provisioned removed"),
        ("provision", "smoke_test", "Provisioned target: done → smoke_test"),
        ("smoke_test", "done", "Healthy added"),
        ("other_region", "done", "Provisioned"),
    } <= set(svg_edges(svg))


def test_the_order_of_one_states_rows_counts():
    big, odd, other = row("a", "N", "b", "big"), row("a", "N", "c", "odd"), row("b", "N", "c")
    [change] = diff(chooser(big, odd), chooser(odd, big)).changes
    assert change == Change(
        edit="changed", what="row", state="a", row="N [big]", details=("now tried after N [odd]",)
    )
    assert not diff(chooser(big, other), chooser(other, big))
    assert [change.edit for change in diff(chooser(odd), chooser(big, odd)).changes] == ["added"]


def test_a_new_guard_on_a_row_is_one_change():
    changed = diff(chooser(row("a", "N", "b")), chooser(row("a", "N", "b", "big")))
    assert str(changed) == "changed row a on N [big]: guard: none → big"


def test_changes_to_the_machine_and_inside_its_children_are_found():
    new = newsroom() | {"initial": "research"}
    new["states"][1]["children"][0]["rows"].append(row("look_up", "Lost", "look_up"))
    assert str(diff(newsroom(), new)).splitlines() == [
        "changed machine newsroom: first state: plan → research",
        "added row research / fact_check / look_up on Lost: to look_up",
    ]


@pytest.mark.parametrize("option", [{"fold_recovery": True}, {"collapse": ["writing"]}])
def test_hiding_a_changed_row_does_not_hide_that_it_changed(option):
    make, index, box = (newsroom, 4, "writing") if "collapse" in option else (provisioner, 1, "provision")
    new = make()
    new["rows"][index]["at_most"] = 9
    assert "1 row changed" in texts(states(diff(make(), new, **option).render())[box])


def test_a_group_that_was_dissolved_is_drawn():
    old = graph("m", [node("g", "group", initial="a"), node("a", parent="g")], [row("g", "Again", "g")])
    assert texts(states(diff(old, graph("m", [node("a")], [])).render())["g"]) == ["g", "removed"]


def test_markdown_for_a_pull_request_has_a_table_and_a_diagram():
    text = diff(chooser(), chooser(row("a", "N", "b", "x | `y` @all"))).render("markdown").decode()
    assert markdown_tables(text) == [[["added row", "a", "N [x | `y` @all]", "to b"]]]
    assert text.count("```") == 2
    assert "```mermaid\n" in text


@pytest.mark.slow
def test_a_picture_is_saved_in_the_format_of_its_suffix(tmp_path):
    changed = diff(provisioner(), reworked())
    for name, start in [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.dot", b"digraph"), ("a.mmd", b"%%{")]:
        changed.save(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(ValueError, match=r"End the name in \.svg"):
        changed.save(tmp_path / "a.jpg")


def test_a_new_state_with_a_row_that_stays_says_added_once():
    new = chooser()
    new["states"].append(node("d"))
    new["rows"].append(row("d", "Note", None))
    assert texts(states(diff(chooser(), new)._repr_svg_())["d"]) == ["d", "stays on Note", "added"]
