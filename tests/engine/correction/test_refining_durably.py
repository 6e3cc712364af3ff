"""Refined work survives crashes, snapshots and forks, and shows in `diff` and `show`."""

import contextlib
import dataclasses
import itertools

import pytest

from stateward.diagrams import diff
from stateward.engine import (
    Agent,
    Each,
    Event,
    Joined,
    Machine,
    MemoryStore,
    State,
    StoreError,
    recover,
    state,
)
from stateward.engine.core import snapshot
from stateward.engine.core.builtin import holds
from stateward.engine.correction import Verdict, judge
from stateward.engine.journal import transfer
from stateward.engine.testing import Scenario, ScriptedModel, evaluate, rehearse
from tests.engine.runtime.test_messages_durably import Dies
from tests.support.cli import stateward
from tests.support.drafts import Draft, Task, marks, refined, reviser, said, told, verdicts, writer
from tests.support.kit import Answer, Note, done, gave_up


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(("last", "result"), [("good", "good"), ("c 1", "b 2")])
def test_a_crash_at_any_write_uses_up_no_attempt_and_doubles_no_verdict(after, last, result):
    for at in itertools.count(1):
        model, store = reviser("a 1", "b 2", last), Dies(at, after)
        machine = refined(writer(model))
        agent = Agent(machine, store=store)
        with contextlib.suppress(StoreError):
            agent.run(Task(), id="r")
        agent.close(grace=0.2)
        if not store.restart():
            break
        with Agent(machine, store=store) as agent:
            outcome = agent.resume("r") if store.head("r") else agent.run(Task(), id="r")
            assert (outcome.event.text, outcome.degraded) == (result, last != "good")
            assert [verdict.attempt for verdict in verdicts(outcome)] == [1, 2, 3]
            assert [record.type for record in outcome.records].count("LLMResponseReceived") == 3
    assert at > 9


@pytest.mark.parametrize("last", ["good", "c 1"])
def test_a_fork_at_any_record_ends_the_same(last):
    checked = []

    def check(run, draft: Draft):
        checked.append(draft)
        return marks(run, draft)

    with Agent(refined(writer(reviser("a 1", "b 2", last)), check=check)) as agent:
        whole = agent.run(Task(), id="r")
        for at in range(1, len(whole.records)):
            agent.fork("r", at=at, new_id=f"f{at}")
            checked.clear()
            fork = agent.resume(f"f{at}")
            assert (fork.event, fork.degraded, verdicts(fork)) == (
                whole.event,
                whole.degraded,
                verdicts(whole),
            )
        assert checked == []  # the last fork began between the verdict and the move


def test_a_fork_can_give_other_feedback():
    model = ScriptedModel("a", "good", "good2")
    with Agent(refined(writer(model))) as agent:
        at = next(record.seq for record in agent.run(Task(), id="r").records if record.type == "Verdict")
        agent.fork("r", at=at, new_id="f", replace=Verdict(ok=False, feedback="other"))
        assert (agent.resume("f").state, said(model.requests[-1])[1:]) == (
            "done",
            [("assistant", "a"), told("other")],
        )


@pytest.mark.parametrize("options", [{}, {"forever": True, "keep": 1}])
def test_a_round_comes_back_from_a_snapshot(options, tmp_path, monkeypatch):
    model, ask, loaded, load = ScriptedModel("a 5", OSError(), "b 1", "c 1"), State("ask"), [], snapshot.load
    monkeypatch.setattr(snapshot, "interval", lambda *_: 1)
    monkeypatch.setattr(snapshot, "load", lambda *given: loaded.append(load(*given)) or loaded[-1])
    machine = refined(
        writer(model), lambda work, _: ask.on(Answer).to(work, again=True), escalate=ask, machine=options
    )
    with Agent(machine, store=tmp_path / "runs.db") as agent:
        assert agent.run(Task(), id="r").state == "ask"
    with Agent(machine, store=tmp_path / "runs.db") as agent:
        assert agent.send("r", Answer()).event.text == "a 5"
    assert loaded[0] is not None
    assert said(model.requests[2])[1:] == [("assistant", "a 5"), told("a is wrong")]


def test_a_run_carries_on_when_refine_is_added_or_taken_away(tmp_path):
    model, idle = ScriptedModel("x", "a", "good", "y"), State("idle")
    write, rows = writer(model), [idle.after(60).to(done)]
    rows.append(idle.on(Task).to(write))
    plain = Machine("drafting", write.on(Draft).to(idle), rows, initial=write)
    texts = []
    for machine in plain, refined(write, lambda *_: rows, passed=idle), plain:
        with Agent(machine, store=tmp_path / "runs.db") as agent:
            texts.append(agent.send("r", Task(), start=True).event.text)
    assert texts == ["x", "good", "y"]


