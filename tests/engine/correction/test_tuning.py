import anyio
import pytest

from stateward.engine import Agent, Failed, Failure, Machine, State, recover, state
from stateward.engine.correction import Breaker, Knob, Tuned, tune
from tests.support.kit import Go, Ok, done, gave_up
from tests.support.regions import noted
from tests.support.time import virtual


def timed_out(log, failure):
    return failure.code == "timeout"


def fetching(knob, repeatable=True):
    """The service takes `Go.n` seconds."""
    used = []

    @state(repeatable=repeatable)
    async def fetch(run, go: Go) -> Ok:
        used.append(await knob.read(run))
        with anyio.fail_after(used[-1]):
            await anyio.sleep(go.n)
        return Ok()

    rows = fetch.on(Ok).to(done), tune(fetch, knob, when=timed_out), recover(fetch, escalate=gave_up)
    return Machine("m", rows, initial=fetch), used


@virtual
async def test_a_timeout_grows_until_it_is_enough_and_never_past_its_limit():
    machine, used = fetching(Knob("timeout", start=2.0, limit=10.0))
    outcome = await Agent(machine).arun(Go(n=5))
    assert (outcome.status, used, [t["value"] for t in noted(outcome, Tuned)]) == ("done", [2, 4, 8], [4, 8])
    assert (await Agent(machine).arun(Go(n=11))).state == "gave_up"
    assert used[3:] == [2, 4, 8, 10]
    assert machine.check(strict=True).ok


@virtual
async def test_work_that_may_have_taken_effect_is_not_tried_again():
    machine, used = fetching(Knob("timeout", start=2, limit=10), repeatable=False)
    assert ((await Agent(machine).arun(Go(n=5))).event.kind, used) == ("unknown", [2])


@virtual
async def test_later_runs_start_from_what_was_needed_until_it_is_forgotten(location):
    machine, used = fetching(Knob("timeout", start=2, limit=10, remember=600))
    await Agent(machine, store=location).arun(Go(n=5))
    later = await Agent(machine, store=location).arun(Go(n=5))
    assert (used[3:], noted(later, Tuned)[0]["why"]) == ([8], "an earlier run needed it")
    narrower, used_now = fetching(Knob("timeout", start=2, limit=6, remember=600))
    await Agent(narrower, store=location).arun(Go(n=5))
    await anyio.sleep(600)
    await Agent(narrower, store=location).arun(Go(n=1))
    assert used_now == [6, 2]


@virtual
async def test_a_batch_shrinks_in_whole_numbers():
    batch, sizes = Knob("batch", start=100, limit=5, factor=3), []

    @state
    async def upload(run, go: Go) -> Ok:
        sizes.append(await batch.read(run))
        raise Failure("permanent", "too large", code="http_413")

    rows = upload.on(Ok).to(done), tune(upload, batch, when=lambda log, failure: failure.code == "http_413")
    assert (await Agent(Machine("m", rows, initial=upload)).arun(Go())).status == "failed"
    assert list(map(repr, sizes)) == ["100", "33", "11", "5"]


@virtual
async def test_attempts_are_cut_while_a_fault_is_persistent():
    attempts = Knob("attempts", start=8, limit=2, factor=4, remember=600)

    @state(dependency="eu")
    async def work(run, go: Go) -> Ok:
        await attempts.read(run)
        raise ConnectionError

    pause = State("pause", role="retry")
    machine = Machine(
        "m",
        work.on(Ok).to(done),
        tune(work, attempts, when=lambda log, failure: failure.tier == "persistent"),
        work.on(Failed).when(lambda log, failure: failure.attempt < attempts.value(log)).at_most(8).to(pause),
        pause.after(1).to(work, again=True),
        initial=work,
    )
    agent = Agent(machine, hooks=[Breaker(failures=99)])
    assert [(await agent.arun(Go())).path.count("work") for _ in range(2)] == [4, 2]


@pytest.mark.parametrize("terms", [(0, 5, 2), (5, 5, 2), (1, 5, 1), (1.0, 1e9, 1.01)])
def test_a_knob_that_cannot_reach_its_limit_is_refused(terms):
    with pytest.raises(ValueError, match="Knob"):
        Knob("k", start=terms[0], limit=terms[1], factor=terms[2])
