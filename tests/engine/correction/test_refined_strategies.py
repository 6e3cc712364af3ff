"""`refine` with `Switch` and with `page`."""

import pytest

from stateward.engine import Agent, Machine, state
from stateward.engine.correction import Chosen, Learned, Switch, Verdict, page, refine
from stateward.engine.testing import ScriptedModel
from tests.support.drafts import Draft, Task, best_effort, marks, person, refined, writer
from tests.support.kit import done, gave_up
from tests.support.regions import noted


def strategy(name, *texts):
    @state(name=name)
    async def work(run, chosen: Chosen) -> Draft:
        return Draft(text=texts[run.attempt - 1])

    return work


def switched(small, large, *, check=marks, is_listed=False, last=None, **options):
    ways = strategy("small", *small), strategy("large", *large)
    first = refine(ways[0], check=check, attempts=2, passed=done, escalate=gave_up)
    second = refine(ways[1], check=check, attempts=2, passed=done, degraded=last)
    checks = [first.check, second.check] * is_listed
    switch = Switch("pick", *ways, escalate=gave_up, checks=checks, **options)
    return Machine("m", first, second, switch.rows, initial=switch)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_strategy_that_is_refined_in_vain_gives_way_to_the_next(is_listed):
    machine = switched("ab", ["c", "good"], is_listed=is_listed)
    outcome = Agent(machine).run()
    assert outcome.path == [
        "pick",
        *["small", "small.check"] * 2,
        "pick",
        *["large", "large.check"] * 2,
        "done",
    ]
    assert (outcome.degraded, machine.check(strict=True).ok) == (False, True)
    assert Agent(switched("ab", "cd")).run().event.code == "no_strategy"
    assert Agent(switched("ab", "cd", last=best_effort)).run().event == Draft(text="d")


@pytest.mark.parametrize("last", [None, best_effort])
def test_it_learns_once_from_the_last_verdict_of_each_strategy(last):
    agent = Agent(switched(["a", "good"], "cd", learn=True, last=last))
    outcomes = [agent.run(id=f"r{n}") for n in range(20)]
    for outcome in outcomes:
        picked = [chosen["strategy"] for chosen in noted(outcome, Chosen)]
        learned = [(each["strategy"], each["worked"]) for each in noted(outcome, Learned)]
        assert learned == [(name, name == "small") for name in picked]
    assert 1 <= sum("large" in outcome.path for outcome in outcomes) <= 5


def test_it_learns_nothing_from_a_check_that_fails():
    outcome = Agent(switched("a", "b", check=lambda *_: 1 / 0, learn=True)).run()
    assert (outcome.state, noted(outcome, Learned)) == ("gave_up", [])


def paged(model, **options):
    notices, (ask, rows) = [], person()
    ask.on_enter(page(notices.append))
    Agent(refined(writer(model), lambda *_: rows, degraded=None, escalate=ask, **options)).run(Task())
    return notices[0]


def test_a_person_is_shown_each_attempt_with_its_verdict():
    notice = paged(ScriptedModel("a 0.5", "b", "c 0.25"), machine={"forever": True, "keep": 1})
    assert notice.tried[:3] == (
        "write, attempt 1: Draft(text='a 0.5') did not pass, score 0.5, the best: a is wrong",
        "write, attempt 2: Draft(text='b') did not pass: b is wrong",
        "write, attempt 3: Draft(text='c 0.25') did not pass, score 0.25: c is wrong",
    )
    assert all(line in notice.body for line in notice.tried)


def test_a_page_stays_short_however_many_and_long_the_attempts():
    def check(run, draft):
        return Verdict(ok=False, feedback="line\n" * 9_999 + "the cause", score=-len(draft.text))

    notice = paged(
        ScriptedModel(*("x" * 1_000 * n for n in range(1, 31))), check=check, attempts=30, patience=None
    )
    assert (len(notice.tried), len(notice.body) < 25_000) == (22, True)
    assert (", the best" in notice.tried[0], notice.tried[0].endswith("the cause")) == (True, True)
