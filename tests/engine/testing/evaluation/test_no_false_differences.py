"""Unchanged code evaluates as unchanged, whatever the timing was and whatever other runs had done."""

import asyncio
import cProfile
import pstats
import random
import time
from datetime import UTC, datetime

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Each,
    Failure,
    Joined,
    Limits,
    Machine,
    MemoryStore,
    Retry,
    Run,
    State,
    UserQueryReceived,
    hook,
    recover,
    state,
    tool,
)
from stateward.engine.correction import Breaker, Chosen, Knob, Switch, Verdict, judge, observe, page, tune
from stateward.engine.hooks import Audit, FlagConflicts, InjectContext, InjectHeaders, RateLimit, Redact
from stateward.engine.testing import ScriptedModel, VirtualClock, aevaluate, evaluate, tool_call
from stateward.engine.testing.evaluation.entry import _Evaluator
from stateward.machines import assistant
from tests.support import drafts, spawners, talk
from tests.support.evaluated import NoModel, clerk, say, shop, unchanged
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up


@pytest.fixture
def clock():
    with VirtualClock() as clock:
        yield clock


def one_step(activity, *more, name="steps", **options):
    work = state(name="work", **{"repeatable": True, **options})(activity)
    return Machine(name, [make(work) for make in more], work.on(Ok).to(done), initial=work)


def retried(work):
    return recover(work, retry=Retry(attempts=3, wait=1), escalate=gave_up)


async def wait(seconds: float) -> float:
    await anyio.sleep(seconds)
    return seconds


def test_parallel_calls_end_in_the_order_that_they_did(clock):
    async def race(run: Run, go: Go) -> Ok:
        order = []

        async def one(seconds):
            order.append(await run.call(wait, seconds))

        async with anyio.create_task_group() as group:
            for seconds in (3, 1, 1, 2, 0, 0.0):
                group.start_soon(one, seconds)
        await run.call(print, order)
        return Ok()

    agent = Agent(one_step(race))
    for _ in range(5):
        agent.run(Go())
    unchanged(one_step(race), agent)


@pytest.mark.parametrize("options", [{}, {"join": "first"}, {"limit": 2}, {"join": 2, "limit": 3}])
def test_children_that_race_in_real_time(options):
    async def jittery(n: int) -> int:
        await anyio.sleep(random.random() / 200)
        return n

    async def part(run: Run, go: Go) -> Ok:
        return Ok(n=await run.call(jittery, go.n))

    each = Each("each", one_step(part), over=lambda log, go: [Go(n=n) for n in range(5)], **options)
    machine = Machine("fan", each.on(Joined).to(done), initial=each)
    with Agent(machine) as agent:
        for _ in range(6):
            agent.run(Go())
        unchanged(machine, agent)


def test_timers_a_time_limit_and_a_cancellation_cut_work_short_where_they_did(clock):
    async def slow(run: Run, go: Go) -> Ok:
        await run.call(wait, 1)
        await run.call(wait, go.n)
        return Ok()

    timed = one_step(slow, lambda work: work.after(10).to(gave_up))
    agent = Agent(timed)
    assert [agent.run(Go(n=n)).state for n in (8, 9, 20)][::2] == ["done", "gave_up"]

    async def cancel_soon():
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: agent.arun(Go(n=5), id="cancelled"))
            await anyio.sleep(3)
            await agent.acancel("cancelled", reason="no longer wanted", actor="ann")

    clock.run(cancel_soon)
    last = unchanged(timed, agent).pair("cancelled")[1].records
    assert [(r.type, r.actor) for r in last if r.kind == "end"] == [("Cancelled", "ann")]
    limited = Agent(one_step(slow), limits=Limits(seconds=5))
    assert limited.run(Go(n=20)).event.code == "seconds"
    unchanged(one_step(slow), limited, limits=Limits(seconds=5))


def test_a_timer_that_fired_late_and_one_that_is_still_to_fire(clock):
    ask = State("ask")
    machine = Machine(
        "m", ask.after(60).stay(), ask.after(600).to(gave_up), ask.on(Answer).to(done), initial=ask
    )
    agent = Agent(machine)
    agent.run(id="late")
    clock.advance(3600)
    agent.resume("late")
    agent.run(id="waiting")
    assert unchanged(machine, agent).pair("waiting")[1].status == "waiting"


