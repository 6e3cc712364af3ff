"""Events whose tags do not settle their classes, on Temporal's wire."""

from typing import Generic, TypeVar

import pytest
from pydantic import create_model

from stateward.engine import Cancelled, Event, Machine, State, state
from tests.support.kit import Go, Note, done

pytestmark = pytest.mark.temporal

T = TypeVar("T")


class Found(Event, Generic[T]):
    item: T


def test_a_generic_result_a_new_subclass_and_a_users_cancelled_keep_their_classes(cluster):
    mine = create_model("Cancelled", __base__=Event, reason=(str, ""))
    times = []

    @state
    async def find(run, event):
        return Found[Note](item=Note(text="here"))

    def an_hour(log, event):
        times.append(log.now)
        return 3_600

    ask = State("ask")
    rows = [find.on(Found).to(ask), ask.on(Go).stay(), ask.on(mine).stay(), ask.after(an_hour).to(done)]
    with cluster.serving(Machine("m", rows, initial=find)) as agent:
        agent.run(id="r")
        agent.send("r", create_model("Far", __base__=Go, miles=(int, 0))(miles=9))
        assert agent.send("r", mine(reason="mine")).status == "waiting"
        outcome = agent.cancel("r", reason="the engine's")
    log = outcome.log
    assert (log.last(Found).item, log.last(Go).miles) == (Note(text="here"), 9)
    assert (log.all(mine), log.all(Cancelled)) == ([mine(reason="mine")], [Cancelled(reason="the engine's")])
    assert set(times) == {outcome.records[1].time}
