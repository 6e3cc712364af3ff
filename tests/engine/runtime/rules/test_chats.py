"""Rules across a whole chat: its children, its forks, its snapshots, and other processes."""

import json

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    MemoryStore,
    SQLiteStore,
    ToolCallSucceeded,
    at_most_once,
    only_after,
    only_if,
)
from stateward.engine.runtime.activity.rules.lock import SPACE
from tests.support.bank import Bank, Do, Spread, customers, one_customer, said
from tests.support.kit import Answer, Note, Ok

shapes = pytest.mark.parametrize(
    ("depth", "shares", "inner_shares"),
    [
        (1, False, False),
        (1, True, True),
        (3, False, False),
        (3, True, True),
        (2, True, False),
        (2, False, True),
    ],
)


async def signed_in(run):
    return customers(run.log)


def all_three(bank):
    return (
        only_after(bank.refund, bank.sign_in),
        only_if(bank.sign_in, one_customer),
        at_most_once(bank.refund, per="order"),
    )


@shapes
def test_a_parent_and_its_descendants_are_one_chat(teller, start, tmp_path, depth, shares, inner_shares):
    bank = Bank(pause=0.002)
    child = teller.child(depth, share_log=inner_shares)
    machine = teller.machine(*all_three(bank), child=child, share_log=shares)

    def agent():
        return start(machine, store=tmp_path / "runs.db")

    def refund(order):
        return lambda run: run.call(bank.refund, order)

    assert teller.spread(agent(), refund(1)) == ["denied"]
    names = teller.spread(agent(), *(lambda run, n=n: run.call(bank.sign_in, n) for n in "ab"))
    assert sorted(names)[1:] == ["denied"]
    assert teller.do(agent(), refund(1)) == "paid"
    assert sorted(teller.spread(agent(), *map(refund, (1, 2, 2)))) == ["denied", "denied", "paid"]
    assert said(teller.do(agent(), refund(2))) == said(
        teller.do(agent(), lambda r: r.call(bank.sign_in, "c"))
    )
    assert (len(bank.done), len(teller.do(agent(), signed_in))) == (3, 1)
    assert SQLiteStore(tmp_path / "runs.db").entries(SPACE) == {}


@pytest.mark.anyio
@pytest.mark.parametrize("depth", [1, 2], ids=["siblings", "cousins"])
async def test_of_children_in_different_agents_one_makes_the_call(teller, location, depth):
    bank = Bank(pause=0.01)
    rules = only_if(bank.sign_in, one_customer), at_most_once(bank.refund)
    machine = teller.machine(*rules, child=teller.child(depth, waits_for=Answer))
    agents = [Agent(machine, store=location) for _ in range(3)]
    await agents[0].arun(id="chat")
    for call in (lambda run: run.call(bank.refund), lambda run: run.call(bank.sign_in, run.id)):
        outcome = await agents[0].asend("chat", Spread(steps=(teller.step(call),) * 3))
        async with anyio.create_task_group() as group:
            for agent, child in zip(agents, (await outcome.aload()).pending, strict=True):
                group.start_soon(agent.asend, child.id, Answer())
    assert ([name for name, _ in bank.done], list(map(said, teller.results)).count("denied")) == (
        ["refund", "sign_in"],
        4,
    )
    for agent in agents:
        await agent.aclose()


def test_a_child_that_is_cancelled_in_the_middle_of_a_call_has_made_it(teller, start):
    bank = Bank(pause=60)
    agent = start(teller.machine(at_most_once(bank.refund), child=teller.child(2)))

    async def leave(run):
        await anyio.sleep(0.02)
        await agent.asend("chat", Ok())

    teller.spread(agent, lambda run: run.call(bank.refund), leave)
    agent.resume("chat")
    assert said(teller.do(agent, lambda run: run.call(bank.refund))) == "denied"


