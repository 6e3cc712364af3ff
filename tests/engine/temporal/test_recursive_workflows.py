import pytest

from stateward.engine import Approve, Failure, Limits, Run, at_most_once, tool
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Go, Ok
from tests.support.trees import levels, ping_pong, tree, widths

pytestmark = pytest.mark.temporal


def test_a_deep_approval_is_pending_at_the_root_and_the_depth_holds_after_it_and_in_a_fork(both):
    def scene(make):
        agent = make(tree(3, asks_at=2))
        [waiting] = agent.run(Go(), id="r").pending
        agent.fork(waiting.id, new_id="f")
        outcomes = agent.send("r", Approve(call=waiting.id)), agent.send("f", Approve())
        return [widths(outcome) for outcome in outcomes], levels(outcomes[0])[-1][0].event.kind

    assert both(scene) == ([[1, 1, 1, 1], [1, 1]], "exhausted")


def test_mutual_recursion(both):
    def scene(make):
        return [run.machine for [run] in levels(make(ping_pong(1, None)[0]).run(id="r"))]

    assert both(scene) == ["ping", "pong", "ping"]


def test_cancelling_the_root_cancels_every_level(both):
    def scene(make):
        agent = make(tree(3, asks_at=2))
        agent.run(Go(), id="r")
        return [run.status for [run] in levels(agent.cancel("r"))]

    assert both(scene) == ["cancelled"] * 3


def test_limits_and_rules_cover_the_whole_tree(both):
    def scene(make):
        paid = []

        @tool
        async def pay(run: Run) -> None:
            paid.append(run.id)

        async def work(run, go):
            await run.ask(run.deps, "Dig.")
            try:
                await run.call(pay)
            except Failure as refusal:
                assert refusal.code == "rule"
            return Ok(n=go.n)

        machine = tree(5, work=work, require=at_most_once(pay))
        outcome = make(machine, deps=ScriptedModel(default="Found."), limits=Limits(calls=2)).run(
            Go(), id="r"
        )
        return paid, outcome.usage.calls, widths(outcome)

    assert both(scene) == (["r"], 2, [1, 1, 1])