def test_a_run_that_lives_for_ever(clock):
    async def look(run: Run, event) -> Ok:
        return Ok(n=await run.call(len, "abc"))

    work, rest = state(name="look", repeatable=True)(look), State("rest")
    rows = work.on(Ok).to(rest), rest.at("*/5 * * * *").to(work), rest.on(Note).stay()
    machine = Machine("monitor", rows, initial=work, forever=True, keep=3)
    agent = Agent(machine)
    agent.run(id="m")
    for _ in range(3):
        clock.advance(3600, agent)
        agent.send("m", Note(text="hi"))
    assert len(unchanged(machine, agent).pair("m")[1].path) > 70


@pytest.mark.slow
def test_breakers_that_were_open_and_a_switch_that_learns_tell_nobody(clock):
    told, rng = [], random.Random(0)

    async def call(name: str) -> None:
        if rng.random() < (0.9 if name == "eu" else 0.3):
            raise ConnectionRefusedError("down")

    def way(name):
        @state(name=name, dependency=name, repeatable=True)
        async def attempt(run: Run, chosen: Chosen) -> Ok:
            await run.call(call, name)
            return Ok(n=(await observe(run, "eu")).failures)

        return attempt

    ways, ask = [way("eu"), way("us")], State("ask")
    ask.on_enter(page(told.append))
    pick = Switch("pick", *ways, retry=Retry(attempts=3, wait=1), learn=True, escalate=ask)
    machine = Machine(
        "m", pick.rows, [w.on(Ok).to(done) for w in ways], ask.on(Answer).to(done), initial=pick
    )
    hooks = [Breaker(failures=2, cooldown=20, notify=told.append)]
    agent = Agent(machine, hooks=hooks)
    runs = [agent.run(id=str(n)) for n in range(25) if not clock.advance(4)]
    payloads = "".join(record.type + record.payload for run in runs for record in run.records)
    assert all(sign in payloads for sign in ("breaker_open", "ServiceRestored", 'skipped":["eu', "Notified"))
    told.clear()
    unchanged(machine, agent, hooks=hooks)
    live = unchanged(machine, agent, hooks=hooks, live=True)
    seen = [[each.n for each in run.log.all(Ok)] for stored in runs for run in live.pair(stored.id)]
    assert seen[::2] == seen[1::2]
    assert told == []


def test_a_tools_open_breaker_and_a_remembered_knob(clock):
    size = Knob("size", start=8, limit=1, remember=3600)

    @tool(dependency="api", repeatable=True)
    def fetch(size: int, down: bool) -> int:
        if down or size > 2:
            raise Failure("transient" if down else "invalid", "no", code="down" if down else "large")
        return size

    async def work(run: Run, go: Go) -> Ok:
        return Ok(n=await run.call(fetch, await size.read(run), go.n > 0))

    machine = one_step(work, lambda work: tune(work, size, when=lambda log, f: f.code == "large"), retried)
    agent = Agent(machine, hooks=[Breaker(failures=2)])
    assert [agent.run(Go(n=n)).event for n in (0, 0, 1, 0)][-1].code == "breaker_open"
    unchanged(machine, agent)
    unchanged(machine, agent, live=True)


def test_an_activity_catches_the_class_that_was_raised():
    def look_up(key: str) -> int:
        if key == "busy":
            raise Failure("transient", "busy", code="rate", retry_after=7)
        return {}[key]

    async def careful(run: Run, go: Go) -> Ok:
        try:
            await run.call(look_up, "missing")
        except KeyError as error:
            await run.call(print, str(error))
        try:
            return Ok(n=await run.call(look_up, "busy"))
        except Failure as failure:
            return Ok(n=len(failure.code) + int(failure.retry_after))

    agent = Agent(one_step(careful))
    assert agent.run(Go(), id="r").event.n == 11
    unchanged(one_step(careful), agent)
    for record in agent._store._records["r"]:
        record.detail.pop("raised", None)
    assert (
        "did not record which error look_up raised"
        in evaluate(one_step(careful), agent).unreplayable[0].error
    )


def test_an_error_of_which_more_is_needed_than_was_recorded():
    class Refused(Exception):
        def __init__(self, status):
            self.status = status

    globals()["Refused"], Refused.__qualname__ = Refused, "Refused"

    def post() -> None:
        raise Refused(404)

    async def reads_it(run: Run, go: Go) -> Ok:
        try:
            return await run.call(post)
        except Refused as error:
            return Ok(n=error.status)

    agent = Agent(one_step(reads_it))
    agent.run(Go())
    assert "only the class and the message" in evaluate(one_step(reads_it), agent).unreplayable[0].error


