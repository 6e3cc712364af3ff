"""`recover`, `Retry` and the kinds of failure, in running machines."""

import asyncio

import anyio
import httpx
import pytest
from pydantic import BaseModel

from stateward.engine import Agent, Failed, Failure, Machine, Retry, State, hook, recover, state
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Answer, Go, Ok, done, raising, single
from tests.support.time import virtual


def recovering(activity, retry=None, verify=None, fallback=None, **options):
    work = state(name="work", **options)(activity)
    other, person = state(name="other")(fallback or raising()), State("person")
    return Machine(
        "m",
        [s.on(Ok).to(done) for s in (work, other)],
        recover(work, retry=retry or Retry(), degraded=other, escalate=person, verify=verify),
        person.on(Answer).to(work, again=True),
        initial=work,
    )


def status(code, **headers):
    request = httpx.Request("POST", "http://127.0.0.1/")
    response = httpx.Response(
        code, request=request, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )
    return httpx.HTTPStatusError(str(code), request=request, response=response)


def lost(method):
    return httpx.ReadError("gone", request=httpx.Request(method, "http://127.0.0.1/"))


@pytest.mark.parametrize(
    ("error", "kind", "tries", "through"),
    [
        (httpx.ConnectError("refused"), "transient", 3, "other"),
        (status(408), "transient", 3, "other"),
        (status(429), "transient", 3, "other"),
        (status(503), "transient", 3, "other"),
        (lost("GET"), "transient", 3, "other"),
        (ConnectionRefusedError(), "transient", 3, "other"),
        (Failure("invalid", "no"), "invalid", 3, "other"),
        (Failure("soft", "no"), "soft", 1, "other"),
        (status(404), "permanent", 1, "other"),
        (status(409), "permanent", 1, "other"),
        (Failure("unavailable", "no"), "unavailable", 1, "other"),
        (lost("POST"), "unknown", 1, "person"),
        (ConnectionResetError(), "unknown", 1, "person"),
        (TimeoutError(), "unknown", 1, "person"),
        (ExceptionGroup("both", [status(503), lost("POST")]), "unknown", 1, "person"),
        (PermissionError(), "denied", 1, "person"),
        (Failure("exhausted", "no"), "exhausted", 1, "person"),
        (TypeError(), "bug", 1, "person"),
    ],
    ids=repr,
)
@virtual
async def test_each_kind_of_failure_takes_its_route_and_the_route_is_on_the_diagram(
    error, kind, tries, through
):
    """Field case: an exception picks a transition."""
    activity = raising(*[error] * 9)
    machine = recovering(activity)
    outcome = await Agent(machine).arun()
    assert outcome.records[1].data["kind"] == kind
    assert activity.tries == list(range(1, tries + 1))
    assert outcome.path[2 * tries - 1] == through
    assert outcome.degraded == (through == "other")
    drawn = {(row["source"], row["label"], row["target"]) for row in machine.to_graph()["rows"]}
    assert {(r.source, r.row, r.target) for r in outcome.records[1:]} <= drawn


@virtual
async def test_a_deadline_that_cut_work_short_is_unknown_not_transient():
    async def work(run, event):
        with anyio.fail_after(1):
            await anyio.sleep(2)

    assert (await Agent(recovering(work)).arun()).event.kind == "unknown"


@virtual
async def test_for_repeatable_work_a_lost_reply_is_retried_under_the_same_key():
    keys, inner = [], raising(lost("POST"))

    async def work(run, event):
        keys.append(run.key)
        return await inner(run, event)

    agent = Agent(recovering(work, repeatable=True))
    assert (await agent.arun()).path == ["work", "work.retry", "work", "done"]
    await agent.arun()
    assert keys[0] == keys[1] != keys[2]


@virtual
async def test_a_failed_degraded_state_escalates_and_a_person_renews_the_tries():
    activity = raising(*[status(500)] * 5)
    agent = Agent(recovering(activity, fallback=raising(status(500))))
    assert (await agent.arun(id="r")).state == "person"
    assert (await agent.asend("r", Answer())).status == "done"
    assert activity.tries == [1, 2, 3, 1, 2, 3]


async def waits(retry, *errors, id=None):
    outcome = await Agent(recovering(raising(*errors), retry)).arun(id=id)
    pairs = zip(outcome.records, outcome.records[1:], strict=False)
    return [round(after.time - before.time, 4) for before, after in pairs if after.type == "Timeout"]


@virtual
async def test_waits_grow_up_to_the_cap():
    assert await waits(Retry(attempts=6, wait=1, cap=5, jitter=0), *[status(500)] * 5) == [1, 2, 4, 5, 5]


