"""The children of a batch can be evaluated one by one, against their own machine."""

import pytest

from stateward.engine import Agent, Approve, Each, Joined, Machine, Run, State, state
from stateward.engine.testing import evaluate
from tests.support.kit import Go, Ok, done

pytestmark = pytest.mark.parametrize("live", [False, True])


async def charge(cents: int, key: str, payer: str | None) -> None: ...


def task(dearer=()):
    @state
    async def pay(run: Run, go: Go) -> Ok:
        await run.call(charge, go.n + (go.n in dearer), run.key, run.actor)
        return Ok()

    review = State("review")
    return Machine("task", pay.on(Ok).to(review), review.on(Approve).to(done), initial=pay)


@pytest.fixture(scope="module")
def batch():
    each = Each("each", task(), over=lambda log, event: [Go(n=n) for n in (0, 10, 20)])
    agent = Agent(Machine("batch", each.on(Joined).to(done), initial=each))
    agent.run(id="b", actor="ann")
    agent.send("b/1.1", Approve())
    return agent


def test_each_child_has_a_result_of_its_own(batch, live):
    same = evaluate(task(), batch, live=live)
    assert same and "played without their parents" in str(same)
    changed = evaluate(task(dearer=(0, 20)), batch, live=live)
    assert [(run.id, run.status) for run in changed.runs] == [
        ("b/1.0", "failed"),
        ("b/1.1", "passed"),
        ("b/1.2", "failed"),
    ]
    assert "b/1.2" in changed.to_html() and "charge" in changed.to_markdown()


def test_a_child_can_be_named(batch, live):
    stored, replayed = evaluate(task(), batch, ["b/1.1"], live=live).pair("b/1.1")
    assert stored.path == replayed.path == ["pay", "review", "done"]


def test_a_child_named_with_its_parents_machine_says_what_to_do(batch, live):
    [run] = evaluate(batch, batch, ["b/1.1"], live=live).unreplayable
    assert "Evaluate it with machine 'task', or evaluate 'b'" in run.error
