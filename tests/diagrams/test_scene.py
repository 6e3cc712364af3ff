import random
from itertools import combinations

import pytest

from stateward.diagrams import diff, locate, render, to_svg
from tests.diagrams.graphs import graph, newsroom, node, pipeline, provisioner, recovery, row, walk
from tests.diagrams.readers import bounds, groups, holds, states, svg_edges, texts


@pytest.mark.slow
@pytest.mark.parametrize("fold", [False, True])
def test_forty_working_states_with_recovery_read_down_one_line_and_fit_a_page(fold):
    svg = to_svg(pipeline(40), fold_recovery=fold)
    drawn = states(svg)
    boxes = [bounds(drawn[name]) for name in [*(f"stage_{n}" for n in range(40)), "done"]]
    middles = [(left + right) / 2 for left, _, right, _ in boxes]
    assert max(middles) - min(middles) < 3
    assert [box[1] for box in boxes] == sorted(box[1] for box in boxes)
    assert max(bounds(state)[2] for state in drawn.values()) < 800
    assert max(bounds(arrow)[3] - bounds(arrow)[1] for arrow in groups(svg, "row")) < 300


def test_signposts_keep_every_row_of_a_crowded_state():
    long = pipeline(6)
    svg = to_svg(long, fold_recovery=False)
    assert [texts(post) for post in groups(svg, "signpost")] == [["ask"]] * 5
    assert [edge[:2] for edge in svg_edges(svg)] == sorted((r["source"], r["target"]) for r in long["rows"])


def test_folding_puts_recovery_into_a_line_of_the_state():
    svg = to_svg(provisioner(), fold_recovery=True)
    assert set(states(svg)) == {"provision", "ask_operator", "done", "abandoned"}
    assert "on failure: retry, other_region, ask_operator" in texts(states(svg)["provision"])
    assert ("provision", "ask_operator", "on failure") in svg_edges(svg)


def test_a_folded_state_that_leads_elsewhere_says_whose_row_it_is():
    machine = provisioner()
    machine["rows"].append(row("other_region", "Full", "abandoned"))
    assert ("provision", "abandoned", "Full from other_region") in svg_edges(
        to_svg(machine, fold_recovery=True)
    )


def test_groups_and_children_are_clusters_round_their_states():
    drawn = states(to_svg(newsroom()))
    for outer, inner in [
        ("writing", "draft"),
        ("writing", "review"),
        ("review", "legal"),
        ("research", "look_up"),
    ]:
        assert holds(drawn[outer], drawn[inner])
    assert bounds(drawn["paused"])[1] > bounds(drawn["writing"])[3]
    assert "defers Comment" in texts(drawn["draft"])
    assert "stays on Comment" in texts(drawn["edit"])


def test_a_collapsed_cluster_is_one_box_that_takes_the_arrows_of_its_states():
    svg = to_svg(newsroom(), collapse=["writing", "research"])
    assert set(states(svg)) == {"plan", "research", "writing", "paused", "published", "spiked"}
    assert "4 states inside" in texts(states(svg)["writing"])
    assert ("writing", "published", "Approved from legal") in svg_edges(svg)


def test_a_child_may_use_the_names_of_its_parent():
    child = graph("child", [node("work"), node("done", "final")], [row("work", "Did", "done")])
    fan = node("work", "each", children=[child], join="all")
    svg = to_svg(graph("parent", [fan, node("done", "final")], [row("work", "Joined", "done")]))
    step = walk(child, "Did")[-1]
    [inner], [outer] = (
        groups(svg, locate(step, within=["work", "child"]).state),
        groups(svg, locate(step).state),
    )
    assert bounds(inner)[3] < bounds(outer)[1]


def tangle(chance):
    nodes, holders = [], [None]
    for n in range(chance.randint(4, 12)):
        parent = chance.choice(holders)
        if chance.random() < 0.3:
            nodes += [node(f"g{n}", "group", parent=parent, initial=f"s{n}"), node(f"s{n}", parent=f"g{n}")]
            holders.append(f"g{n}")
        else:
            nodes.append(
                node(f"s{n}", parent=parent, role=chance.choice([None, None, "degraded", "escalate"]))
            )
    names = [state["name"] for state in nodes]
    rows = [row(chance.choice(names), f"E{n}", chance.choice([*names, None])) for n in range(len(names) + 4)]
    for state in chance.sample(nodes, 3):
        retry, written = recovery(state["name"], chance.choice(names), names[-1])
        nodes.append(retry | {"parent": state["parent"]})
        rows += written[:4]
    return graph("tangle", nodes, rows), holders[1:]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_every_row_can_be_located_whatever_is_folded_or_collapsed(seed):
    chance = random.Random(seed)
    machine, clusters = tangle(chance)
    svg = to_svg(
        machine,
        fold_recovery=[False, True, None][seed % 3],
        collapse=[g for g in clusters if chance.random() < 0.3],
    )
    for edge in machine["rows"]:
        step = walk(machine | {"initial": edge["source"]}, edge["label"])[-1]
        assert [len(groups(svg, id)) for id in locate(step)] == [1, 1]
    leaves = [bounds(state) for name, state in states(svg).items() if name not in clusters]
    for a, b in combinations(leaves, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


@pytest.mark.slow
def test_any_tangle_with_children_and_a_named_path_can_be_drawn_and_compared():
    def made(chance):
        machine, _ = tangle(chance)
        children = [tangle(chance)[0] | {"name": chance.choice("ab")} for _ in range(chance.randint(1, 3))]
        machine["states"].append(node("fan", chance.choice(["each", "spawn"]), children=children))
        names = [state["name"] for state in machine["states"]]
        machine["rows"] += [row(machine["initial"], "Fan", "fan"), row("fan", "Joined", chance.choice(names))]
        return machine | {"settings": {"main path": chance.sample(names, 3)}}

    for seed in range(30):
        chance = random.Random(seed)
        old, new, fold = made(chance), made(chance), chance.choice([None, True, False])
        assert b"s_fan" in render(old, "dot", fold_recovery=fold)
        assert b"s_fan" in diff(old, new, fold_recovery=fold).render("dot")


@pytest.mark.slow
def test_the_main_path_runs_down_through_a_group_with_recovery_in_it():
    machine = pipeline(5)
    for state in machine["states"]:
        if state["name"].startswith(("stage_1", "stage_2")):
            state["parent"] = "middle"
    machine["states"].append(node("middle", "group", initial="stage_1"))
    machine["rows"] += [row("middle", "Cancel", "abandoned"), row("middle", "after 1 min", "abandoned")]
    svg = to_svg(machine)
    drawn = states(svg)
    boxes = [bounds(drawn[f"stage_{n}"]) for n in range(5)]
    assert [box[1] for box in boxes] == sorted(box[1] for box in boxes)
    assert boxes[0][3] < bounds(drawn["middle"])[1] < bounds(drawn["middle"])[3] < boxes[3][1]
    [leaving] = [arrow for arrow in groups(svg, "row") if texts(arrow) == ["Cancel", "or after 1 min"]]
    assert float(leaving.find("{*}text").get("y")) > bounds(drawn["middle"])[3]
    assert bounds(groups(svg, "legend")[1])[1] > max(bounds(state)[3] for state in drawn.values())
