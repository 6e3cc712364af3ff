"""No effect is done twice on Temporal either: a group's retry, and a hook that reads the chat."""

from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from stateward.engine import Approve, Each, Failure, Group, Joined, Machine, Retry, recover, state
from stateward.machines.assistants import Interrupt, transcript
from tests.support.kit import Go, Ok, done
from tests.support.repeats import Outside, check, commit, one_refund_a_chat, query, refunds, releasing

pytestmark = pytest.mark.temporal


def test_a_retry_of_a_group_makes_its_finished_call_once(both):
    def scene(make):
        make(releasing, deps=(outside := Outside(failures=1))).run(Go(), id="r")
        return [what for _, what, _ in outside.effects], len({key for *_, key in outside.effects})

    assert both(scene) == (["commit", "committed", "check", "committed", "check"], 3)


def test_a_retry_of_an_each_runs_only_the_child_that_failed_and_repeats_none_of_its_calls(both):
    @state
    async def gather(run, joined: Joined) -> Ok:
        if not joined.ok:
            raise Failure("transient", "a child failed")
        return Ok()

    child = Machine("child", commit.on(Ok).to(check), check.on(Ok).to(done), initial=commit)
    fan = Each("fan", child, over=lambda log, event: [Go(n=1), Go(n=2)], limit=1)
    group = Group("group", fan, gather)
    rows = [fan.on(Joined).to(gather), gather.on(Ok).to(done), recover(group, retry=Retry(wait=0))]

    def scene(make):
        outcome = make(Machine("m", rows, initial=group), deps=(outside := Outside(failures=1))).run(id="r")
        return outcome.status, len(outside.keys("commit")), len(outside.keys("check"))

    assert both(scene) == ("done", 2, 3)


def test_calls_approved_at_the_same_moment_take_turns(cluster):
    class Slow(Outside):
        async def do(self, run, what):
            await anyio.sleep(0.3)
            await super().do(run, what)

    agent = cluster(refunds(), deps=(outside := Slow()), hooks=[one_refund_a_chat])
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda call: agent.send(call.id, Approve()), agent.run(query(500, 600), id="chat").pending
            )
        )
    assert (agent.resume("chat").state, len(outside.effects)) == ("answered", 1)


def test_a_hook_sees_the_approved_calls_of_a_chat(both):
    def scene(make):
        agent = make(refunds(), deps=(outside := Outside()), hooks=[one_refund_a_chat])
        for numbers in ([500, 600], [20]):
            for call in agent.send("chat", query(*numbers), start=True).pending:
                agent.send("chat", Approve(call=call.id))
        return [what for _, what, _ in outside.effects]

    assert both(scene) == ["refund 500"]


def test_an_interrupted_chat_knows_that_a_call_was_never_approved(both):
    def scene(make):
        agent = make(refunds(), deps=Outside())
        agent.send("chat", query(500), start=True)
        told = transcript(agent.send("chat", Interrupt()))[-1].content
        return "not made" in told, agent.send("chat", query(500)).pending[0].event.reason

    assert both(scene) == (True, "")
