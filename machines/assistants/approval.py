"""The child run of one call that needs a person's approval."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from stateward.engine import (
    Approve,
    EventRefused,
    Failed,
    Final,
    Hook,
    Log,
    Machine,
    Reject,
    Run,
    State,
    Timeout,
    ToolCall,
    at_most_once,
    only_after,
    state,
)
from stateward.machines.assistants.events import ApprovalRequested, ApprovalsNeeded, ToolAnswered, answered
from stateward.machines.assistants.results import fitted
from stateward.machines.assistants.toolbox import Toolbox, perform_approved


def for_this_call(log: Log, answer: Approve | Reject) -> bool:
    return answer.call in (None, log.run)


def approval(name: str, toolbox: Toolbox, timeout: float | timedelta, hooks: Sequence[Hook]) -> Machine:
    def fits_this_call(log: Log, approved: Approve) -> bool:
        if not for_this_call(log, approved):
            return False
        if problem := toolbox.problem_with(_call(log, approved)):
            raise EventRefused(f"call {log.run!r} still waits: {problem}")
        return True

    awaiting: State[ApprovalRequested] = State("awaiting_approval")
    awaiting._approves_one_call = True
    finished, failed = Final("finished"), Final("failed", status="failed")

    @state(repeatable=True, hooks=hooks, tools=[each for each in toolbox.tools if each.approval])
    async def call_tool(run: Run[Any], approved: Approve) -> ToolAnswered | Failed:
        """Runs the call with exactly the arguments that were approved."""
        asked, call = run.log.last(ApprovalRequested), _call(run.log, approved)
        result = await perform_approved(run, toolbox, asked.index, call)
        if isinstance(result, Failed):
            return result
        if approved.arguments not in (None, asked.arguments):
            made = "tried" if result.ending == "error" else "made"
            told = (
                f"A person changed the arguments to {call.arguments} and approved that. The call was {made} with "
                f"those in place of yours, which are not wanted. Its result: {result.content}"
            )
            result = result.model_copy(update={"content": told})
        needed = run.log.last(ApprovalsNeeded, None)
        return fitted(run, result, among=len(needed.calls) if needed else 1)

    @state(repeatable=True)
    async def decline(run: Run[Any], cause: Reject | Timeout) -> ToolAnswered:
        """Tells the model that the call was not made."""
        told = "Nobody approved this call in time, so it was not made."
        if isinstance(cause, Reject):
            told = "A person rejected this call, so it was not made."
            told += f" Their reason: {cause.reason}" if cause.reason else ""
        return answered(run.log.last(ApprovalRequested).index, _call(run.log), "rejected", told)

    def no_longer_fits(log: Log) -> str | None:
        call = _call(log, log.last(Approve, None))
        problem = toolbox.problem_with(call)
        return problem and f"its call of {call.name} could not be made as it stands: {problem}"

    awaiting._why_incompatible = call_tool._why_incompatible = no_longer_fits
    call_tool._tools_from = toolbox.function

    return Machine(
        name,
        awaiting.on(Approve).when(fits_this_call).to(call_tool),
        awaiting.on(Reject).when(for_this_call).to(decline),
        awaiting.after(timeout).to(decline),
        call_tool.on(ToolAnswered).to(finished),
        call_tool.on(Failed).to(failed),
        decline.on(ToolAnswered).to(finished),
        decline.on(Failed).to(failed),
        initial=awaiting,
        require=[only_after(call_tool, Approve), at_most_once(call_tool)],
    )


def _call(log: Log, approved: Approve | None = None) -> ToolCall:
    asked = log.last(ApprovalRequested)
    arguments = asked.arguments if approved is None or approved.arguments is None else approved.arguments
    return ToolCall(id=log.run, name=asked.name, arguments=json.dumps(arguments, ensure_ascii=False))
