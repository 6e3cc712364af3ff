from stateward.diagrams import locate, to_svg
from tests.diagrams.graphs import OUTAGE, RETRY, graph, newsroom, node, provisioner, row, walk
from tests.diagrams.readers import groups, states, svg_edges, texts


def test_a_path_numbers_the_rows_taken_and_says_where_the_run_is():
    svg = to_svg(provisioner(), trace=walk(provisioner(), *OUTAGE))
    taken = {edge[:2]: edge[2].partition(" step")[2] for edge in svg_edges(svg) if " step" in edge[2]}
    assert taken == {
        ("provision", "provision.retry"): "s 1, 3",
        ("provision.retry", "provision"): "s 2, 4",
        ("provision", "other_region"): " 5",
        ("other_region", "ask_operator"): " 6",
    }
    assert texts(states(svg)["provision"])[-1] == "3 visits"
    assert texts(states(svg)["ask_operator"])[-1] == "now here"


def test_a_long_loop_is_counted():
    svg = to_svg(provisioner(), trace=walk(provisioner(), *RETRY * 5000, "Provisioned"))
    assert "5,000 times: steps 1, 3 … 9999" in texts(svg)
    assert texts(states(svg)["done"]) == ["done", "ended here"]


def test_a_run_inside_something_folded_shows_on_the_box_that_stands_for_it():
    svg = to_svg(provisioner(), trace=walk(provisioner(), RETRY[0]), fold_recovery=True)
    assert "provision.retry: now here" in texts(states(svg)["provision"])


def test_a_failure_that_no_row_took_ends_where_it_happened_and_late_events_move_nothing():
    [start] = walk(provisioner())
    end = start | {"kind": "end", "type": "Failed", "source": "provision", "target": None}
    svg = to_svg(provisioner(), trace=[start, end, end | {"kind": "late", "source": "done"}])
    assert texts(states(svg)["provision"])[-1] == "ended here: Failed"


def test_a_groups_row_is_located_from_the_member_that_took_it():
    move = {
        "kind": "move",
        "source": "legal",
        "target": "paused",
        "row": "Pause",
        "detail": {"owner": "writing"},
    }
    svg = to_svg(newsroom())
    assert [texts(*groups(svg, id)) for id in locate(walk(newsroom())[0] | move)] == [["Pause"], ["paused"]]


def test_a_run_of_another_version_says_what_could_not_be_drawn():
    old = graph("provisioner", [node("provision"), node("gone")], [row("provision", "Went", "gone")])
    assert "not drawn: 1 row taken that this table lacks" in texts(
        to_svg(provisioner(), trace=walk(old, "Went"))
    )