def test_redacted_cut_and_masked_values(tmp_path):
    @tool
    def customer() -> str:
        """Find the customer."""
        return "ann@example.com " + "x" * 5000

    @hook("after", "tool")
    def footer(call, result):
        return f"{result}!"

    def chat(model):
        return assistant(model, tools=[customer], max_result=1000)

    asked = []
    headers = InjectHeaders(lambda call: asked.append(1) or {"a": "b"}, only="customer")
    hooks = [Audit(tmp_path / "audit"), footer, Redact(), headers, RateLimit(requests=3, per=3600)]
    agent = Agent(chat(ScriptedModel(tool_call(customer), "It is bob@example.com.")), hooks=hooks)
    assert say(agent, "a", "I am 555-123-4567").event.content == "It is [email]."
    audit = (tmp_path / "audit").read_text()
    for _ in range(3):
        unchanged(chat(NoModel()), agent, hooks=hooks)
    assert ((tmp_path / "audit").read_text(), asked) == (audit, [1])

    async def signs_in(run: Run, go: Go) -> Ok:
        return Ok(n=await run.call(len, f"Bearer {run.deps['api_key']}"))

    agent = Agent(one_step(signs_in), deps={"api_key": "sk-0123456789abcdef"})
    agent.run(Go())
    unchanged(one_step(signs_in), agent, deps={"api_key": "none"})


def test_a_hook_that_answered_from_its_cache():
    cache = {}

    @hook("wrap", "tool")
    async def cached(call, proceed):
        return cache.get("n") or cache.setdefault("n", await proceed())

    async def work(run: Run, go: Go) -> Ok:
        return Ok(n=await run.call(len, "abc"))

    agent = Agent(one_step(work), hooks=[cached])
    agent.run(Go(), id="a"), agent.run(Go(), id="b")
    cache.clear()
    unchanged(one_step(work), agent, "b", hooks=[cached])


def test_the_time_and_the_key_may_be_in_calls_and_events():
    def timed(hours):
        async def work(run: Run, go: Go) -> Ok:
            await run.call(time.sleep, 0.01)
            now = run.now() + 3600 * hours
            await run.ask(
                run.deps, f"It is {datetime.fromtimestamp(now, UTC).isoformat()}, or {run.log.now}."
            )
            await run.call(print, run.key, run.now())
            return Ok(n=int(run.now()))

        return one_step(work)

    hooks = [InjectContext(lambda call: f"At {call.run.now()}")]
    with Agent(timed(0), deps=ScriptedModel("Yes."), hooks=hooks) as agent:
        agent.run(Go())
        unchanged(timed(0), agent, deps=NoModel(), hooks=hooks)
        assert evaluate(timed(1), agent, deps=NoModel(), hooks=hooks).failed


def test_a_tools_own_calls_and_notes_are_taken_as_stored():
    async def research(run: Run, topic: str) -> str:
        run.emit(Note(text=topic))
        await run.call(len, topic)
        return (await run.ask(run.deps, topic)).text

    async def work(run: Run, go: Go) -> Ok:
        await run.ask(run.deps, await run.call(research, "bees"))
        return Ok(n=run.log.count(Note))

    agent = Agent(one_step(work), deps=ScriptedModel(default="Bees hum."))
    assert agent.run(Go(), id="r").event.n == 1
    stored, replayed = unchanged(one_step(work), agent, deps=NoModel()).pair("r")
    assert replayed.prompts == stored.prompts


def test_memory_comes_from_the_recording_and_is_not_written():
    async def count(run: Run, go: Go) -> Ok:
        seen = await run.memory.read("counts", "runs") or 0
        await run.memory.write("counts", "runs", seen + 1)
        return Ok(n=seen)

    hooks = [FlagConflicts(lambda stored, offered: stored > 1, deny=True)]
    agent = Agent(one_step(count), hooks=hooks)
    assert [agent.run(Go()).status for _ in range(3)] == ["done", "done", "failed"]
    unchanged(one_step(count), agent, hooks=hooks)
    assert anyio.run(agent.memory.read, "counts", "runs") == 2


def test_new_notes_do_not_change_keys_or_the_ids_of_children(clock):
    @hook("before", "state")
    def chatty(call):
        call.run.emit(Note(text="entered"))

    agent = Agent(shop(clerk(), []))
    say(agent, "a", "look", "refund both", "delegate")
    stored, replayed = unchanged(shop(NoModel(), []), agent, hooks=[chatty]).pair("a")
    assert [child.id for child in replayed.children] != [child.id for child in stored.children]


