"""`diff --store` on a call that waits while its tool's `approval=` changes."""

from pathlib import Path

import pytest

from tests.support.cli import stateward

DESK = """
from stateward.engine import Approver, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

customer, supervisor = Approver(name="customer"), Approver(name="supervisor")

def desk(limit):
    @tool(approval=lambda args: [customer, supervisor] if args.amount > limit else customer)
    def refund(amount: int) -> str:
        return "paid"

    return assistant(ScriptedModel(tool_call(refund, amount=400)), tools=[refund])

old, new = desk(500), desk(100)
"""


@pytest.mark.usefixtures("shop")
def test_a_waiting_call_that_would_need_another_approver_is_reported():
    Path("desk.py").write_text(DESK)
    stateward("run", "desk:old", '{"content": "Refund"}', "--id", "chat")
    said = stateward("diff", "desk:old", "desk:new", "--store", "stateward.db")
    assert said.code == 0 and "1 would need more approvers" in said.out
    assert "would also need the approval of supervisor" in said.out
    assert "approvers" not in stateward("diff", "desk:old", "desk:old", "--store", "stateward.db").out
