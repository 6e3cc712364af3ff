import shutil

import anyio
import pytest

from stateward.engine import Agent, Failed, Machine, State, state
from tests.support.families import items, joining, mixed, nested
from tests.support.kit import Answer, Gate, Go, Ok, done, interrupt, single
from tests.support.processes import ForkedProgram

BRANCHES = """
import sys
from stateward.engine import Agent, Joined
from tests.support.families import joining
from tests.support.kit import Answer, Go, Ok, asking, single

def a(run, go):
    print("A ran")
    return Ok(n=1)

agent = Agent(joining([single(a), asking()]), store="runs.db")
"""


@pytest.mark.slow
def test_a_join_neither_forgets_nor_doubles_a_branch(tmp_path, monkeypatch, pytestconfig):
    """Field case: A finishes while B waits for a person. Restart and answer B, and again from a copy."""
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.mkdir()
    assert ForkedProgram(original, BRANCHES)("print(agent.run(Go(), id='r').status)") == "A ran\nwaiting"
    shutil.copytree(original, copy)
    answer = """
        outcome = agent.send("r", Answer(text="b"))
        joins = [record for record in outcome.records if record.type == "Joined"]
        print(outcome.status, len(joins), outcome.event.results(Ok), outcome.event.results(Answer))
    """
    for folder in (original, copy):
        assert ForkedProgram(folder, BRANCHES)(answer) == "done 1 [Ok(n=1)] [Answer(text='b')]"


def test_each_answer_may_come_through_another_agent(location):
    worked = []
    machine = joining(joining(mixed(worked), over=items(0, 1, 0), name="middle"))
    with Agent(machine, store=location) as first:
        for child in first.run(id="r").pending:
            assert first.get("r").status == "waiting"
            with Agent(machine, store=location) as other:
                other.send(child.id, Answer())
        assert (first.get("r").status, sorted(worked)) == ("done", [0, 0, 1])


def test_a_fork_of_a_waiting_parent_has_children_of_its_own(location):
    worked = []
    with Agent(joining(mixed(worked), over=items(1, 0)), store=location) as agent:
        agent.run(id="r")
        agent.fork("r", new_id="copy")
        answers = [agent.send(run, Answer(text=run)).event.results(Answer) for run in ("copy", "r")]
    assert (answers, sorted(worked)) == ([[Answer(text="copy")], [Answer(text="r")]], [0, 1])


def test_a_quorum_counts_answers_from_before_a_restart(location):
    machine = joining(mixed([]), over=items(0, 0, 0), join=2)
    with Agent(machine, store=location) as agent:
        children = agent.run(id="r").pending
    for child in (children[2], children[0]):
        with Agent(machine, store=location) as agent:
            agent.send(child.id, Answer())
            outcome = agent.get("r")
            seen = [run.status for run in outcome.children]
    assert (outcome.status, seen) == ("done", ["done", "cancelled", "done"])


@pytest.mark.anyio
@pytest.mark.parametrize("repeatable", [True, False])
async def test_after_a_crash_only_unfinished_children_go_on_and_items_are_not_asked_for_again(
    location, repeatable
):
    begun, asked, halfway = [], [], anyio.Event()

    async def work(run, go: Go) -> Ok:
        begun.append(go.n)
        if begun == [1, 2]:
            halfway.set()
            await anyio.sleep_forever()
        return Ok(n=go.n)

    def over(log, event):
        asked.append(event)
        return [Go(n=n) for n in (1, 2, 3)]

    machine = joining(single(work, repeatable=repeatable), over=over, limit=1)
    async with Agent(machine, store=location) as agent:
        await interrupt(lambda: agent.arun(id="r"), halfway)
    async with Agent(machine, store=location) as agent:
        joined = (await agent.arun(id="r")).event
    assert (begun, len(asked)) == ([1, 2, 2, 3] if repeatable else [1, 2, 3], 1)
    assert [failure.kind for failure in joined.results(Failed)] == ([] if repeatable else ["unknown"])


@pytest.mark.anyio
@pytest.mark.parametrize("depth", [1, 2])
async def test_a_send_to_a_parent_resumes_a_descendant_that_was_cut_short(location, depth):
    gate, ask = Gate(), State("ask")
    work = state(name="work", repeatable=True)(gate)
    machine = nested(Machine("leaf", ask.on(Answer).to(work), work.on(Ok).to(done), initial=ask), depth)
    agent = Agent(machine, store=location)
    await agent.arun(Go(), id="r")
    await interrupt(lambda: agent.asend("r", Answer(), key="k"), gate.entered)
    gate.opened.set()
    again = await Agent(machine, store=location).asend("r", Answer(), key="k")
    assert (again.status, gate.count) == ("done", 2)
