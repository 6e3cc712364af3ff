"""A message arrives once, through crashes, kills, exports and forks, and can be found from both ends."""

import contextlib
import itertools
import signal
from pathlib import Path

import pytest

from stateward.engine import Agent, Archive, EventSent, MemoryStore, StoreError
from stateward.engine.journal import open_store, transfer
from stateward.engine.testing import Scenario, rehearse
from stateward.engine.views.compatibility import review
from tests.support.cli import stateward
from tests.support.kit import Answer, Note, Ok, asking, single, until
from tests.support.processes import Program
from tests.support.talk import Ping, Progress, Tell, heard, job, peers, untaken

ROOT = str(Path(__file__).parents[3])


class Dies(MemoryStore):
    """Fails every commit from the one with this number on. With `after`, that one is made first."""

    def __init__(self, at, after):
        super().__init__()
        self.left, self.after = at, after

    def commit(self, writes):
        self.left -= 1
        if self.left > 0 or (self.left == 0 and self.after):
            made = super().commit(writes)
        if self.left <= 0:
            raise StoreError("the process has died.")
        return made

    def restart(self):
        has_died, self.left = self.left <= 0, 1_000_000
        self._owners.clear()
        return has_died


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("repeatable", [False, True])
def test_a_crash_at_any_write_loses_and_doubles_nothing(after, repeatable):
    machine, counts = peers(repeatable=repeatable), set()
    for at in itertools.count(3):
        store = Dies(at, after)
        agent = Agent(machine, store=store)
        for id in "ab":
            agent.run(id=id)
        with contextlib.suppress(StoreError):
            agent.send("a", Tell(to="b"))
        agent.close(grace=0.2)
        if not store.restart():
            break
        with Agent(machine, store=store) as agent:
            # The receiver has all that is on record before anyone resumes the sender.
            assert heard(agent.resume("b")) == [
                sent.data["done"] for sent in agent.get("a").log.all(EventSent)
            ]
            sender = agent.resume("a")
            sent = [sent.data["done"] for sent in sender.log.all(EventSent)]
            assert heard(agent.resume("b")) == sent == [1, 2, 3][: len(sent)]
            counts.add(len(sent))
    assert counts - {0} == ({3} if repeatable else {1, 2, 3})


@pytest.mark.slow
def test_a_rehearsal_crashes_a_family_at_every_record():
    def each_once_and_in_order(outcome, deps):
        for child in outcome.children:
            sent = [sent.data["done"] for sent in child.log.all(EventSent)]
            assert sent == sorted(set(sent)) == [number for number in heard(outcome) if number in sent]

    result = rehearse(
        Scenario(job(asks=True), answers=[Answer()] * 2, invariants=[each_once_and_in_order]), combinations=0
    )
    assert result, result
    assert result.trials > 50


KILLED = """
    import sys, anyio
    sys.path.insert(0, {root!r})
    from stateward.engine import Agent, Limits
    from stateward.engine.journal import open_store
    from tests.support.talk import Tell, peers

    def agent_of(name):
        store = open_store({store!r})
        return Agent(peers(name=name), store=store, limits=Limits(resumes=100))

    async def serve(name):
        async with agent_of(name) as agent, agent.serving():
            await anyio.sleep_forever()
"""


@pytest.mark.slow
def test_both_ends_are_killed_again_and_again(location, tmp_path):
    if isinstance(location, MemoryStore):
        pytest.skip("processes cannot share it")
    count, where = 260, str(location)
    program = Program(tmp_path, KILLED.format(root=ROOT, store=where))
    with Agent(peers(name="receiver"), store=where) as agent:
        agent.run(id="b")
    store = open_store(where)
    first = f"agent_of('sender').send('a', Tell(to='b', numbers=range({count})), start=True)"
    processes = {"a": program.start(first), "b": program.start("anyio.run(serve, 'receiver')")}
    try:
        for seq, id in zip((30, 60, 150, 200), "abab", strict=True):
            until(lambda id=id, seq=seq: (head := store.head(id)) and head.seq > seq)
            with processes[id] as process:
                process.kill()
            assert process.returncode == -signal.SIGKILL
            processes[id] = program.start(f"anyio.run(serve, {'sender' if id == 'a' else 'receiver'!r})")
        until(lambda: store.head("a").state == "idle" and not store.mail(run="b"))
    finally:
        for process in processes.values():
            with process:
                process.kill()
        store.close()
    with Archive(where) as archive:
        sender, receiver = archive.get("a").records, archive.get("b").records
    assert [record.data["done"] for record in receiver[1:]] == list(range(count))
    assert [record.data["call"] for record in sender if record.type == "EventSent"] == [
        r.key for r in receiver[1:]
    ]
    assert "Resumed" in [record.type for record in sender]


def listener():
    return asking(lambda ask: ask.on(Progress).stay())


def with_three_waiting(store):
    with Agent(listener(), store=store) as other, Agent(peers(), store=store) as agent:
        other.run(id="b")
        agent.send("a", Tell(to="b"), start=True)


def test_an_export_keeps_the_messages_that_wait(location, tmp_path):
    with_three_waiting(store := MemoryStore())
    Archive(store).export(tmp_path / "all.jsonl")
    with Agent(listener(), store=location) as agent:
        for _ in range(2):
            agent.import_(tmp_path / "all.jsonl")
        assert len(agent._store.mail(run="b")) == 3
        assert heard(agent.resume("b")) == [1, 2, 3]


