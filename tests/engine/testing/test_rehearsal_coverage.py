"""Which rows a rehearsal says that it never took."""

import pytest

from stateward.engine import Approve, Each, Failed, Joined, Machine, UserQueryReceived, only_after, tool
from stateward.engine.testing import Scenario, ScriptedModel, rehearse
from stateward.engine.testing.rehearsal.coverage import Coverage
from stateward.machines import assistant
from tests.support.kit import done, gave_up


def look() -> str:
    """Look."""
    return "seen"


reads = tool(look, repeatable=True)


def answering(tools, require=()):
    return assistant(ScriptedModel(default="Hello."), tools=tools, require=require, chat=False)


def of_approvals(machine):
    return [row for row, _ in Coverage(machine).rows() if "approval" in row or "collect" in row]


def test_approvals_that_no_tool_can_need_are_not_listed_or_counted():
    found = rehearse(Scenario(answering([reads]), UserQueryReceived(content="Hi")), combinations=0)
    assert [row for row in found.untaken if "approval" in row or "collect" in row] == []
    assert "think --ToolsRequested [is_stuck]--> hand_over" in found.untaken
    assert f"{len(found.untaken)} of " in repr(found.picture())


def test_nor_are_those_of_a_child_machine():
    each = Each("each", answering([reads]))
    assert (
        of_approvals(Machine("m", each.on(Joined).to(done), each.on(Failed).to(gave_up), initial=each)) == []
    )


@pytest.mark.parametrize(
    ("tools", "require"),
    [
        ([tool(look, repeatable=True, approval=True)], ()),
        ([tool(look)], ()),  # a person is asked before a call whose outcome is unknown is made again
        (lambda run: [reads], ()),
        ([reads], [only_after(reads, Approve)]),
    ],
)
def test_approvals_that_a_call_may_need_are_listed(tools, require):
    assert "use_tools --ApprovalsNeeded--> approvals" in of_approvals(answering(tools, require))