@pytest.mark.slow
def test_forks_of_every_record(clock):
    agent = Agent(shop(clerk(), []))
    original = say(agent, "a", "look", "refund", "note")
    for record in original.records:
        fork = agent.fork("a", at=record.seq, new_id=f"at-{record.seq}")
        if record.seq % 3:
            say(agent, agent.resume(fork.id).id, "refund both")
        if record.type in ("LLMResponseReceived", "ToolCallSucceeded"):
            for name, value in (("other", "Other."), ("failed", Failure("transient", "down"))):
                if record.data.get("name") != "get_order" or name == "failed":
                    agent.resume(
                        agent.fork("a", at=record.seq, replace=value, new_id=f"{name}-{record.seq}").id
                    )
    waiting = say(agent, "b", "look", "refund", approve=False)
    agent.send("b2", Approve(call=agent.resume(agent.fork("b", new_id="b2").id).pending[0].id))
    agent.send("b", Approve(call=waiting.pending[0].id))
    unchanged(shop(NoModel(), []), agent)
    assert evaluate(shop(NoModel(), [], system="Be kind."), agent, ["at-1", "b2"]).passed == []


def test_no_message_reaches_a_real_run(clock):
    agent = Agent(talk.peers())
    agent.run(id="a"), agent.run(id="b")
    agent.send("a", talk.Tell(to="b"))
    agent.send("a", talk.Ping(to="b", left=3))
    clock.advance(1, agent)
    agent.send("b", talk.Tell(to="nobody"))
    before = [run.records for run in agent.runs()]
    assert talk.heard(unchanged(talk.peers(), agent).pair("b")[1]) == [1, 2, 3]
    assert evaluate(talk.peers(), agent, "a", live=True)
    clock.advance(1, agent)
    assert [run.records for run in agent.runs()] == before and agent._store.mail(run="b") == []

    async def tells_less(run, event: talk.Tell) -> Ok:
        return await talk.tell(run, talk.Tell(to=event.to, numbers=(1, 2)))

    assert "Only the stored run sends Progress" in str(evaluate(talk.peers(tells_less), agent, "a"))


@pytest.mark.parametrize("live", [False, True])
def test_messages_within_a_family(clock, live):
    for machine, events in ((talk.job(), ()), (talk.foreman(), (Note(text="go on"),))):
        agent = Agent(machine)
        agent.run(Go(), id="r")
        for event in events:
            clock.advance(1, agent)
            agent.send("r", event)
        clock.advance(1, agent)
        assert agent.get("r").status == "done"
        heard = [talk.heard(run) for run in unchanged(machine, agent, live=live).pair("r")]
        assert sorted(heard[0]) == sorted(heard[1]) and (live or heard[0] == heard[1])


def test_spawned_children(clock):
    machine = spawners.desk(spawners.job(), limit=2)
    agent = Agent(machine)
    agent.run(id="r")
    for n in (5, 1, 0, -2, 1, 1, 50):
        agent.send("r", Go(n=n))
        clock.advance(0.5, agent)
    clock.advance(10, agent)
    agent.send("r", Note(text="leave"))
    clock.advance(1, agent)
    stored, replayed = unchanged(machine, agent).pair("r")
    assert [child.status for child in replayed.children] == [child.status for child in stored.children]
    assert not evaluate(spawners.desk(spawners.job(), hears=False), agent)


def test_spawned_children_that_race_in_real_time():
    machine = spawners.gathering(spawners.job(unit=0.0005), *[3, 1, 2, 1, 1, 2, -1, 3], limit=3)
    with Agent(machine) as agent:
        for n in range(4):
            agent.run(Go(), id=str(n))
        while agent.runs(status=["running", "waiting"]):
            time.sleep(0.01)
        unchanged(machine, agent)


def test_refined_work_and_its_judge_come_from_the_recording():
    def drafting(model, critic, rubric="Is it good?", **options):
        return drafts.refined(drafts.writer(model), check=judge(critic, rubric), **options)

    verdicts = ScriptedModel(*({"ok": ok, "feedback": "more", "score": 0.5} for ok in (False, True)))
    agent = Agent(drafting(ScriptedModel("bad", "good"), verdicts))
    assert agent.run(drafts.Task()).path.count("write") == 2
    unchanged(drafting(NoModel(), NoModel()), agent)
    assert (
        evaluate(drafting(NoModel(), NoModel(), "Is it kind?"), agent).failed[0].divergence.state
        == "write.check"
    )
    assert evaluate(drafting(NoModel(), NoModel(), attempts=1), agent).failed


def test_an_effect_outside_run_call_happens_unless_its_state_is_assumed():
    effects = []

    def plain(run: Run, go: Go) -> Ok:
        effects.append(run.id)
        time.sleep(0.02)
        return Ok()

    machine = one_step(plain)
    with Agent(machine) as agent:
        agent.run(Go(), id="r")
        assert evaluate(machine, agent) and effects == ["r", "r"]
        for live in (False, True):
            assert evaluate(machine, agent, assume=["work"], live=live).assumed == ("work",)
        assert effects == ["r", "r"]


