"""Whose a run is, what waits for a person, and what has gone wrong."""

import contextlib
import dataclasses
import gzip
import json
import shutil
import sqlite3
from pathlib import Path

import pandas
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Archive,
    Failure,
    Machine,
    MemoryStore,
    Retry,
    State,
    UserQueryReceived,
    anywhere,
    records_frame,
    recover,
    runs_frame,
    tool,
)
from stateward.engine.journal.causes import causes
from stateward.engine.journal.store import Query
from stateward.engine.journal.tallies import Tallies
from stateward.engine.testing import ScriptedModel, VirtualClock, tool_call
from stateward.machines import assistant
from tests.support.desk import desk
from tests.support.kit import Answer, Go, Note, asking, done, gave_up, single
from tests.support.shop_chats import Shop, ask

FIXTURES = Path(__file__).parents[2] / "fixtures"


def say(agent, id, text, **sender):
    return agent.send(id, UserQueryReceived(content=text), start=True, **sender)


def ids(runs):
    return [run.id for run in runs]


@pytest.fixture
def agent(tmp_path, location):
    with desk(tmp_path, store=location) as agent:
        yield agent


def test_a_run_and_its_children_belong_to_whoever_started_it(agent):
    say(agent, "a", "hello", actor="ann", metadata={"customer": 17, "tags": ["x"]})
    (child,) = say(agent, "a", "refund 200", actor="bob", metadata={"customer": 18}).pending
    say(agent, "b", "hello")
    for run in (agent.get("a"), child):
        assert (run.actor, run.metadata) == ("ann", {"customer": 17, "tags": ["x"]})
    assert (agent.get("b").actor, agent.get("b").metadata) == (None, {})
    assert ids(agent.runs(actor="ann", children=True)) == [child.id, "a"]
    assert ids(agent.runs(metadata={"customer": 17, "tags": ("x",)})) == ["a"]
    assert ids(agent.inbox(metadata={"customer": 17})) == [child.id]
    assert agent.runs(actor="bob", children=True) == agent.runs(metadata={"customer": "17"}) == []


def test_a_fork_belongs_to_whoever_forked_it_or_else_to_the_owner_of_the_original(agent):
    say(agent, "a", "refund 200", actor="ann", metadata={"customer": 17})
    agent.fork("a", new_id="unnamed")
    trial = agent.fork("a", new_id="trial", actor="olga")
    agent.fork("trial", new_id="again")
    assert ids(agent.runs(actor="ann")) == ["unnamed", "a"]
    assert ids(agent.runs(actor="olga")) == ["again", "trial"]
    assert [(run.actor, run.metadata) for run in (trial, *trial.children)] == [("olga", {"customer": 17})] * 2


def test_pages_neither_skip_nor_repeat_while_runs_come_and_go(location):
    with Agent(asking(), store=location) as agent:
        for n in range(5):
            agent.run(id=str(n))
        first = agent.runs(limit=2)
        agent.delete(first[-1].id)
        agent.run(id="newer")
        assert ids(first + agent.runs(after=first[-1].cursor)) == list("43210")
        assert ids(agent.inbox(after=agent.inbox(limit=2)[-1].cursor)) == list("210")


@pytest.mark.parametrize(
    ("filters", "advice"),
    [
        ({"after": "a"}, "not a cursor"),
        ({"metadata": "a"}, "must be a dict"),
        ({"metadata": {"a": {1}}}, "plain JSON"),
    ],
)
def test_a_bad_filter_is_refused_with_the_fix(filters, advice):
    with pytest.raises(ValueError, match=advice):
        Agent(asking()).runs(**filters)


def test_the_inbox_has_all_that_waits_for_a_person_and_nothing_else(agent):
    for text in ("hello", "crash", "refund 200", "ask", "refuse"):
        say(agent, text.split()[0], text, actor="ann")
    say(agent, "refund", "No, wait")
    agent.fork("ask", new_id="fork", hold=True)
    held, handed_over, question, approval = items = agent.inbox()
    assert [(item.chat, item.kind, item.asked) for item in items] == [
        ("fork", "held", "resume"),
        ("refuse", "handed_over", "RetryTurn or UserQueryReceived"),
        ("ask", "question", "Which order?"),
        ("refund", "approval", 'refund({"amount": 200})'),
    ]
    assert held.why == "it is a fork of ask"
    assert handed_over.why == "the provider says swordfish"
    assert handed_over.tried == ["think failed: permanent: the provider says swordfish"]
    assert question.event["data"]["answer_schema"]["enum"] == [7, 9]
    assert (approval.newer_queries, approval.actor) == (["No, wait"], "ann")
    assert approval.deadline == pytest.approx(approval.updated + 7 * 86_400, abs=5)
    json.dumps([dataclasses.asdict(item) for item in items])
    assert pandas.DataFrame(items)["kind"].to_list() == ["held", "handed_over", "question", "approval"]
    agent.send(approval.id, Approve())
    assert approval.id not in ids(agent.inbox())


