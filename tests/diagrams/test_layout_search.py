"""The shipped machines are the most tangled ones at hand."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise

import pytest

from stateward.diagrams import layout_search, to_svg
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant, provisioner
from tests.diagrams.graphs import pipeline
from tests.diagrams.readers import bounds, groups, points, states, texts


def crossings(svg):
    """Of the lines through the arrows' control points, which is not how the drawing counts them."""

    def side(a, b, c):
        return (b[0] - a[0]) * (c[1] - a[1]) > (b[1] - a[1]) * (c[0] - a[0])

    lines = [list(pairwise(points(arrow.find("{*}path")))) for arrow in groups(svg, "row")]
    return sum(
        any(
            side(a, b, c) != side(a, b, d) and side(c, d, a) != side(c, d, b)
            for a, b in one
            for c, d in other
        )
        for one, other in combinations(lines, 2)
    )


@pytest.fixture(scope="module")
def chat():
    return assistant(ScriptedModel()).to_svg(collapse=[])


@pytest.mark.slow
def test_trying_several_orders_leaves_fewer_crossings_than_the_first(monkeypatch):
    machine = provisioner()
    chosen = crossings(machine.to_svg())
    monkeypatch.setattr(layout_search, "_ARROW_BUDGET", 0)
    assert chosen < crossings(machine.to_svg())


@pytest.mark.slow
def test_the_loop_of_a_group_runs_down_one_column(chat):
    drawn = states(chat)
    boxes = [bounds(drawn[name]) for name in ("think", "use_tools", "awaiting_approval", "collect")]
    middles = [(left + right) / 2 for left, _, right, _ in boxes]
    assert max(middles) - min(middles) < 3
    assert [box[1] for box in boxes] == sorted(box[1] for box in boxes)
    assert bounds(drawn["answered"])[1] > bounds(drawn["turn"])[3]


@pytest.mark.slow
def test_labels_leave_out_what_only_makes_them_unique(chat):
    assert "defers UserQueryReceived" in texts(states(chat)["turn"])
    assert ["or ToolsRequested", "[else]"] in [texts(arrow)[-2:] for arrow in groups(chat, "row")]


@pytest.mark.slow
def test_a_state_that_signposts_stand_for_lies_below_the_last_state_that_leads_to_it():
    drawn = states(to_svg(pipeline(6)))
    assert bounds(drawn["ask"])[1] > bounds(drawn["stage_5"])[3]


@pytest.mark.slow
def test_threads_that_draw_one_machine_share_one_search(monkeypatch):
    searches, search = [], layout_search.run_graphviz
    monkeypatch.setattr(
        layout_search, "run_graphviz", lambda *given: searches.append(given) or search(*given)
    )
    machine = pipeline(2)
    machine["states"][0]["tools"] = ["drawn by no other test"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(to_svg, [machine] * 2)
    assert first == second and len(searches) == 1


def test_no_label_is_stranded_beside_the_part_of_its_arrow_that_a_group_hides(chat):
    for arrow in groups(chat, "row"):
        heights = [y for _, y in points(arrow.find("{*}path"))]
        label = float(arrow.find(".//{*}text").get("y"))
        assert min(heights) - 40 < label < max(heights) + 40, texts(arrow)