def test_an_export_keeps_a_message_that_is_taken_while_it_is_written():
    with_three_waiting(store := MemoryStore())
    lines = transfer.dump(store, [store.head("b")])
    with Agent(listener(), store=store) as agent:
        agent.resume("b")
    transfer.load(copy := MemoryStore(), lines, "it")
    with Agent(listener(), store=copy) as agent:
        assert heard(agent.resume("b")) == [1, 2, 3]


def test_the_receiver_ignores_a_message_that_it_had_however_long_ago(location):
    with_three_waiting(location)
    with Agent(listener(), store=location) as agent:
        bodies = [mail.body for mail in agent._store.mail(run="b")]
        agent.resume("b")
    with Agent(listener(), store=location) as agent:
        for body in bodies:
            agent._store.post("b", body)
        assert (heard(agent.resume("b")), agent._store.mail(run="b")) == ([1, 2, 3], [])


def test_a_fork_that_would_message_an_outsider_again_is_held_and_then_repeats_nothing(location):
    with Agent(peers(), store=location) as agent:
        agent.run(id="b")
        agent.send("a", Tell(to="b"), start=True)
        fork = agent.fork("a", at=3, new_id="f")
        assert list(fork.repeats) == ["the message Progress to run 'b'"] * 2
        assert fork.state == "work"
        assert agent.resume("f").state == "idle"
        assert heard(agent.resume("b")) == [1, 2, 3]
        agent.send("f", Tell(to="b", numbers=[4]))
        assert [r.detail["sent_by"] for r in agent.resume("b").records[1:]] == ["a", "a", "a", "f"]


@pytest.mark.parametrize("hold", [False, True])
def test_a_fork_at_any_record_gets_its_own_messages_once_and_the_original_none(location, hold):
    with Agent(peers(), store=location) as agent:
        original = agent.send("a", Tell(to="a"), start=True)
        for at in range(2, len(original.records) + 1):
            agent.fork("a", at=at, new_id=f"f{at}", hold=hold)
            if hold:
                assert (
                    agent._store.due("peer", 1e12, 10)[0] == [] == list(agent._store.newest_messages("peer"))
                )
            assert heard(agent.resume(f"f{at}")) == [1, 2, 3]
        assert len(agent.resume("a").records) == len(original.records)


def test_a_forked_child_reports_to_the_forked_parent(location):
    with Agent(job(asks=True), store=location) as agent:
        agent.run(id="j")
        for child in ("j/1.0", "j/1.1"):
            agent.send(child, Answer())
        fork = agent.fork("j/1.1", at=2, replace=Answer(text="other"), new_id="f")
        assert (fork.status, heard(fork)) == ("done", [0, 1, 2, 10, 11, 12])
        assert (heard(agent.resume("j")), untaken(agent.get("j"))) == ([0, 1, 2, 10, 11, 12], [])


def test_a_fork_that_replaces_a_message_does_not_get_it_as_well():
    with Agent(peers()) as agent:
        at = next(r.seq for r in agent.send("a", Tell(to="a"), start=True).records if r.type == "Progress")
        assert heard(agent.fork("a", at=at, replace=Progress(done=9), new_id="f")) == [9, 2, 3]
        assert heard(agent.fork("f")) == [9, 2, 3]


def test_a_fork_of_a_fork_keeps_the_keys_of_the_run_that_began_the_work():
    with Agent(peers()) as agent:
        agent.run(id="b")
        agent.send("a", Tell(to="b"), start=True)
        for original, new in ("af", "fg", "gh"):
            agent.fork(original, at=3, new_id=new)
            assert agent.resume(new).log.count(EventSent) == 3
        assert heard(agent.resume("b")) == [1, 2, 3]


def test_a_message_does_not_wake_a_held_fork():
    with Agent(peers()) as agent:
        agent.run(id="b")
        agent.fork("b", new_id="f", hold=True)
        agent.send("a", Tell(to="f"), start=True)
    with agent:
        assert (heard(agent.get("f")), heard(agent.resume("f"))) == ([], [1, 2, 3])


def test_diff_replays_a_conversation_and_sends_nothing():
    with Agent(peers(), store=(store := MemoryStore())) as agent:
        agent.run(id="b")
        agent.send("a", Ping(to="b", left=4), start=True)
    assert [finding.parting for finding in review(agent._services, "peer", 0)] == [None, None]
    assert not store._mail


def test_a_wait_for_a_message_is_no_dead_end_and_the_advice_names_both_timers():
    report = listener().check()
    assert "dead end" not in str(report)
    assert ".after(...).to(...), or .at(...)" in " ".join(str(report).split())


def test_show_has_both_ends_and_says_what_waits_and_what_was_not_taken(tmp_path):
    async def work(run, event) -> Ok:
        await run.send("b", Note(text="hello"))
        await run.send("b", Progress(done=1))
        return Ok()

    def show(id):
        return " ".join(stateward("show", id, "--store", store).out.split())

    store = tmp_path / "runs.db"
    with Agent(listener(), store=store) as other, Agent(single(work), store=store) as agent:
        other.run(id="b")
        agent.run(id="a")
        assert 'EventSent to run b: Note(text="hello")' in show("a")
        assert "Progress to run b waits to be taken" in show("a")
        assert "Progress from run a waits to be taken" in show("b")
        other.resume("b")
    assert "Note to run b was not taken: run 'b' is in 'ask', which does not take Note" in show("a")
    assert "Note from run a was not taken: run 'b' is in 'ask'" in show("b")
    assert "Progress from run a done=1" in show("b")
    assert "waits to be taken" not in show("a") + show("b")
