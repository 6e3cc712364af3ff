"""Which of a reply's calls become child runs, and with what first event."""

import json
from typing import Any

from stateward.engine import Run, Tool, ToolCall
from stateward.machines.assistants.approvers import approvers_for, with_steps
from stateward.machines.assistants.doubts_elsewhere import forget_subagents_without_doubts
from stateward.machines.assistants.duplicates import doubt_about_call
from stateward.machines.assistants.events import ApprovalRequested, CallRequested
from stateward.machines.assistants.subagents import doubt_about


async def first_event_of_child(
    run: Run[Any], index: int, calls: int, call: ToolCall, tool: Tool[..., Any], arguments: dict[str, Any]
) -> ApprovalRequested | CallRequested | None:
    """For one of a reply's `calls`. None if the turn can make it at once."""
    reason, steps = await _doubt(run, index, call, tool), approvers_for(run, tool, arguments, index, calls)
    if steps is None and not reason and not await run.needs_approval(tool):
        return CallRequested(index=index, call=call) if tool._may_pause else None
    data = json.loads(call.arguments.strip() or "{}")
    asked = ApprovalRequested(index=index, name=call.name, arguments=data, reason=reason)
    return with_steps(asked, steps or (), run.actor)


async def _doubt(run: Run[Any], index: int, call: ToolCall, tool: Tool[..., Any]) -> str:
    """Why the call might repeat an effect, or ""."""
    if tool._machine is not None:
        await forget_subagents_without_doubts(run)
    if tool.repeatable:
        return ""
    if tool._machine is not None:
        return await doubt_about(run, tool)
    return await doubt_about_call(run, index, call, tool)
