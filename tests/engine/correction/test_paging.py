import anyio
import pytest

from stateward.engine import Agent, Retry, State, recover
from stateward.engine.correction import Notified, page
from tests.support.kit import Answer, done, gave_up
from tests.support.regions import BAD, leaning, noted
from tests.support.time import virtual


def escalating(*notifiers):
    ask = State("ask")
    ask.on_enter(page(*notifiers))
    return leaning(
        lambda work: recover(work, retry=Retry(attempts=2), escalate=ask),
        lambda work: [ask.on(Answer).to(done), ask.after(3600).to(gave_up)],
    )


@virtual
async def test_a_person_hears_what_was_tried_and_the_run_goes_on_from_the_answer():
    told = []
    agent = Agent(escalating(told.append))
    outcome = await agent.arun(BAD, id="order-7")
    (notice,) = told
    assert notice.subject == "leaning needs a person: run 'order-7' is in 'ask'"
    assert notice.tried == (
        "work, try 1: transient: HTTP 500 (1 failure in 10 minutes from eu, in 1 call)",
        "work, try 2: transient: HTTP 500 (2 failures in 10 minutes from eu, in 2 calls)",
    )
    assert (notice.takes, notice.deadline.timestamp()) == (
        ("Answer",),
        pytest.approx(outcome.deadline, abs=1e-3),
    )
    assert all(line in notice.body for line in (*notice.tried, "Send run 'order-7' Answer by 20"))
    assert (await agent.asend("order-7", Answer())).status == "done"


@virtual
async def test_with_no_answer_the_deadline_decides_and_the_log_is_the_default(caplog):
    agent = Agent(escalating())
    await agent.arun(BAD, id="r")
    assert "leaning needs a person" in caplog.text
    await anyio.sleep(3600)
    assert (await agent.aresume("r")).state == "gave_up"


@virtual
async def test_a_notifier_that_fails_is_tried_again_and_never_ends_the_wait(caplog):
    told = []

    async def broken(notice):
        raise ConnectionError("no route")

    outcome = await Agent(escalating(broken, told.append)).arun(BAD)
    assert [one["error"] for one in noted(outcome, Notified)] == ["no route", "", "no route", "no route"]
    assert (outcome.status, len(told), "What was tried" in caplog.text) == ("waiting", 1, False)
    assert (await Agent(escalating(broken)).arun(BAD)).status == "waiting"
    assert "What was tried" in caplog.text