@pytest.mark.slow
@pytest.mark.parametrize("in_children", [False, True])
def test_a_rehearsal_finds_no_fault(in_children):
    def numbered_in_order(outcome, deps):
        assert [v.attempt for v in verdicts(outcome)] == [1, 2, 3][: len(verdicts(outcome))]

    async def of_child(run, joined: Joined):
        return await marks(run, joined.result(0, Draft) or Draft(text="none"))

    write = writer(reviser("a", "b", "good"))
    each = Each(
        "parts", Machine("part", write.on(Draft).to(done), recover(write, escalate=gave_up), initial=write)
    )
    machine = (
        refined(each, check=of_child, escalate=gave_up) if in_children else refined(write, escalate=gave_up)
    )
    result = rehearse(Scenario(machine, Task(), invariants=[numbered_in_order]), combinations=0)
    assert result, result


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"attempts": 5}, "at most: 2 → 4"),
        ({"patience": 3}, "patience: 2 → 3"),
        ({"tell": False}, "tell: yes → no"),
        ({"check": judge("openai:one", "Be long.")}, "rubric"),
        ({"check": judge("openai:other", "Be brief.")}, "openai:other"),
        ({"check": judge("openai:one", "Be brief.", evidence=[Note])}, "evidence"),
        ({"check": marks}, "Judge → marks"),
    ],
)
def test_diff_shows_each_option(options, shown):
    def graph(**changed):
        return refined(writer(None), **{"check": judge("openai:one", "Be brief."), **changed}).to_graph()

    assert str(diff(graph(), graph())) == "no change"
    assert shown in str(diff(graph(), graph(**options)))


def test_a_run_that_only_its_check_marked_degraded_can_be_exported_and_imported():
    store, copy = MemoryStore(), MemoryStore()
    machine = refined(writer(ScriptedModel(default="a")), degraded=done)
    Agent(machine, store=store).run(Task(), id="r")
    transfer.load(copy, transfer.dump(store, [store.head("r")]), "it")
    outcome = Agent(machine, store=copy).get("r")
    assert (outcome.degraded, outcome.records[-1].detail["degraded"]) == (True, True)


def test_a_users_own_verdict_that_the_first_release_stored_is_still_theirs():
    class Own(Event, tag="Verdict"):
        ok: bool
        feedback: str = ""

    review = state(name="review")(lambda run, task: Own(ok=True))
    machine = Machine("m", review.on(Own).to(done), initial=review)
    stored = dataclasses.replace(Agent(machine).run(Task()).records[-1], detail={})
    assert machine._table.registry.event_of(stored) == Own(ok=True)
    assert not holds(stored, Verdict)


def test_show_says_what_each_verdict_was_and_what_came_of_it(tmp_path):
    with Agent(
        refined(writer(ScriptedModel("a\x1b[2J 0.5", "b", "c 0.25", "good"))), store=tmp_path / "runs.db"
    ) as agent:
        agent.run(Task(), id="r")
        agent.run(Task(), id="s")
    shown = "".join(stateward("show", id, "--store", tmp_path / "runs.db").out for id in "rs")
    lines = [line.partition("Verdict ")[2] for line in shown.splitlines() if "Verdict " in line]
    assert [line.partition(":")[0] for line in lines] == [
        "attempt 1 did not pass, score 0.5",
        "attempt 2 did not pass",
        "attempt 3 did not pass, score 0.25",
        "attempt 1 passed",
    ]
    assert "write did not pass in 3 attempts (no attempts left). The best was attempt 1." in shown
    assert ("b is wrong" in lines[1], "\x1b" in shown) == (True, False)


def test_stored_runs_evaluate_as_unchanged_until_the_feedback_changes():
    def machine(feedback):
        def check(run, joined: Joined):
            return Verdict(ok=joined.result(0, Draft).text == "good", feedback=feedback)

        write = writer(reviser("a", "good"))
        return refined(Each("parts", Machine("part", write.on(Draft).to(done), initial=write)), check=check)

    assert Agent(machine("no"), store=(store := MemoryStore())).run(Task()).state == "done"
    assert [len(evaluate(machine(text), store).passed) for text in ("no", "other")] == [1, 0]