def test_a_sleeper_and_a_monitor_are_not_in_the_inbox():
    nap, watch = State("nap"), State("watch")
    sleeper = Machine("sleeper", nap.after(60).to(done), anywhere.on(Note).to(done), initial=nap)
    monitor = Machine(
        "monitor", watch.on(Note).stay(), watch.on(Answer).to(done), initial=watch, forever=True
    )
    store = MemoryStore()
    assert {Agent(machine, store=store).run().status for machine in (sleeper, monitor, asking())} == {
        "waiting"
    }
    assert [(item.machine, item.kind, item.asked) for item in Archive(store).inbox()] == [
        ("asking", "event", "Answer")
    ]


def outage():
    async def work(run, go):
        raise Failure("permanent" if go.n else "transient", "it is down", code="503")

    ask = State("ask", role="escalate")
    return single(
        work,
        lambda work: recover(work, retry=Retry(attempts=2, wait=1), escalate=ask),
        lambda _: ask.on(Answer).to(done),
        lambda _: ask.after(3_600).to(gave_up),
        dependency="cloud",
    )


def test_an_escalation_says_why_and_what_was_tried():
    with VirtualClock(), Agent(outage()) as agent:
        agent.run(Go(n=0))
        (item,) = agent.inbox()
    assert (item.kind, item.asked, item.why) == ("escalation", "Answer", "transient: it is down")
    assert item.tried == ["work failed: transient: it is down"] * 2


def test_failures_are_grouped_by_cause_within_a_window():
    with VirtualClock() as clock, Agent(outage()) as agent:
        agent.run(Go(n=1), id="old")
        clock.advance(4_000)
        start = agent.resume("old").updated - 1_000
        for id, n in [("a", 0), ("b", 0), ("c", 1)]:
            agent.run(Go(n=n), id=id)
        agent.send("a", Answer())
        found = causes(agent._store, None, start)
    assert [(c.what, c.kind, c.code, c.name, c.state, c.runs) for c in found] == [
        ("escalated", "transient", "503", "cloud", "work", ["b", "a"]),
        ("escalated", "permanent", "503", "cloud", "work", ["c"]),
        ("failed", "permanent", "503", "cloud", "work", ["old"]),
    ]


def test_a_hand_over_is_one_cause_and_is_deleted_with_its_run(agent):
    for id, text in [("a", "refuse"), ("b", "refuse"), ("c", "crash")]:
        say(agent, id, text, actor="ann")
    assert [(c.what, c.kind, c.name, c.state, c.runs) for c in causes(agent._store, None, None)] == [
        ("handed_over", "permanent", "fake:obedient", "think", ["b", "a"]),
        ("failed", "bug", "fake:obedient", "think", ["c"]),
    ]
    for id in "abc":
        agent.delete(id)
    say(agent, "a", "hello")
    assert causes(agent._store, None, None) == agent.runs(actor="ann") == agent.inbox() == []
    if not agent._store.in_memory:
        assert agent._store._all("SELECT 1 FROM labels UNION ALL SELECT 1 FROM incidents") == []


def test_a_failed_call_counts_even_in_an_approved_child(location):
    @tool(approval=True)
    def refund() -> str:
        """Pay back."""
        raise Failure("permanent", "the card is closed")

    model = ScriptedModel(tool_call(refund), "Sorry.")
    with Agent(assistant(model, tools=[refund]), store=location) as agent:
        (child,) = say(agent, "a", "Refund me").pending
        tallies = Tallies(agent._store)
        assert [(t.usage.calls, t.failures) for t in tallies.of([agent.get("a")._head])] == [(1, 0)]
        agent.send("a", Approve(call=child.id))
        chat = agent.get("a")
        assert tallies.of([chat._head]) == [(chat.usage, 1)]
        assert [(c.what, c.name, c.runs) for c in causes(agent._store, None, None)] == [
            ("tool", "refund", [child.id])
        ]
        assert runs_frame(agent, library="polars")["failures"].to_list() == [1]
        for runs in (agent, agent.runs(children=True)):
            failed = records_frame(runs, library="polars").filter(type="ToolCallFailed")
            assert failed.select("run", "name", "message").rows() == [
                (child.id, "refund", "the card is closed")
            ]


