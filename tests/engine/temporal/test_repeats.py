"""No effect is done twice on Temporal either: a group's retry, and a hook that reads the chat."""

import pytest

from stateward.engine import Approve
from tests.support.kit import Go
from tests.support.repeats import Outside, one_refund_a_chat, query, refunds, releasing

pytestmark = pytest.mark.temporal


def test_a_retry_of_a_group_makes_its_finished_call_once(both):
    def scene(make):
        make(releasing, deps=(outside := Outside(failures=1))).run(Go(), id="r")
        return [what for _, what, _ in outside.effects], len({key for *_, key in outside.effects})

    assert both(scene) == (["commit", "committed", "check", "committed", "check"], 3)


def test_a_hook_sees_the_approved_calls_of_a_chat(both):
    def scene(make):
        agent = make(refunds(), deps=(outside := Outside()), hooks=[one_refund_a_chat])
        for numbers in ([500, 600], [20]):
            for call in agent.send("chat", query(*numbers), start=True).pending:
                agent.send("chat", Approve(call=call.id))
        return [what for _, what, _ in outside.effects]

    assert both(scene) == ["refund 500"]