def test_a_childs_events_count_and_reach_the_guards(bank, teller, start):
    async def emit(run):
        run.emit(Note(text="checked"))

    rules = (
        only_after(bank.refund, Answer),
        only_if(bank.refund, lambda log, a: log.last(Note).text == "checked"),
    )
    agent = start(teller.machine(*rules, child=teller.child(2, waits_for=Answer)))
    teller.spread(agent, emit)
    agent.send("chat", Answer())
    assert teller.do(agent, lambda run: run.call(bank.refund)) == "paid"


def test_one_childs_approval_is_not_anothers(bank, teller, start):
    async def idle(run): ...

    child = teller.child(waits_for=Approve)
    machine = teller.machine(only_after(bank.refund, Approve, each=True), child=child)
    agent = start(machine)

    async def twice(run):
        await run.call(bank.refund, 1)
        await run.call(bank.refund, 2)

    teller.spread(agent, idle, twice)
    for waiting in agent.get("chat").pending:
        agent.send(waiting.id, Approve())
    assert (list(map(said, teller.results)), bank.done) == ([None, "denied"], [("refund", 1)])
    assert said(teller.do(agent, lambda run: run.call(bank.refund))) == "denied"


def test_a_parents_approval_serves_one_of_its_children(bank, teller, start):
    rule = only_after(bank.refund, Approve, each=True)
    agent = start(teller.machine(rule, child=teller.child(2), takes=[Approve]))
    agent.send("chat", Approve())
    assert sorted(teller.spread(agent, *[lambda run: run.call(bank.refund)] * 2)) == ["denied", "paid"]
    assert teller.spread(agent, lambda run: run.call(bank.refund)) == ["denied"]


@pytest.mark.parametrize(("shares", "made"), [(False, 2), (True, 1)])
def test_a_childs_own_rules_are_judged_on_its_parents_chat_only_if_it_shares_the_log(
    bank, teller, start, shares, made
):
    agent = start(teller.machine(child=teller.child(require=at_most_once(bank.refund)), share_log=shares))

    async def twice(run):
        await run.call(bank.refund)
        await run.call(bank.refund)

    assert (teller.spread(agent, twice, twice), len(bank.done)) == (["denied", "denied"], made)
    assert teller.do(agent, lambda run: run.call(bank.refund)) == "paid"


@pytest.mark.parametrize("shares", [False, True])
def test_a_fork_at_any_record_has_made_the_calls_before_it_and_no_others(bank, teller, start, shares):
    agent = start(
        teller.machine(at_most_once(bank.refund, per="order"), child=teller.child(2), share_log=shares)
    )
    teller.do(agent, lambda run: run.call(bank.refund, 1))
    teller.spread(agent, lambda run: run.call(bank.refund, 2))
    records = agent.get("chat").records
    for record in records:
        bank.done.clear()
        fork = agent.resume(agent.fork("chat", at=record.seq).id).id
        for order in (1, 2):
            teller.do(agent, lambda run, order=order: run.call(bank.refund, order), id=fork)
        before = [each.type for each in records[: record.seq]]
        due = [1] * ("ToolCallRequested" not in before) + [2] * ("ChildEnded" not in before)
        assert sorted(order for _, order in bank.done) == due, record


def test_a_fork_whose_original_is_gone_refuses_unless_it_has_its_childrens_calls(bank, teller, start):
    store = MemoryStore()
    old = start(teller.machine(child=teller.child()), store=store)
    teller.spread(old, lambda run: run.call(bank.refund))
    old.fork("chat", new_id="before")
    agent = start(teller.machine(at_most_once(bank.refund), child=teller.child()), store=store)
    teller.do(agent, lambda run: run.call(bank.refund))
    agent.fork("chat", new_id="after")
    agent.cancel("chat")
    agent.delete("chat")
    assert "called already" in teller.do(agent, lambda run: run.call(bank.refund), id="after").message
    assert "has been deleted" in teller.do(agent, lambda run: run.call(bank.refund), id="before").message


