"""No script of calls, with any answers and a crash at any record, breaks a rule or puts a forbidden call to a person.

STATEWARD_SCRIPTS=2000 makes a long run of it.
"""

import contextlib
import os
import random

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    EventRefused,
    Failure,
    MemoryStore,
    Reject,
    RunNotFound,
    StoreError,
    UserQueryReceived,
)
from stateward.engine.core.rules.ledger import Ledger
from stateward.engine.runtime.activity.rules.gate import Gate
from stateward.engine.runtime.activity.rules.judging import Judgement
from stateward.engine.runtime.activity.rules.lock import FamilyLock
from stateward.engine.testing import VirtualClock
from stateward.machines.assistants import calling
from tests.support import ruled_chat

EVERY_RECORD = 13
"""The seed of a short story with a sign-in, an approved call and a refusal, which crashes at each record in turn."""


class Crashing(MemoryStore):
    """Takes no write from the one that holds record number `at`, as if the process had died, until it is mended."""

    def __init__(self, at):
        super().__init__()
        self.at, self.written, self.is_down, self.order = at, 0, False, []

    def commit(self, writes):
        count = sum(len(write.records) for write in writes)
        self.is_down |= self.at is not None and self.written + count >= self.at
        if self.is_down:
            raise StoreError("the process has died.")
        made = super().commit(writes)
        self.written += count
        self.order += [
            r for write, is_made in zip(writes, made, strict=True) if is_made for r in write.records
        ]
        return made


async def play(seed, crash_at, turns):
    """What the oracle has against one story, how many records it wrote, and what it did."""
    chance, store, effects = random.Random(seed), Crashing(crash_at), []

    async def act(run, name, arguments):
        await anyio.sleep(chance.random())
        if store.is_down:
            raise Failure("unknown", "the process has died.")
        if (draw := chance.random()) < 0.1:
            raise Failure("transient", "refused")
        effects.append((run.root, name, arguments, run.key))
        if draw > 0.9:
            raise Failure("unknown", "no reply")

    machine = ruled_chat.machine(act)
    agent = Agent(machine, store=store)

    async def send(event):
        with contextlib.suppress(StoreError, EventRefused):
            await agent.asend("chat", event, start=isinstance(event, UserQueryReceived))

    for _ in range(turns):
        events = [UserQueryReceived(content=ruled_chat.script(chance))]
        while events:
            async with anyio.create_task_group() as group:
                for event in events:
                    group.start_soon(send, event)
            if store.is_down:
                await agent.aclose(grace=0)
                store.at, store.is_down, agent = None, False, Agent(machine, store=store)
            waiting = []
            with contextlib.suppress(RunNotFound):
                outcome = await agent.aresume("chat")
                while store.head("chat").state == "approvals" and not (waiting := outcome.pending):
                    for child in outcome.children:  # it was answered, and then crashed
                        outcome = await agent.aresume(child.id) and await agent.aresume("chat")
            events = [answer(chance, call) for call in waiting[: chance.choice((1, 9))]]
    await agent.aclose()
    return list(ruled_chat.breaches(store.order, effects)), store.written, effects


def answer(chance, call):
    if (draw := chance.random()) < 0.15:
        return Reject(call=call.id)
    edited = {"order": chance.choice(ruled_chat.ORDERS)} if draw > 0.8 else None
    return Approve(call=call.id, arguments=edited)


def on_virtual_time(*story):
    with VirtualClock() as clock:
        return clock.run(play, *story)


def stories(seeds, crashes, turns=3):
    """Each seed with no crash, and then with one at that many of its records."""
    for seed in seeds:
        found, records, effects = on_virtual_time(seed, None, turns)
        yield (seed, None), found, effects
        for at in random.Random(seed).sample(range(1, records + 1), min(crashes, records)):
            found, _, effects = on_virtual_time(seed, at, turns)
            yield (seed, at), found, effects


@pytest.mark.slow
def test_no_script_breaks_a_rule():
    made = set()
    every_record = stories([EVERY_RECORD], 1_000, turns=1)
    for story, found, effects in (
        *stories(range(int(os.environ.get("STATEWARD_SCRIPTS", 12))), 1),
        *every_record,
    ):
        assert found == [], story
        made |= {name for _, name, _, _ in effects}
    assert made == {"sign_in", "look", "exchange", "note"}


async def nothing(*_):
    return False


async def unscreened(run, toolbox, waiting):
    return waiting, []


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (Judgement, "_ask_guard", lambda *_: None, "of another customer"),
        (Judgement, "_has_come", lambda *_: True, "before a sign-in"),
        (Judgement, "lacks_approval", lambda *_: False, None),
        (Ledger, "is_used", lambda *_: False, "a second time"),
        (Gate, "requested", lambda gate: gate.lock.release(), "two customers"),
        (FamilyLock, "acquire", nothing, "two customers"),
        (calling, "screened", unscreened, "put before a person"),
    ],
)
@pytest.mark.slow
def test_the_oracle_notices_when_enforcement_is_broken(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    if complaint is None:  # calls that nobody is asked about are refused, so it must be broken twice
        has_come, complaint = Judgement._has_come, "with no approval"
        monkeypatch.setattr(
            Judgement, "_has_come", lambda *given: bool(given[2].approvals) or has_come(*given)
        )
    turns = 1 if complaint == "two customers" else 3
    assert any(complaint in str(found) for _, found, _ in stories(range(100), 0, turns))
