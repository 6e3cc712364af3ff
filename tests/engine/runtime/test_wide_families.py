"""A parent with many waiting children: an answer costs the same, and is routed and reported as with a few."""

import pytest

from stateward.engine import (
    Agent,
    Approve,
    EventRefused,
    Machine,
    Run,
    State,
    ToolCallSucceeded,
    UserQueryReceived,
    state,
    tool,
)
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.families import addressed, chat_with_approvals, items, joining
from tests.support.kit import Answer, Go, Note, Ok, asking, done

WIDE = 30
QUERY = UserQueryReceived(content="Refund them.")


class CountingStore(MemoryStore):
    """Counts the heads and records that are read from it."""

    rows = 0

    def _counted(self, rows):
        self.rows += 1 + len(rows)
        return rows

    def head(self, run):
        self.rows += 1
        return super().head(run)

    def heads(self, query):
        return self._counted(super().heads(query))

    def waiting_children(self, parents):
        return self._counted(super().waiting_children(parents))

    def records(self, run, after, upto):
        return self._counted(super().records(run, after, upto))


def below_a_parent(width):
    return joining(addressed(width), name="top")


@pytest.mark.parametrize(
    ("machine", "send"),
    [
        (chat_with_approvals, lambda id: ("r", Approve(call=id))),
        (chat_with_approvals, lambda id: (id, Approve())),
        (addressed, lambda id: ("r", Answer(text=id))),
        (addressed, lambda id: (id, Answer(text=id))),
        (below_a_parent, lambda id: ("r", Answer(text=id))),
    ],
)
def test_an_answer_reads_no_more_when_ten_times_as_many_wait(machine, send):
    def rows_read(width):
        with Agent(machine(width), store=(store := CountingStore())) as agent:
            child, store.rows = agent.run(QUERY, id="r").pending[7].id, 0
            agent.send(*send(child))
            rows = store.rows
            assert agent.get(child).status == "done" and len(agent.get("r").pending) == width - 1
            return rows

    assert 0 < rows_read(WIDE) == rows_read(10 * WIDE)


def test_an_id_that_names_no_waiting_child_of_this_run_is_refused(location):
    with Agent(addressed(WIDE), store=location) as agent:
        agent.run(id="r"), agent.run(id="other"), agent.run(id="r/1.99")
        agent.send("r", Answer(text="r/1.3"))
        for text in ("r/1.3", "other/1.0", "r/1.99/1.0", "r/1.4x", "r/1.30", "r", "", "r/1.4\0"):
            with pytest.raises(EventRefused, match=r"takes this Answer\. It may have been answered"):
                agent.send("r", Answer(text=text))
        assert [len(agent.get(id).pending) for id in ("r", "other", "r/1.99")] == [WIDE - 1, WIDE, WIDE]


def test_naming_a_call_does_not_choose_between_children_whose_rows_ignore_the_name():
    ask = State("ask")
    child = Machine("child", ask.on(Approve).to(done), initial=ask)
    with Agent(joining(child, over=items(*range(WIDE)))) as agent:
        agent.run(id="r")
        with pytest.raises(EventRefused, match=f"{WIDE} children of run 'r' could take this Approve"):
            agent.send("r", Approve(call="r/1.3"))


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("width", [3, WIDE])
def test_pending_is_as_it_was_when_the_call_returned(location, width, depth):
    ask, again = State("ask"), State("again")
    child = Machine("child", ask.on(Note).to(again), again.on(Answer).to(done), initial=ask)
    machine = joining(child, over=items(*range(width)))
    ids = [f"r{'/1.0' * depth}/1.{n}" for n in range(width)]
    with Agent(joining(machine, name="top") if depth else machine, store=location) as agent:
        first = agent.run(id="r")
        agent.send(ids[0], Note()), agent.send("r", Answer()), agent.send(ids[1], Note())
        second = agent.resume("r")
        agent.send(ids[1], Answer())
        assert agent.cancel("r").pending == []
        assert [(run.id, run.status, run.path, run.takes) for run in first.pending] == [
            (id, "waiting", ["ask"], ("Note",)) for id in ids
        ]
        assert [run.id for run in second.pending] == ids[1:]
        assert [run.event for run in second.pending[:2]] == [Note(), Go(n=2)]


def test_an_approved_call_sees_the_calls_that_were_approved_before_it(location):
    seen = []

    @tool(approval=True)
    async def refund(run: Run[None], order: int) -> int:
        seen.append([call.result for call in run.log.all(ToolCallSucceeded)])
        return order

    model = ScriptedModel([tool_call(refund, order=n) for n in range(WIDE)])
    with Agent(assistant(model, tools=[refund]), store=location) as agent:
        calls = agent.run(QUERY, id="r").pending
        for n in (12, 2, 20):
            agent.send("r", Approve(call=calls[n].id))
    assert seen == [[], [12], [12, 2]]


def test_a_child_sees_what_a_sibling_did_before_it_went_back_to_waiting():
    seen = []

    @state
    async def work(run, event) -> Ok:
        seen.append(run.log.count(Note))
        run.emit(Note())
        return Ok()

    child = asking(lambda ask: [ask.on(Go).to(work), work.on(Ok).to(ask)])
    with Agent(joining(child, over=items(*range(WIDE)), share_log=True)) as agent:
        for run in agent.run(id="r").pending[:3]:
            agent.send(run.id, Go())
    assert seen == [0, 1, 2]