@pytest.mark.parametrize("forever", [False, True])
def test_a_snapshot_holds_all_that_the_rules_need(bank, teller, start, tmp_path, forever, monkeypatch):
    async def chatter(run):
        for order in range(100, 110):
            await run.call(bank.cancel, str(order))
        for _ in range(1_000):
            run.emit(Note())

    rules = *all_three(bank)[::2], only_after(bank.refund, Answer, each=True)
    machine = teller.machine(*rules, child=teller.child(), takes=[Answer], forever=forever, keep=2)
    agent = start(machine, store=tmp_path / "runs.db")
    teller.spread(agent, lambda run: run.call(bank.sign_in, "ann"))
    bank.errors.append(Failure("unknown", "no reply"))
    for order in (1, 2):
        agent.send("chat", Answer())
        teller.spread(agent, lambda run, order=order: run.call(bank.refund, order))
    teller.do(agent, chatter)

    store, read = SQLiteStore(tmp_path / "runs.db"), []
    assert json.loads(store.snapshot("chat"))["seq"] > 1_000
    records = store.records
    monkeypatch.setattr(
        store, "records", lambda run, after, upto: read.append(upto - after) or records(run, after, upto)
    )
    agent = Agent(machine, store=store)
    assert "Answer must happen again" in teller.do(agent, lambda run: run.call(bank.refund, 3)).message
    agent.send("chat", Answer())
    results = [said(teller.do(agent, lambda run, n=n: run.call(bank.refund, n))) for n in (1, 2, 3)]
    assert (results, sum(read) < 20) == (["denied", "denied", "paid"], True)

    stricter = teller.machine(
        at_most_once(bank.cancel, per="order"), child=teller.child(), takes=[Answer], forever=forever, keep=2
    )
    assert said(teller.do(start(stricter, store=store), lambda run: run.call(bank.cancel, "100"))) == "denied"
    agent.close()


@shapes
def test_a_rule_that_is_added_later_counts_the_calls_from_before_it(
    bank, teller, start, depth, shares, inner_shares
):
    def machine(*rules):
        return teller.machine(*rules, child=teller.child(depth, share_log=inner_shares), share_log=shares)

    store = MemoryStore()
    old = start(machine(), store=store)
    teller.spread(old, lambda run: run.call(bank.sign_in, "ann"), lambda run: run.call(bank.refund, 1))
    old.fork("chat", new_id="fork")
    new = start(machine(*all_three(bank)), store=store)
    for id in ("chat", "fork"):
        assert sorted(
            teller.spread(new, *(lambda r, n=n: r.call(bank.refund, n) for n in (1, 2)), id=id)
        ) == [
            "denied",
            "paid",
        ]
        assert said(teller.do(new, lambda run: run.call(bank.sign_in, "bob"), id=id)) == "denied"
        assert teller.do(new, signed_in, id=id) == ["ann"]


def test_a_machine_with_no_rules_keeps_its_childrens_calls_out_of_its_journal(bank, teller, start):
    agent = start(teller.machine(child=teller.child()))
    teller.spread(agent, lambda run: run.call(bank.refund))
    outcome = agent.get("chat")
    assert outcome.log.count(ToolCallSucceeded) == 0
    assert [r.type for r in outcome.records if r.kind == "note"] == ["ChildrenStarted", "ChildEnded"]


def test_a_holder_that_has_lost_the_lock_does_not_make_its_call(bank, teller, start):
    store = MemoryStore()

    def steal(log, arguments):
        store.update(SPACE, "chat", lambda claim: claim and json.dumps(["a lapsed lease", "chat", ""]))
        return True

    agent = start(
        teller.machine(only_if(bank.refund, steal), at_most_once(bank.refund), child=teller.child()),
        store=store,
    )
    assert (teller.spread(agent, lambda run: run.call(bank.refund)), bank.done) == (["transient"], [])
    agent.send("chat", Do(step=0))
    assert bank.done == [("refund", 7)]
