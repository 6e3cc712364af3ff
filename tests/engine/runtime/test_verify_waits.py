"""`verify` never looks while a thread is still at the work that it asks about."""

import threading

import anyio
import pytest

from stateward.engine import Agent, Failed, Machine, NotDone, Retry, State, recover, state, tool
from stateward.engine.journal import calls
from stateward.engine.runtime.activity import thread_marks
from tests.support.kit import Answer, Ok, done, eventually, gave_up


class Bank:
    """A charge lands only once it is let through, which happens when `verify` has been made to wait."""

    def __init__(self, monkeypatch, lets_through=True):
        self.begun, self.charges, self.through = 0, 0, threading.Event()

        async def read(store, work, real=calls.read):
            at_work = await real(store, work)
            if at_work and lets_through:
                self.through.set()
            return at_work

        monkeypatch.setattr(thread_marks, "calls", type("calls", (), {"read": read}))

    def charge(self) -> None:
        self.begun += 1
        self.through.wait(20)
        self.charges += 1

    async def verify(self, run, failure):
        return Ok() if self.charges else None


def payment(bank, activity, **options):
    pay, person = state(name="pay", **options)(activity), State("person")
    rows = recover(pay, retry=Retry(wait=0), verify=bank.verify, escalate=person)
    return Machine("payment", pay.on(Ok).to(done), rows, person.on(Answer).to(done), initial=pay)


def by_a_tool(bank, **options):
    charge = tool(bank.charge, **options)

    async def pay(run, event):
        await run.call(charge)
        return Ok()

    return pay


def by_itself(bank):
    return lambda run, event: bank.charge() or Ok()


@pytest.mark.anyio
async def test_a_tool_that_timed_out_is_waited_for(location, monkeypatch):
    bank = Bank(monkeypatch)
    outcome = await Agent(payment(bank, by_a_tool(bank, timeout=0.3)), store=location).arun()
    assert (outcome.path[:2], outcome.status, bank.begun) == (["pay", "pay.verify"], "done", 1)


@pytest.mark.anyio
@pytest.mark.parametrize(("work", "repeatable"), [(by_a_tool, True), (by_a_tool, False), (by_itself, False)])
async def test_another_agent_waits_for_the_thread_of_a_cancelled_caller(
    location, monkeypatch, work, repeatable
):
    bank = Bank(monkeypatch)
    machine = payment(bank, work(bank), repeatable=repeatable)
    async with Agent(machine, store=location) as first, anyio.create_task_group() as group:
        group.start_soon(lambda: first.arun(id="r"))
        await eventually(lambda: bank.begun)
        group.cancel_scope.cancel()
    outcome = await Agent(machine, store=location).aresume("r")
    assert (outcome.path, bank.begun, bank.charges) == (["pay", "pay.verify", "done"], 1, 1)


def test_a_thread_that_does_not_end_is_escalated(monkeypatch):
    bank = Bank(monkeypatch, lets_through=False)
    monkeypatch.setattr(thread_marks, "LONGEST_WAIT", 0)
    outcome = Agent(payment(bank, by_a_tool(bank, timeout=0.3))).run()
    bank.through.set()
    assert (outcome.state, outcome.event.kind, outcome.event.code) == ("person", "unknown", "still_running")
    assert bank.begun == 1


def test_a_verifying_state_of_ones_own_waits_too(monkeypatch):
    bank = Bank(monkeypatch)
    pay = state(name="pay")(by_a_tool(bank, timeout=0.3))

    @state(repeatable=True)
    async def look(run, failure: Failed) -> Ok | NotDone:
        return Ok() if bank.charges else NotDone(kind="transient")

    rows = [pay.on(Ok).to(done), pay.on(Failed).to(look), look.on(Ok).to(done), look.on(Failed).to(gave_up)]
    assert Agent(Machine("payment", rows, initial=pay)).run().status == "done"


def test_work_that_ends_leaves_no_mark_and_no_lease(tmp_path, monkeypatch):
    bank = Bank(monkeypatch)
    bank.through.set()
    with Agent(payment(bank, by_itself(bank)), store=tmp_path / "runs.db") as agent:
        assert agent.run(id="r").status == "done"
        assert agent._store.entries("threads:r") == {}
    assert list(tmp_path.glob("*owner*")) == []