@virtual
async def test_jitter_spreads_runs_apart_and_is_the_same_on_replay():
    first = [(await waits(Retry(wait=8), status(500), id=str(n)))[0] for n in range(20)]
    assert all(6 <= wait <= 8 for wait in first)
    assert len(set(first)) == 20
    assert await waits(Retry(wait=8), status(500), id="0") == first[:1]


@virtual
async def test_retry_after_is_obeyed_beyond_the_cap_or_else_not_retried():
    assert await waits(Retry(cap=5), status(429, retry_after="42")) == [42]
    assert await waits(Retry(patience=60), status(429, retry_after="3600")) == []


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("found", "path"),
    [
        (Ok(), ["work", "work.verify", "done"]),
        (None, ["work", "work.verify", "work.retry", "work", "done"]),
        (ConnectionRefusedError(), ["work", "work.verify", "person"]),
    ],
)
@virtual
async def test_verify_settles_an_unknown_outcome(found, path, plain):
    keys, inner = [], raising(lost("POST"))

    async def work(run, event):
        keys.append(run.key)
        return await inner(run, event)

    def look(run, failure):
        assert failure.key == keys[0]
        if isinstance(found, Exception):
            raise found
        return found

    async def alook(run, failure):
        return look(run, failure)

    assert (await Agent(recovering(work, verify=look if plain else alook)).arun()).path == path


@virtual
async def test_verified_and_plain_retries_share_one_count():
    activity = raising(lost("POST"), status(500), lost("POST"), lost("POST"))
    outcome = await Agent(recovering(activity, verify=lambda run, failure: None)).arun()
    assert (activity.tries, outcome.path[-2]) == ([1, 2, 3], "other")


@pytest.mark.parametrize("culprit", ["model", "hook"])
@virtual
async def test_a_bug_is_tried_once_and_never_offered_as_an_answer(culprit):
    """Field case: a fatal error must not turn into a normal answer."""
    calls = []

    class Broken:
        name = "test:broken"

        async def complete(self, request, on_chunk=None):
            calls.append("model")
            raise TypeError("the adapter is wrong")

    @hook("before", "model")
    def broken(call):
        calls.append("hook")
        raise TypeError("the hook is wrong")

    async def work(run, event):
        await run.ask(Broken(), "Hello")
        return Ok()

    machine = single(work, lambda s: recover(s, retry=Retry()))
    outcome = await Agent(machine, hooks=[broken] * (culprit == "hook")).arun()
    assert (calls, outcome.status, type(outcome.event)) == ([culprit], "failed", Failed)
    assert (outcome.event.source, outcome.event.error) == (culprit, "TypeError")
    assert "raise TypeError(" in outcome.event.traceback


@virtual
async def test_an_answer_that_fails_its_schema_goes_back_to_the_model_with_the_reason():
    class Count(BaseModel):
        n: int

    model = ScriptedModel('{"n": "many"}', '{"n": 3}')

    async def work(run, event):
        return Ok(n=(await run.ask(model, "How many?", output=Count)).n)

    outcome = await Agent(recovering(work)).arun(Go())
    assert (outcome.event, outcome.usage.calls) == (Ok(n=3), 2)
    question, answer, reason = model.requests[1].messages
    assert (question.content, answer.content) == ("How many?", '{"n": "many"}')
    assert "n: Input should be a valid integer" in reason.content


def test_asyncio_only_code_on_trio_is_told_the_fix():
    async def work(run, event):
        await asyncio.sleep(0.001)
        return Ok()

    assert 'Agent(..., loop="asyncio")' in Agent(single(work)).run().event.message
    assert Agent(single(work), loop="asyncio").run().status == "done"


@virtual
async def test_a_verify_that_hangs_runs_out_of_time():
    async def hang(run, failure):
        await anyio.sleep_forever()

    outcome = await Agent(recovering(raising(lost("POST")), verify=hang)).arun()
    assert (outcome.path[-2:], outcome.event.kind) == (["work.verify", "person"], "exhausted")


@virtual
async def test_each_round_of_a_monitor_has_its_own_retries():
    keys = []

    @state
    async def poll(run, event: Go) -> Ok:
        keys.append(run.key)
        if len(keys) % 2:
            raise ConnectionRefusedError
        return Ok(n=len(keys))

    idle = State("idle")
    machine = Machine(
        "monitor",
        poll.on(Ok).when(lambda log, ok: ok.n == 10).to(done),
        poll.on(Ok).to(idle),
        idle.after(60).to(poll, again=True),
        recover(poll, retry=Retry(attempts=2)),
        initial=poll,
        forever=True,
    )
    outcome = await Agent(machine).arun(Go())
    assert (outcome.status, [failure.attempt for failure in outcome.log.all(Failed)]) == ("done", [1] * 5)
    assert len(set(keys)) == 5
