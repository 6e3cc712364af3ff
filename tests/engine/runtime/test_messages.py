"""`run.send`: where a message goes, in what order, and what happens to one that cannot be taken."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Cancelled,
    Each,
    EventRefused,
    EventSent,
    Failed,
    Failure,
    Final,
    Group,
    Joined,
    Limits,
    Machine,
    MemoryStore,
    Reject,
    Respond,
    Retry,
    Run,
    State,
    UserQueryReceived,
    hook,
    recover,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.cli import stateward
from tests.support.kit import Answer, Gate, Go, Note, Ok, asking, done, eventually, single
from tests.support.talk import Progress, Tell, heard, job, peers, tell, untaken


def started(machine, *ids, **options):
    agent = Agent(machine, **options)
    for id in ids:
        agent.run(id=id)
    return agent


def test_a_script_needs_no_worker_and_each_record_names_the_other_end(location):
    with started(peers(), "a", "b", store=location) as agent:
        agent.send("a", Tell(to="b"), actor="ana", metadata={"role": "boss"})
    with agent:
        sent, taken = agent.get("a").log.all(EventSent), agent.get("b").records[1:]
    assert [(each.to, each.type, each.data) for each in sent] == [
        ("b", "Progress", {"done": n}) for n in (1, 2, 3)
    ]
    assert [(r.key, r.detail["sent_by"], r.data) for r in taken] == [
        (each.call, "a", each.data) for each in sent
    ]
    assert [(r.actor, r.metadata) for r in taken] == [(None, {})] * 3


@pytest.mark.anyio
async def test_a_parent_takes_all_its_childrens_progress_before_the_join(location):
    async with Agent(job(children=5), store=location) as agent:
        outcome = await agent.arun()
    assert (outcome.path, untaken(outcome)) == (["parts", "done"], [])
    assert sorted(heard(outcome), key=lambda n: n // 10) == [
        n * 10 + step for n in range(5) for step in range(3)
    ]


def test_a_child_that_is_answered_in_another_process_reports_before_its_end(location):
    with (
        started(job(asks=True), "j", store=location) as first,
        Agent(job(asks=True), store=location) as other,
    ):
        for child in ("j/1.1", "j/1.0"):
            other.send(child, Answer())
        assert (first.get("j").status, heard(first.get("j"))) == ("done", [10, 11, 12, 0, 1, 2])


def test_a_join_looks_for_mail_that_its_process_has_not_been_told_of(monkeypatch):
    async def untold(run, event) -> Ok:
        with monkeypatch.context() as patch:
            patch.setattr(agent._local, "deliver_soon", lambda id: None)
            patch.setattr(agent._local, "offer_messages", lambda id: anyio.sleep(0))
            await run.send(run.parent, Progress(done=1))
        return Ok()

    parts = Each("parts", single(untold))
    with Agent(Machine("job", parts.on(Progress).stay(), parts.on(Joined).to(done), initial=parts)) as agent:
        assert heard(agent.run()) == [1]


def test_a_receiver_that_is_free_keeps_up_with_a_sender_that_never_waits():
    with started(peers(), "a", "b", limits=Limits(queue=20)) as agent:
        agent.send("a", Tell(to="b", numbers=range(100)))
        assert heard(agent.resume("b")) == list(range(100))


def test_a_run_sends_to_itself_and_takes_it_when_a_state_has_a_row():
    with started(peers(), "a") as agent:
        outcome = agent.send("a", Tell(to="a", numbers=[1, 1, 2]))
    assert heard(outcome) == [1, 1, 2]
    assert [record.type for record in outcome.records[-4:]] == ["Ok", "Progress", "Progress", "Progress"]


@pytest.mark.anyio
async def test_a_message_waits_for_a_busy_run_and_holds_up_only_its_own_senders_later_ones(location):
    gate = Gate()

    async def work(run, event: Tell) -> Ok:
        if run.id == "busy":
            return await gate(run, event)
        if event.numbers:
            await run.send("busy", Progress(done=1))
        await run.send("busy", Note(text=run.id))
        return Ok()

    machine = peers(work, lambda idle, work: [work.on(Note).stay(), idle.on(Note).stay()])
    async with Agent(machine, store=location) as agent:
        await agent.asend("busy", Tell(to=""), start=True, wait=False)
        await gate.entered.wait()
        await agent.asend("a", Tell(to=""), start=True)
        await agent.asend("b", Tell(to="", numbers=[]), start=True)
        gate.opened.set()
        records = (await (await agent.aresume("busy")).aload()).records
    taken = [(r.type, r.detail.get("sent_by")) for r in records[2:]]
    assert taken == [("Note", "b"), ("Ok", None), ("Progress", "a"), ("Note", "a")]


def test_a_deferred_message_keeps_its_sender():
    first, second = State("first"), State("second")
    rows = [
        first.defer(Progress),
        first.on(Go).to(second),
        second.on(Progress).stay(),
        second.on(Answer).to(done),
    ]
    store = MemoryStore()
    with started(Machine("later", rows, initial=first), "b", store=store) as other:
        with started(peers(), "a", store=store) as agent:
            agent.send("a", Tell(to="b"))
        assert len(other.get("b").records) == 1  # only an agent of its own machine runs it
        outcome = other.send("b", Go())
    assert heard(outcome) == [1, 2, 3]
    assert [r.detail["sent_by"] for r in outcome.records if r.kind == "stay"] == ["a"] * 3


@pytest.mark.anyio
async def test_a_worker_of_another_machine_takes_it(location):
    listener = asking(lambda ask: ask.on(Progress).stay())
    async with (
        Agent(peers(), store=location) as agent,
        Agent(listener, store=location) as other,
        other.serving(),
    ):
        await other.arun(id="b")
        await agent.asend("a", Tell(to="b"), start=True)
        await eventually(lambda: heard(other.get("b")) == [1, 2, 3])


def test_a_message_that_an_idle_run_has_no_row_for_is_recorded_with_the_reason(location, caplog):
    async def work(run, event) -> Ok:
        await run.send("b", Note(text="lost?"))
        await run.send("b", Progress(done=1))
        return Ok()

    with started(peers(work), "a", "b", store=location) as agent:
        agent.send("a", Tell(to="b"))
        outcome = agent.resume("b")
    assert (untaken(outcome), heard(outcome)) == ([("Note", "a")], [1])
    assert "run 'b' is in 'idle', which does not take Note" in outcome.records[1].detail["why"]
    assert "a message from run 'a' was not taken" in caplog.text


def test_a_message_whose_receiver_ends_first_is_recorded_after_its_end(location):
    with started(asking(), "b", store=location) as other:
        with started(peers(), "a", store=location) as agent:
            agent.send("a", Tell(to="b", numbers=[1]))
        outcome = other.cancel("b")
    assert (outcome.status, untaken(outcome)) == ("cancelled", [("Progress", "a")])


def test_a_message_that_its_receiver_cannot_read_is_recorded_as_a_failure_that_is_not_routed():
    store = MemoryStore()
    with started(asking(lambda ask: ask.on(Progress).stay()), "b", store=store) as other:
        with started(peers(), "a", store=store) as agent:
            agent.send("a", Tell(to="b", numbers=[1]))
        ((number, mail),) = store._mail.items()
        store._mail[number] = type(mail)(number, "b", mail.body.replace("done", "an_older_field"))
        outcome = other.resume("b")
    assert (outcome.status, untaken(outcome)) == ("waiting", [("Failed", "a")])
    assert "Progress" in outcome.records[-1].detail["why"]


class Consent(Approve): ...


@pytest.mark.parametrize(
    ("to", "event", "kind", "code", "words"),
    [
        ("nobody", Note(), "permanent", "no_run", "there is no run 'nobody'"),
        ("ended", Note(), "permanent", "ended", "run 'ended' has ended, done"),
        (None, Note(), "bug", None, "run 'a' has no parent"),
        ("b", Note, "bug", None, "Write Note(...)"),
        (Note(), "b", "bug", None, "Write run.send(id, event)"),
        (7, Note(), "bug", None, "id"),
        ("b", Approve(), "denied", None, "a person's answer"),
        ("b", Consent(), "denied", None, "a person's answer"),
        ("a", Reject(), "denied", None, "a person's answer"),
        ("b", Respond(answer=1), "denied", None, "a person's answer"),
        ("b", Cancelled(), "denied", None, "only the engine"),
        ("b", Failed(kind="bug"), "denied", None, "only the engine"),
    ],
)
def test_what_can_be_known_at_once_is_raised_and_nothing_is_sent(to, event, kind, code, words):
    async def work(run, _) -> Ok:
        await run.send(to, event)

    with started(peers(work), "a", "b", "ended") as agent:
        agent.send("ended", Answer())
        outcome = agent.send("a", Tell(to=""))
        assert len(agent.resume("b").records) == 1
    assert (outcome.event.kind, outcome.event.code, outcome.log.count(EventSent)) == (kind, code, 0)
    assert words in outcome.event.message


def test_a_query_from_a_run_is_not_made_in_the_name_of_the_chats_last_user():
    actors, store = [], MemoryStore()

    @tool
    async def whoami(run: Run) -> str:
        """Who asks."""
        actors.append(run.actor)
        return "ok"

    async def work(run, event) -> Ok:
        await run.send("chat", UserQueryReceived(content="again"))
        return Ok()

    model = ScriptedModel(tool_call(whoami), "one", tool_call(whoami), "two")
    with (
        Agent(assistant(model, tools=[whoami]), store=store) as chat,
        Agent(single(work), store=store) as agent,
    ):
        chat.run(UserQueryReceived(content="first"), id="chat", actor="ana")
        agent.run(actor="ana")
        assert (chat.resume("chat").event.content, actors) == ("two", ["ana", None])


def test_a_full_queue_fails_as_transient_and_the_retry_sends_only_the_rest():
    store = MemoryStore()
    with started(asking(lambda ask: ask.on(Progress).stay()), "b", store=store) as other:

        async def work(run, event: Tell) -> Ok:
            await other.aresume("b")
            return await tell(run, event)

        machine = peers(work, lambda idle, work: work.on(Failed).at_most(3).to(work, again=True))
        with started(machine, "a", store=store, limits=Limits(queue=2)) as agent:
            outcome = agent.send("a", Tell(to="b"))
        assert [(each.kind, each.code) for each in outcome.log.all(Failed)] == [("transient", "queue")]
        assert (outcome.log.count(EventSent), heard(other.resume("b"))) == (3, [1, 2, 3])


@pytest.mark.parametrize("error", [Failure("transient", "busy"), Failure("unknown", "no reply")])
def test_a_retry_does_not_send_again_and_new_work_does(error):
    async def work(run, event: Tell) -> Ok:
        await tell(run, event)
        if run.attempt == 1:
            raise error
        return Ok()

    machine = peers(work, lambda idle, work: work.on(Failed).at_most(3).to(work, again=True))
    with started(machine, "a", "b") as agent:
        for _ in range(2):
            outcome = agent.send("a", Tell(to="b", numbers=[1, 1]))
        assert (outcome.log.count(EventSent), heard(agent.resume("b"))) == (4, [1] * 4)


def test_a_child_that_is_started_again_by_a_retry_does_not_send_again():
    tries = []

    async def work(run, event) -> Ok:
        await run.send(run.parent, Progress(done=1))
        tries.append(run.id)
        if len(tries) == 1:
            raise Failure("transient", "busy")
        return Ok()

    @state
    async def judge(run, joined: Joined) -> Ok:
        if not joined.ok:
            raise Failure("transient", "a part failed")
        return Ok()

    parts = Each("parts", single(work))
    rows = [parts.on(Joined).to(judge), parts.on(Progress).stay(), judge.on(Ok).to(done)]
    retry = recover(both := Group("both", parts, judge), retry=Retry(wait=0), escalate=done)
    with Agent(Machine("job", rows, retry, initial=both)) as agent:
        assert (heard(agent.run()), len(set(tries))) == ([1], 2)


def test_state_hooks_call_hooks_and_tools_send():
    async def report(run: Run, n: int) -> None:
        await run.send("b", Progress(done=n))

    @hook("wrap", "tool")
    async def before_a_call(call, proceed):
        await call.run.send("b", Progress(done=2))
        return await proceed()

    @state
    async def work(run, event) -> Ok:
        await run.call(report, 3)
        return Ok()

    end, store = Final("end"), MemoryStore()

    @work.on_enter
    async def entering(run, event):
        await report(run, 1)

    @end.on_enter
    async def ending(run, event):
        await report(run, 4)

    agent = Agent(Machine("m", work.on(Ok).to(end), initial=work), store=store, hooks=[before_a_call])
    with agent, started(peers(), "b", store=store) as other:
        assert agent.run().status == "done"
        assert heard(other.resume("b")) == [1, 2, 3, 4]


@pytest.mark.anyio
async def test_a_worker_does_not_spin_on_a_message_that_waits_out_a_long_backoff(monkeypatch):
    @state
    async def work(run, event) -> Ok:
        raise Failure("transient", "busy")

    store, loads = MemoryStore(), []
    rows = [work.on(Ok).to(done), recover(work, retry=Retry(wait=60), escalate=done)]
    async with (
        Agent(Machine("m", rows, initial=work), store=store) as other,
        Agent(peers(), store=store) as agent,
    ):
        with anyio.move_on_after(0.05):
            await other.arun(id="b")
        await agent.asend("a", Tell(to="b"), start=True)
        due = store.due
        monkeypatch.setattr(store, "due", lambda *arguments: loads.append(1) or due(*arguments))
        async with other.serving(grace=0):
            await anyio.sleep(0.1)
    assert (len(store.mail(run="b")), len(loads) < 5) == (3, True)


@pytest.mark.parametrize("how", ["a final state", "cancelling"])
def test_a_deferred_message_whose_receiver_ends_is_reported_once_at_both_ends(tmp_path, caplog, how):
    def show(id):
        return " ".join(stateward("show", id, "--store", store).out.split())

    store, keeper = tmp_path / "runs.db", asking(lambda ask: ask.defer(Progress))
    with started(keeper, "b", store=store) as other:
        with started(peers(), "a", store=store) as agent:
            agent.send("a", Tell(to="b", numbers=[1]))
        other.send("b", Progress(done=2))  # not a message
        assert "Progress to run b is deferred" in show("a")
        assert "Progress from run a is deferred" in show("b")
        other.cancel("b") if how == "cancelling" else other.send("b", Answer())
    with Agent(keeper, store=store) as other:
        with pytest.raises(EventRefused):
            other.send("b", Answer())
        assert untaken(other.resume("b")) == [("Progress", "a")]
    assert "a message from run 'a' was not taken" in caplog.text
    assert "Progress to run b was not taken: run 'b' deferred Progress" in show("a")
    assert "Progress from run a was not taken: run 'b' deferred Progress" in show("b")
    assert "is deferred" not in show("a") + show("b")
