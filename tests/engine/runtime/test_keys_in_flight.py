"""A key counts from the moment that its event is taken, although the store does not have it yet."""

import threading

import anyio
import pytest

from stateward.engine import Agent, MemoryStore, StatewardError
from tests.support.kit import Gate, Note, eventually, single


class SlowToWrite(MemoryStore):
    in_memory = nonblocking = False

    def __init__(self):
        super().__init__()
        self.may_write, self.lookups = threading.Event(), 0

    def commit(self, writes):
        assert self.may_write.wait(20)
        return super().commit(writes)

    def seen(self, run, key):
        found, self.lookups = super().seen(run, key), self.lookups + 1
        return found


@pytest.mark.anyio
async def test_an_event_whose_sender_was_told_to_send_it_again_is_taken_once():
    gate, store = Gate(), SlowToWrite()
    store.may_write.set()

    async def send_until_stopped():
        with pytest.raises(StatewardError, match="Send it again, with the same key"):
            await agent.asend("r", Note(), key="k", wait=False)

    async with Agent(single(gate.__call__, lambda work: work.on(Note).stay()), store=store) as agent:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: agent.arun(id="r"))
            await gate.entered.wait()
            store.may_write.clear()
            async with anyio.create_task_group() as first:
                first.start_soon(send_until_stopped)
                await eventually(lambda: agent._local.host_of("r").interpreter.run_state.log.count(Note))
                await agent._services.tasks.cancel_all()  # as leaving `serving` does
            group.start_soon(lambda: agent.asend("r", Note(), key="k", wait=False))
            await eventually(lambda: store.lookups == 2)
            store.may_write.set()
            await eventually(lambda: not agent._local.runners["r"].mailbox._lookups)
            gate.opened.set()
        assert agent.get("r").log.count(Note) == 1
