"""A None from `verify` speaks only for the key that it was asked about."""

import anyio
import pytest

from stateward.engine import Agent, Group, Machine, MemoryStore, NotDone, Retry, Run, State, recover, state
from stateward.engine.testing import VirtualClock
from tests.support.kit import Go, Ok, done


class Bank:
    """Its first charge never answers, whether or not it took effect."""

    def __init__(self, lands):
        self.lands, self.tried, self.charged, self.asked = lands, [], [], []

    def machine(self, grouped, timeout=None, **options):
        async def charge(run: Run) -> None:
            self.tried.append(run.key)
            if self.lands or len(self.tried) > 1:
                self.charged.append(run.key)
            if len(self.tried) == 1:
                await anyio.sleep_forever()

        @state
        async def pay(run, event) -> Ok:
            self.activity_key = run.key
            with anyio.fail_after(timeout):
                await run.call(charge)
            return Ok()

        work, person = Group("group", pay) if grouped else pay, State("person")
        terms = {"retry": Retry(), "verify": self.look, "escalate": person} | options
        rows = [work.on(Ok).to(done), recover(work, **terms), person.on(Go).to(work, again=True)]
        return Machine("m", rows, initial=work)

    async def look(self, run, failure) -> Ok | None:
        self.asked.append(failure.key)
        return Ok() if failure.key in self.charged else None


@pytest.mark.parametrize("cut_by", ["cancelled caller", "timeout"])
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("lands", [True, False])
def test_a_call_that_was_cut_short_with_its_activity_is_verified_by_its_own_key(lands, grouped, cut_by):
    bank, store = Bank(lands), MemoryStore()
    machine = bank.machine(grouped, timeout=5 if cut_by == "timeout" else None)

    async def main():
        async with Agent(machine, store=store) as agent:
            if cut_by == "cancelled caller":
                with anyio.move_on_after(1):
                    await agent.arun(id="r")
            return await agent.arun(id="r")

    with VirtualClock() as clock:
        assert clock.run(main).status == "done"
    assert bank.charged == bank.tried[:1]
    assert bank.asked == [bank.activity_key, bank.tried[0]]


@pytest.mark.parametrize("grouped", [False, True])
def test_a_person_who_retries_after_that_none_does_not_repeat_the_call(grouped):
    bank = Bank(lands=True)
    with VirtualClock():
        agent = Agent(bank.machine(grouped, timeout=5, retry=None))
        assert agent.run(id="r").state == "person"
        agent.send("r", Go())
    assert len(bank.charged) == 1


def test_a_not_done_with_no_key_speaks_for_the_failure_that_was_verified():
    async def look(run, failure) -> Ok | NotDone:
        return await bank.look(run, failure) or NotDone(kind="transient")

    for lands in (True, False):
        bank = Bank(lands)
        with VirtualClock():
            assert Agent(bank.machine(False, timeout=5, verify=look)).run().status == "done"
        assert len(bank.charged) == 1
