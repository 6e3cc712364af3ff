"""What a large machine shows by default. Most of these read Mermaid, which needs no layout and so is quick."""

import re

import pytest

from stateward.diagrams import diff, locate, to_mermaid
from stateward.engine import Agent, UserQueryReceived
from stateward.machines import provisioner
from tests.diagrams import graphs
from tests.diagrams.graphs import chain, graph, node, pipeline, row, walk
from tests.diagrams.readers import groups, mermaid_boxes, mermaid_edges
from tests.support.gallery import (
    Done,
    assistant,
    assistant_with_check,
    get_order,
    phases,
    refund,
    seven_steps,
)

RETRY = "retry \N{MULTIPLICATION SIGN}2"


def retries(source):
    return [name for name in mermaid_boxes(source) if name.endswith((".retry", ".verify"))]


def test_a_large_machine_folds_plain_retries_and_keeps_its_degraded_and_escalate_states():
    source = seven_steps().to_mermaid()
    boxes = mermaid_boxes(source)
    assert retries(source) == []
    assert boxes["reserve"] == [RETRY, "Failed → failed"]
    assert {("price", "list_price", "Failed [can fall back]"), ("charge", "ask_finance", "Failed")} <= set(
        mermaid_edges(source)
    )


def test_neither_repeatable_nor_copies_of_failed_fill_a_large_machine():
    source = seven_steps().to_mermaid()
    assert source.count("repeatable") == 2  # in the heading, and "not repeatable" on charge
    assert source.count('[["') - source.count('legend_failed[["') == 1


def test_where_most_work_is_repeatable_the_rest_is_marked():
    boxes = mermaid_boxes(provisioner().to_mermaid())
    assert [name for name, lines in boxes.items() if "not repeatable" in lines] == ["eu", "us"]
    assert f"verify \N{MULTIPLICATION SIGN}3, {RETRY}" in boxes["eu"]


def test_a_small_machine_and_the_explicit_option_show_everything():
    assert retries(to_mermaid(graphs.provisioner())) == ["provision.retry"]
    source = seven_steps().to_mermaid(fold_recovery=False)
    assert len(retries(source)) == 7
    assert len(mermaid_edges(source)) == len(seven_steps().to_graph()["rows"])


def test_a_retry_that_a_run_took_stays_drawn():
    with Agent(seven_steps(), deps="pack") as agent:
        assert retries(agent.run(Done()).to_mermaid()) == ["pack.retry"]


def test_a_way_to_a_crowded_state_that_a_run_took_stays_an_arrow():
    long = pipeline(6)
    assert mermaid_boxes(to_mermaid(long))["stage_0"][-1] == "Failed [else] → ask"
    edges = mermaid_edges(to_mermaid(long, trace=walk(long, "Failed")))
    assert ("stage_0", "ask", "Failed [else] step 1") in edges


def test_a_diff_unfolds_the_retry_that_changed():
    old, new = pipeline(6), pipeline(6)
    next(edge for edge in new["rows"] if edge["target"] == "stage_2.retry")["at_most"] = 5
    source = diff(old, new).render("mermaid").decode()
    assert retries(source) == ["stage_2.retry"]
    assert any("at most: 2 → 5" in label for *_, label in mermaid_edges(source))


@pytest.mark.slow
def test_every_record_is_found_in_a_picture_that_folds_its_state():
    machine = seven_steps()
    with Agent(machine, deps="pack") as agent:
        found = {id for record in agent.run(Done()).records for id in locate(record.to_dict()) if id}
    svg = machine.to_svg()
    assert len(found) == 18 and all(len(groups(svg, id)) == 1 for id in found)


def test_each_phase_of_a_chat_is_one_box_with_its_tools():
    shop = phases()
    boxes = mermaid_boxes(source := shop.to_mermaid())
    turns = ["anonymous", "member", "billing"]
    assert set(boxes) == {*turns, *(f"{turn}.hand_over" for turn in turns), "closed", "failed"}
    assert "tools: get_order, refund" in boxes["billing"]
    assert ("anonymous", "member", "SignedIn") in mermaid_edges(source)
    for option in ({"collapse": []}, {"fold_recovery": False}):
        assert "member.think" in mermaid_boxes(shop.to_mermaid(**option))


def test_a_phase_says_where_a_run_is_and_opens_if_the_run_recovered_in_it():
    with Agent(phases("Hello.")) as agent:
        boxes = mermaid_boxes(agent.run(UserQueryReceived(content="Hi")).to_mermaid())
    assert "anonymous.answered: now here" in boxes["anonymous"]
    shop = phases().to_graph()
    trace = walk(shop | {"initial": "member.think"}, "Failed [retryable]")
    boxes = mermaid_boxes(to_mermaid(shop, trace=trace))
    assert "member.think.retry" in boxes and "billing.think" not in boxes


def test_a_turns_approvals_are_one_box_unless_a_tool_needs_approval():
    assert "awaiting_approval" not in mermaid_boxes(assistant(tools=[get_order]).to_mermaid())
    assert "awaiting_approval" in mermaid_boxes(assistant(tools=[refund]).to_mermaid())


def test_a_collapsed_group_says_that_its_work_is_checked():
    lines = mermaid_boxes(assistant_with_check().to_mermaid(collapse=["turn"]))["turn"]
    assert "checks with: cites_a_source, up to 3 attempts" in " ".join(lines)


def test_of_rows_that_share_an_arrow_only_the_one_into_a_hidden_state_names_it():
    nodes = [
        node("wait"),
        node("box", "group", initial="a"),
        node("a", parent="box"),
        node("b", parent="box"),
    ]
    machine = graph("m", nodes, [row("wait", "Go", "box"), row("wait", "Skip", "b")])
    assert mermaid_edges(to_mermaid(machine, collapse=["box"])) == [("wait", "box", "Go or Skip (to b)")]


def test_a_crowded_picture_collapses_child_machines_but_never_a_group_of_the_users():
    own, rows = chain("own", 32, parent="all")
    fan = node("fan", "each", children=[graph("child", *chain("inner", 3))], join="all")
    machine = graph(
        "big", [node("all", "group", initial="own_0"), *own, fan], [*rows, row("all", "Go", "fan")]
    )
    boxes = mermaid_boxes(to_mermaid(machine))
    assert boxes["fan"][-1] == "3 states inside"
    assert len([name for name in boxes if re.fullmatch(r"own_\d+", name)]) == 32
