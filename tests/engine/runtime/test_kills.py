import os

import pytest

from stateward.engine import Agent, Approve, MemoryStore, UserQueryReceived
from tests.support.kill_audit import audit, stuck
from tests.support.kill_workload import chats, log, orders
from tests.support.kills import survive
from tests.support.kit import Go


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks its workers")
@pytest.mark.slow
def test_kill_9_at_random_moments_loses_no_event_and_repeats_no_effect(tmp_path):
    found = survive(tmp_path, 15, 1)
    assert found["done"] > 0
    assert found["interruptions"] > 0


def test_the_audit_finds_what_is_lost_repeated_or_out_of_order(tmp_path):
    (tmp_path / "bank").mkdir()
    store = MemoryStore()
    with Agent(orders, store=store, deps=tmp_path) as agent:
        assert agent.send("order-1", Approve(), key="approve", start=Go()).status == "done"
        agent.run(Go(), id="order-2")
    assert {kind: cases for kind, cases in audit(tmp_path, store)["faults"].items() if cases} == {
        "neither ended nor escalated": ["order-2"]
    }

    log(tmp_path, "acknowledged", "order-1 note")
    log(tmp_path, "refused", "order-1 approve")
    log(tmp_path, "cancels", "order-2 waiting")
    log(tmp_path, "effects", "order-1 label another-key")
    log(tmp_path, "bank/voided", "void 1 order-2\ncharge 1 order-2")
    log(tmp_path, "bank/again", "charge 2 order-1")
    store.records("order-2", 1, 2)[0].source = "charge"
    assert {kind: cases for kind, cases in audit(tmp_path, store)["faults"].items() if cases} == {
        "lost events": ["order-1 note"],
        "lost cancels": ["order-2 was reported waiting, and is waiting"],
        "refused events that were taken": ["order-1 approve"],
        "records that do not follow": ["order-2: record 2 comes from charge, when the run was in reserve"],
        "effects done twice": [("order-1", "charge")],
        "repeats under a new key": ["order-1"],
        "neither ended nor escalated": ["order-2"],
    }


def test_the_audit_finds_a_parent_or_a_child_that_waits_for_nothing(tmp_path):
    with Agent(chats, deps=tmp_path) as agent:
        chat = agent.run(UserQueryReceived(content="Refund me."), id="chat")
        child = chat.pending[0]
        assert stuck([chat, child]) == []
        assert stuck([chat]) == ["chat waits, and all its children have ended"]
        assert stuck([child]) == [f"{child.id} waits, and its parent has ended"]
