import pytest

from stateward.diagrams import diff
from stateward.diagrams.main_path import main_path
from stateward.diagrams.scene import compose
from stateward.diagrams.table import tabulate
from stateward.engine import Agent, Choice, DefinitionError, Each, Final, Joined, Machine, State
from tests.diagrams.graphs import graph, node, row
from tests.diagrams.readers import bounds, states
from tests.support.gallery import Done, Resolved, step

route, done = Choice("route"), Final("done")
web, retrieve, grade, rewrite, answer, review = map(
    step, ["web", "retrieve", "grade", "rewrite", "answer", "review"]
)
LONG_WAY = ["route", "retrieve", "grade", "answer", "review", "done"]


def is_good(log, event):
    return True


def router(**options):
    """The short branch is written first, and from its end a loop leads back into the long one."""
    return Machine(
        "rag",
        route.on(Done).when(is_good).to(web),
        route.on(Done).to(retrieve),
        web.on(Done).to(answer),
        retrieve.on(Done).to(grade),
        grade.on(Done).when(is_good).to(answer),
        grade.on(Done).to(rewrite),
        rewrite.on(Done).to(retrieve),
        answer.on(Done).to(review),
        review.on(Done).when(is_good).to(done),
        review.on(Done).to(rewrite),
        initial=route,
        **options,
    )


def spine(graph):
    table = tabulate(graph)
    return [table.states[id].name for id in main_path(compose(table))]


def assert_drawn_in_line(svg, names):
    drawn = states(svg)
    boxes = [bounds(drawn[name]) for name in names]
    middles = [(left + right) / 2 for left, _, right, _ in boxes]
    assert max(middles) - min(middles) < 3
    assert [box[1] for box in boxes] == sorted(box[1] for box in boxes)


def test_the_longer_branch_of_a_router_runs_straight_down():
    assert_drawn_in_line(router().to_svg(), LONG_WAY)


@pytest.mark.slow
def test_a_named_path_runs_straight_down():
    assert_drawn_in_line(router(main_path=[web]).to_svg(), ["route", "web", "answer", "review", "done"])


def test_what_is_done_once_a_bound_is_spent_is_not_the_main_path():
    rows = [row("grade", "Bad", "grade", at_most=2), row("grade", "Bad", "web", label="Bad (2)")]
    rows += [row("grade", "Good", "done"), row("web", "Found", "done")]
    assert spine(graph("rag", [node("grade"), node("web"), node("done", "final")], rows)) == ["grade", "done"]


def test_a_machine_that_runs_for_ever_has_its_work_on_the_main_path_and_not_its_end():
    nodes = [node("idle"), node("retired", "final"), node("work"), node("report")]
    rows = [row("idle", "Retire", "retired"), row("idle", "Due", "work"), row("work", "Did", "report")]
    assert spine(graph("job", nodes, rows, forever=True)) == ["idle", "work", "report"]


def test_a_machine_in_which_every_state_leads_to_every_other_gets_a_path_in_good_time():
    names = [f"s{number}" for number in range(25)]
    rows = [row(one, f"To{other}", other) for one in names for other in names]
    assert len(spine(graph("mesh", list(map(node, names)), rows))) == 25


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ([web], ["route", "web", "answer", "review", "done"]),
        (["web", rewrite], ["route", "web", "answer", "review", "rewrite", "retrieve", "grade"]),
        (LONG_WAY, LONG_WAY),
    ],
)
def test_the_gaps_in_a_named_path_are_filled(named, expected):
    assert spine(router(main_path=named).to_graph()) == expected


def test_a_child_machines_path_is_followed_in_its_parents_picture():
    fan = Each("fan", router(main_path=[web]))
    assert "web" in spine(Machine("parent", fan.on(Joined).to(Final("end")), initial=fan).to_graph())


def test_naming_the_path_changes_no_fingerprint_and_is_no_change_to_review():
    plain, named = router(), router(main_path=[web])
    assert plain.fingerprint == named.fingerprint
    assert not diff(named.to_graph(), router(main_path=[grade]).to_graph())


def test_a_stored_run_is_drawn_with_the_named_path():
    with Agent(router(main_path=[web])) as agent:
        assert "web" in spine(agent.run(Done()).to_graph())


@pytest.mark.parametrize(
    ("named", "message"),
    [
        (["wep"], "main_path has 'wep', which is not a state of this machine. It has: route, web"),
        ([State("web")], "main_path has 'web', which is not a state of this machine"),
        ([[web], Resolved], "which is not a state of this machine"),
        (web, "is not a list. List the states in order"),
        ("web", "is not a list"),
        ([web, web], "main_path has 'web' twice"),
        ([answer, web], "main_path has 'web' after 'answer', but no rows lead that way"),
    ],
)
def test_a_bad_path_is_refused(named, message):
    with pytest.raises(DefinitionError, match=message):
        router(main_path=named)