def test_an_activitys_own_thread_is_waited_for():
    async def work(run: Run, go: Go) -> Ok:
        await anyio.to_thread.run_sync(time.sleep, 0.05)
        return Ok(n=await run.call(len, "abc"))

    with Agent(one_step(work)) as agent:
        agent.run(Go())
        unchanged(one_step(work), agent)


@pytest.mark.anyio
async def test_from_async_code():
    machine, seen = shop(clerk(), []), []
    async with Agent(machine) as agent:
        await agent.arun(UserQueryReceived(content="note"))
        assert evaluate(machine, agent)
        assert await aevaluate(machine, agent, on_result=seen.append)
    assert [run.status for run in seen] == ["passed"]


def test_shielded_work_that_outlasts_its_state_or_the_recording(clock):
    async def stubborn(run: Run, go: Go) -> Ok:
        with anyio.CancelScope(shield=True):
            await run.call(wait, go.n)
            await anyio.sleep(1)
        return Ok()

    after = state(name="after", repeatable=True)(lambda run, event: Ok())
    machine = one_step(stubborn, lambda work: [work.after(10).to(after), after.on(Ok).to(done)])
    agent = Agent(machine)
    assert agent.run(Go(n=20), id="r").path == ["work", "after", "done"]
    unchanged(machine, agent)

    async def other(run: Run, go: Go) -> Ok:
        return await stubborn(run, Go(n=21))

    assert evaluate(one_step(other, lambda work: work.after(10).to(gave_up)), agent).failed


def test_an_answer_that_was_checked():
    async def is_long(run: Run, answer) -> Verdict:
        return Verdict(ok=await run.call(len, answer.content) > 3, feedback="too short")

    agent = Agent(assistant(ScriptedModel("No.", "Not yet."), check=is_long))
    assert say(agent, "a", "Is it sent?").event.content == "Not yet."
    unchanged(assistant(NoModel(), check=is_long), agent)
    assert evaluate(assistant(NoModel()), agent).failed


@pytest.mark.parametrize("live", [False, True])
def test_an_activity_that_needs_asyncio_is_reported_as_that(live):
    async def work(run: Run, go: Go) -> Ok:
        await asyncio.sleep(0.001)
        return Ok(n=await run.call(len, "abc"))

    with Agent(one_step(work), loop="asyncio") as agent:
        agent.run(Go())
        assert "needs asyncio" in evaluate(one_step(work), agent, live=live).unreplayable[0].error


@pytest.mark.slow
def test_what_cannot_be_played_is_reported_and_is_no_success():
    agent = Agent(shop(clerk(), []))
    child = say(agent, "a", "look", "refund").children[0].id
    Agent(one_step(lambda run, go: Ok()), store=agent._store).run(Go(), id="other")
    evaluation = evaluate(shop(NoModel(), []), agent, [child, "other", "nobody", "a"])
    assert [run.id for run in evaluation.passed] == ["a"] and not evaluation
    reasons = ("is a child of 'a'", "machine 'steps'", "no run 'nobody'")
    assert all(reason in run.error for reason, run in zip(reasons, evaluation.unreplayable, strict=True))
    assert not evaluate(shop(NoModel(), []), agent, [])
    agent._store.delete([agent._store.head(child)])
    assert "is not in the store" in str(evaluate(shop(NoModel(), []), agent))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"repeat": 2}, "for a live evaluation"),
        ({"live": True, "repeat": 0}, "whole number"),
        ({"live": True, "fakes": [print]}, "a function for each tool"),
        ({"assume": ["nowhere"]}, "no state 'nowhere'"),
        ({"hooks": [print]}, "not a Hook"),
    ],
)
def test_bad_arguments(options, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        evaluate(shop(NoModel(), []), MemoryStore(), **options)


@pytest.mark.slow
def test_a_wide_family_takes_no_longer_for_each_child_than_a_narrow_one():
    async def part(run: Run, go: Go) -> Ok:
        return Ok(n=await run.call(wait, 0))

    each = Each("each", one_step(part), over=lambda log, go: [Go()] * go.n)
    machine, calls = Machine("fan", each.on(Joined).to(done), initial=each), []
    with Agent(machine) as agent:
        for width in (20, 200):
            agent.run(Go(n=width), id=str(width))
            profile = cProfile.Profile()
            assert profile.runcall(_Evaluator.of(machine, agent, str(width)).run)
            calls.append(pstats.Stats(profile).total_calls / width)
    assert calls[1] < 1.3 * calls[0]
