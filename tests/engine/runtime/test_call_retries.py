"""Which of an activity's calls are made again when it is tried again."""

import anyio
import httpx
import pytest

from stateward.engine import Agent, Failure, Limits, Machine, Retry, Run, State, recover, state, tool
from tests.support.kit import Answer, Ok, done, gave_up, single
from tests.support.time import virtual


def retrying(work, **options):
    person = State("person")
    rows = (
        lambda s: recover(s, retry=Retry(), escalate=person),
        lambda s: person.on(Answer).to(s, again=True),
    )
    return Agent(single(work, *rows, **options))


@virtual
async def test_a_retry_does_not_repeat_the_calls_that_succeeded():
    made = []

    async def step(name: str) -> None:
        made.append(name)
        if made == ["charge", "ship"]:
            raise httpx.ConnectError("refused")

    async def work(run, event):
        await run.call(step, "charge")
        await run.call(step, "ship")
        return Ok()

    assert (await retrying(work).arun()).status == "done"
    assert made == ["charge", "ship", "ship"]


@virtual
async def test_a_retry_reads_again_when_the_activity_itself_found_the_answer_wanting():
    answers = iter([False, True])

    @tool(repeatable=True)
    async def is_ready() -> bool:
        return next(answers)

    async def work(run, event):
        if not await run.call(is_ready):
            raise Failure("transient", "not yet")
        return Ok()

    assert (await retrying(work).arun()).path.count("work") == 2


@virtual
async def test_a_call_cut_off_by_its_siblings_failure_is_repeated_only_when_a_person_says():
    made = []

    async def charge() -> None:
        made.append("charge")
        await anyio.sleep(10)

    async def ship() -> None:
        await anyio.sleep(1)
        if "failed" not in made:
            made.append("failed")
            raise httpx.ConnectError("refused")

    async def work(run, event):
        async with anyio.create_task_group() as group:
            group.start_soon(run.call, charge)
            group.start_soon(run.call, ship)
        return Ok()

    agent = retrying(work, repeatable=True)
    outcome = await agent.arun(id="r")
    assert (outcome.state, outcome.event.kind, outcome.event.name) == ("person", "unknown", "charge")
    assert made.count("charge") == 1
    assert ((await agent.asend("r", Answer())).status, made.count("charge")) == ("done", 2)


@virtual
async def test_a_loop_that_goes_round_again_makes_its_calls_afresh_under_new_keys():
    keys = []

    async def poll(run: Run) -> None:
        keys.append(run.key)

    @state
    async def work(run, event):
        await run.call(poll)
        return Ok()

    await Agent(
        Machine("m", work.on(Ok).at_most(2).to(work, again=True), work.on(Ok).to(done), initial=work)
    ).arun()
    assert len(set(keys)) == 3


@virtual
async def test_parallel_calls_that_a_replay_could_not_tell_apart_are_refused():
    async def work(run, event):
        async with anyio.create_task_group() as group:
            for n in range(2):
                group.start_soon(run.call, lambda: n)  # noqa: B023

    assert "Pass what differs between them" in (await Agent(single(work)).arun()).event.message


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("x" * 3_000_000, "fetch returned 3,000,002 bytes, and the limit is 1,000,000"),
        (object(), "fetch returned object"),
    ],
    ids=["too large", "not data"],
)
@virtual
async def test_a_result_that_cannot_be_stored_fails_promptly_and_is_not_retried(result, message):
    """Field case: a permanent error must not be retried for ever."""
    made = []

    async def fetch():
        made.append(1)
        return result

    async def work(run, event):
        await run.call(fetch)

    machine = single(work, lambda s: recover(s, retry=Retry()))
    outcome = await Agent(machine, limits=Limits(payload=1_000_000)).arun()
    assert (outcome.status, made) == ("failed", [1])
    assert message in outcome.event.message


@pytest.mark.anyio
async def test_parallel_calls_that_differ_only_in_what_the_journal_cannot_show_are_refused():
    class Customer: ...

    async def charge(customer) -> None:
        await anyio.sleep(0.01)

    def charging(*customers):
        async def work(run, event):
            async with anyio.create_task_group() as group:
                for customer in customers:
                    group.start_soon(run.call, charge, customer)
            return Ok()

        return Agent(single(work)).arun()

    assert "could not tell them apart" in (await charging(Customer(), Customer())).event.message
    assert (await charging(*[Customer()] * 2)).status == "done"


@virtual
async def test_verifying_one_call_does_not_get_its_sibling_repeated():
    bank, lost = [], {"a", "b"}

    async def charge(run: Run, who: str) -> None:
        if who == "b" or who not in lost:
            bank.append((who, run.key))
        if who in lost:
            lost.remove(who)
            await anyio.sleep(1 if who == "a" else 2)
            raise ConnectionResetError

    async def pay(run, event):
        async with anyio.create_task_group() as group:
            for who in "ab":
                group.start_soon(run.call, charge, who)
        return Ok()

    async def look(run, failure):
        if failure.key in {key for _, key in bank}:
            raise Failure("unknown", "only part of it was paid")

    machine = single(pay, lambda work: recover(work, retry=Retry(), verify=look, escalate=gave_up))
    outcome = await Agent(machine).arun()
    assert (outcome.state, [who for who, _ in bank].count("b")) == ("gave_up", 1)


@virtual
async def test_work_that_verify_found_done_is_new_work_the_next_time_round():
    bank = []

    async def charge(run: Run) -> None:
        bank.append(run.key)
        if len(bank) == 1:
            raise ConnectionResetError

    @state
    async def pay(run, event) -> Ok:
        await run.call(charge)
        return Ok()

    async def look(run, failure):
        return Ok() if failure.key in bank else None

    paid = State("paid")
    rows = pay.on(Ok).to(paid), paid.on(Answer).to(pay, again=True), recover(pay, verify=look)
    agent = Agent(Machine("monthly", *rows, initial=pay))
    await agent.arun(id="r")
    await agent.asend("r", Answer())
    assert len(set(bank)) == 2