def test_a_call_that_fails_its_activity_counts_once():
    def charge() -> str:
        raise Failure("permanent", "no")

    async def work(run, go):
        await run.call(charge)

    with Agent(single(work)) as agent:
        agent.run(Go())
        assert runs_frame(agent, library="polars")["failures"].to_list() == [1]


def test_a_tally_reads_only_the_records_that_are_new(tmp_path, monkeypatch):
    with desk(tmp_path, store=None) as agent:
        store, tallies, spans = agent._store, Tallies(agent._store), []
        before = say(agent, "a", "hello")._head
        tallies.of([before])
        after, read = say(agent, "a", "again")._head, store.records
        monkeypatch.setattr(store, "records", lambda *span: spans.append(span) or read(*span))
        assert [tallies.of([after])[0].usage.calls for _ in range(2)] == [2, 2]
        assert spans == [("a", before.seq, after.seq)]


def overview(archive):
    store = archive._store
    return {
        "starters": {run.id: (run.actor, run.metadata) for run in archive.runs(children=True)},
        "of a": sorted(ids(archive.runs(actor="a", metadata={"n": 1}, children=True))),
        "inbox": [dataclasses.replace(item, cursor=None) for item in archive.inbox()],
        "states": store.counts(Query(since=0)),
        "causes": causes(store, None, None),
        "tallies": Tallies(store).of(store.heads(Query())),
    }


@pytest.mark.parametrize("name", ["format-1.db", "handed-over-1.db.gz", "in-flight-1/sqlite.db.gz"])
def test_an_old_store_gives_the_same_answers_before_and_after_it_is_migrated_or_exported(name, tmp_path):
    path = tmp_path / "runs.db"
    with (gzip.open if name.endswith("gz") else open)(FIXTURES / name, "rb") as file:
        path.write_bytes(file.read())
    with Archive(path) as archive, Archive(MemoryStore()) as copy:
        before = overview(archive)
        archive.export(tmp_path / "runs.jsonl")
        assert not archive._store._is_current()
        archive._store.upgrade()
        copy.import_(tmp_path / "runs.jsonl")
        assert overview(archive) == before == overview(copy)
    assert before["inbox"]
    if name == "format-1.db":
        assert {id.partition("/")[0] for id in before["of a"]} == {"waiting", "fork"} < set(before["of a"])
    if name == "handed-over-1.db.gz":
        assert {item.kind for item in before["inbox"]} == {"handed_over", "approval"}
        assert "handed_over" in [cause.what for cause in before["causes"]]


def test_an_old_export_is_indexed_as_it_is_imported(store):
    (archive := Archive(store)).import_(FIXTURES / "format-1.jsonl")
    assert ids(archive.runs(actor="a")) == ["fork", "waiting"]
    assert [(item.chat, item.metadata) for item in archive.inbox(actor="a")] == [("waiting", {"n": 1})]


def test_a_damaged_run_does_not_stop_a_migration(tmp_path):
    shutil.copyfile(FIXTURES / "format-1.db", path := tmp_path / "runs.db")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE records SET detail = '{' WHERE run = 'crashed'")
    with Archive(path) as archive:
        archive._store.upgrade()
        assert ids(archive.runs(actor="a")) == ["fork", "waiting"]


def test_what_was_tried_names_each_calls_arguments(tmp_path):
    with desk(tmp_path, store=None) as agent:
        agent.run(UserQueryReceived(content="refund 200 300"))
        agent.apply(agent.inbox()[:1], Approve())
        (item,) = agent.inbox()
        assert (item.asked, item.tried) == ('refund({"amount": 200})', ['refund({"amount": 300}) succeeded'])


def test_a_call_that_needed_no_approval_has_its_arguments_in_brief():
    with Shop().agent() as agent:
        ask(agent, "a", f"Order A-{'1' * 200} is cracked, so 300 back")
        (item,) = agent.inbox()
        assert item.tried == ['find_order({"order": "A-' + "1" * 84 + "...) succeeded"]
