import anyio
import pytest

from stateward.engine import Agent, Archive, Failed, Failure, Group, Machine, Retry, State, state
from stateward.engine.correction import Breaker, Chosen, Learned, Switch, confirm
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up, interrupt
from tests.support.regions import Served, noted
from tests.support.time import virtual


def way(name, faults, **options):
    """A strategy that fails with the kind that `faults` holds for it at the time."""

    @state(name=name, **options)
    async def work(run, chosen: Chosen) -> Served:
        if name in faults:
            raise Failure(faults[name], f"{name} is down")
        return Served(by=name)

    return work


@state
async def cached(run, failure: Failed) -> Served:
    return Served(by=f"the cache, since {failure.message}")


def regions(faults, breakers=True, **options):
    ways = [way(name, faults, dependency=name if breakers else None) for name in ("eu", "us", "ap")]
    region = Switch("region", *ways, degraded=cached, escalate=gave_up, **options)
    rows = [one.on(Served).to(done) for one in (*ways, cached)]
    return Machine("regions", region.rows, rows, initial=region)


@virtual
async def test_it_goes_down_the_list_retrying_each():
    machine = regions({"eu": "transient", "us": "permanent"}, retry=Retry(attempts=2))
    outcome = await Agent(machine).arun()
    assert outcome.path == ["region", "eu", "eu.retry", "eu", "region", "us", "region", "ap", "done"]
    assert (noted(outcome, Chosen)[-1]["tried"], outcome.degraded) == (["eu", "us"], False)
    assert machine.check(strict=True).ok


@virtual
async def test_it_skips_what_is_degraded_and_returns_after_a_good_probe(location):
    faults = {"eu": "transient"}
    agent = Agent(regions(faults), store=location)
    for _ in range(5):
        await agent.arun()
    outcome = await agent.arun()
    assert (outcome.path, noted(outcome, Chosen)[0]["skipped"]) == (["region", "us", "done"], ["eu"])
    faults.clear()
    await anyio.sleep(30)
    assert [(await agent.arun()).event.by for _ in range(2)] == ["eu", "eu"]


@virtual
async def test_with_none_left_it_falls_back_to_a_lesser_goal_and_says_so():
    agent = Agent(
        regions({"eu": "transient", "us": "permanent", "ap": "soft"}), hooks=[Breaker("eu", failures=1)]
    )
    await agent.arun()
    outcome = await agent.arun()
    assert (outcome.status, outcome.degraded) == ("done", True)
    assert outcome.event.by == "the cache, since no strategy is left: us failed, ap failed, eu is paused."


@pytest.mark.parametrize("kind", ["unknown", "bug", "denied"])
@virtual
async def test_what_another_way_cannot_mend_is_escalated(kind):
    assert (await Agent(regions({"eu": kind})).arun()).path == ["region", "eu", "gave_up"]


@pytest.mark.parametrize(("found", "by"), [(Served(by="eu after all"), "eu after all"), (None, "us")])
@virtual
async def test_verify_settles_a_lost_reply_before_any_switch(found, by):
    async def look(run, failure):
        return found

    machine = regions({"eu": "unknown"}, verify=look)
    assert (await Agent(machine).arun()).event.by == by
    assert machine.check(strict=True).ok


@virtual
async def test_a_failed_check_counts_against_the_strategy_and_moves_on():
    @confirm(deadline=2)
    async def visible(run, served: Served) -> Ok | None:
        return Ok() if served.by == "honest" else None

    ways = [way(name, {}) for name in ("silent", "honest")]
    pick = Switch("pick", *ways, checks=[visible], escalate=gave_up, learn=True)
    rows = pick.rows, visible.rows, [one.on(Served).to(visible) for one in ways], visible.on(Ok).to(done)
    agent = Agent(Machine("m", *rows, initial=pick))
    outcomes = [await agent.arun(id=f"r{n}") for n in range(12)]
    assert {outcome.status for outcome in outcomes} == {"done"}
    lessons = [(one["strategy"], one["worked"]) for outcome in outcomes for one in noted(outcome, Learned)]
    assert set(lessons) == {("silent", False), ("honest", True)}
    assert lessons.count(("honest", True)) == 12 > 3 * lessons.count(("silent", False))
    assert agent.machine.check(strict=True).ok


@virtual
async def test_a_strategy_may_be_a_group_and_a_new_turn_starts_the_list_afresh():
    first, other = way("first", {}), way("other", {})
    second = state(name="second")(lambda run, served: Failed(kind="transient"))
    pick, idle = Switch("pick", Group("pair", first, second), other), State("idle")
    machine = Machine(
        "m", pick.rows, first.on(Served).to(second), other.on(Served).to(idle),
        idle.on(Note).to(pick), idle.on(Answer).to(done), initial=pick,
    )  # fmt: skip
    agent = Agent(machine)
    await agent.arun(id="r")
    assert (await agent.asend("r", Note())).path == ["pick", "first", "second", "pick", "other", "idle"] * 2


@virtual
async def test_learning_persists_and_follows_a_change(location):
    faults = {"eu": "invalid", "us": "invalid"}

    async def firsts(batch):
        async with Agent(regions(faults, breakers=False, learn=True, half_life=10), store=location) as agent:
            return [(await agent.arun(id=f"{batch}{n}")).path[1] for n in range(20)]

    await firsts("a")
    assert (await firsts("b")).count("ap") >= 15
    faults["ap"] = faults.pop("us")
    await firsts("c")
    assert (await firsts("d")).count("us") >= 15


@virtual
async def test_a_recorded_choice_stands_after_a_crash_whatever_has_been_learned_since(tmp_path):
    entered, faults, store = anyio.Event(), {}, tmp_path / "runs.db"

    def slow(name):
        @state(name=name, repeatable=True)
        async def work(run, chosen: Chosen) -> Served:
            if not entered.is_set():
                entered.set()
                await anyio.sleep_forever()
            return await way(name, faults)._activity(run, chosen)

        return work

    ways = [slow("a"), slow("b")]
    pick = Switch("pick", *ways, learn=True)
    agent = Agent(
        Machine("m", pick.rows, [one.on(Served).to(done) for one in ways], initial=pick), store=store
    )
    await interrupt(lambda: agent.arun(Go(), id="r"), entered)
    (chosen,) = noted(Archive(store).get("r"), Chosen)
    faults[chosen["strategy"]] = "invalid"
    for n in range(15):
        await agent.arun(id=f"lesson{n}")
    faults.clear()
    outcome = await agent.aresume("r")
    assert (outcome.event.by, noted(outcome, Chosen)) == (chosen["strategy"], [chosen])
    assert chosen["chances"] == {"a": 0.5, "b": 0.5}


def test_a_switch_needs_states():
    with pytest.raises(TypeError, match="needs states"):
        Switch("region", "eu", "us")
