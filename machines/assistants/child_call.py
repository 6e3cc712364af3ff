"""The call that a child run is for: reading it from the log, making its parts, and wording how it ended."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import JsonValue

from stateward.engine import (
    Approve,
    Approver,
    Failed,
    Failure,
    Final,
    Log,
    Question,
    Reject,
    Respond,
    Rows,
    Run,
    State,
    Tool,
    ToolCall,
    ToolCallPaused,
)
from stateward.machines.assistants.approvers import steps_lacking
from stateward.machines.assistants.calls_made import signature
from stateward.machines.assistants.events import (
    ApprovalRequested,
    ApprovalsNeeded,
    CallRequested,
    QuestionAsked,
    ToolAnswered,
)
from stateward.machines.assistants.results import fitted
from stateward.machines.assistants.run_internals import internals
from stateward.machines.assistants.toolbox import Toolbox, answer_of_error, answer_of_result

Step = ToolAnswered | Failed | ToolCallPaused
"""How one part of a call ends."""


def for_this_call(log: Log, answer: Approve | Reject | Respond) -> bool:
    return answer.call in (None, log.run)


def as_approved(log: Log, approved: Approve | None) -> ToolCall:
    """The call that waits for approval, with this answer's edit if it has one."""
    asked = log.last(ApprovalRequested)
    arguments = asked.arguments if approved is None or approved.arguments is None else approved.arguments
    return ToolCall(id=log.run, name=asked.name, arguments=json.dumps(arguments, ensure_ascii=False))


def is_edit(log: Log, approved: Approve) -> bool:
    if approved.arguments is None:
        return False
    before, after = as_approved(log, None), as_approved(log, approved)
    return signature(before.name, before.arguments) != signature(after.name, after.arguments)


def repeats_undone_approval(log: Log, approved: Approve) -> bool:
    """Whether the step that waits has approved these arguments before, and an edit has replaced them since."""
    if not is_edit(log, approved):
        return False
    step, call = log.last(ApprovalRequested).approver, as_approved(log, approved)
    return any(
        signature(call.name, json.dumps(earlier.arguments)) == signature(call.name, call.arguments)
        for earlier in log.all(ApprovalRequested)
        if any(done == step for done, _ in earlier.approved)
    )


def call_in(log: Log) -> tuple[int, ToolCall]:
    """The run's call as it now stands, and its place in the model's reply."""
    if (asked := log.last(ApprovalRequested, None)) is not None:
        return asked.index, as_approved(log, log.last(Approve, None))
    requested = log.last(CallRequested)
    return requested.index, requested.call


class ChildCall:
    """What the states of one call's machine share."""

    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self.finished, self.failed = Final("finished"), Final("failed", status="failed")

    def ends(self, *states: State[Any]) -> Rows:
        return [(each.on(ToolAnswered).to(self.finished), each.on(Failed).to(self.failed)) for each in states]

    def tool(self, log: Log) -> Tool[..., Any]:
        return self.parsed(log)[0]

    def parsed(self, log: Log) -> tuple[Tool[..., Any], dict[str, Any]]:
        _, call = call_in(log)
        return self.toolbox.parse(call.name, call.arguments)

    def no_longer_fits(self, log: Log) -> str | None:
        _, call = call_in(log)
        problem = self.toolbox.problem_with(call)
        return problem and f"its call of {call.name} could not be made as it stands: {problem}"

    def steps_added(self, log: Log) -> list[Approver] | None:
        """The steps that `approval=` wants now, and the waiting call lacks. None if it takes an activity to tell."""
        waiting = as_approved(log, None)
        try:
            tool, arguments = self.toolbox.parse(waiting.name, waiting.arguments)
            if tool._approval_reads_run:
                return None
            return steps_lacking(log.last(ApprovalRequested), tool._approvers(None, arguments) or (), None)
        except Exception:  # `review` reports it, or finds the tool among those that a function offers
            return None

    def question(self, log: Log) -> Question[Any]:
        """The one that the call is paused at. Raises `Failure` if today's tool could not have asked it."""
        return self.tool(log)._question(log.last(ToolCallPaused))

    def asked(self, log: Log) -> QuestionAsked:
        (index, call), question = call_in(log), self.question(log)
        return QuestionAsked(
            text=question.text, answer_schema=question._answer_schema(), timeout=question._seconds,
            name=call.name, arguments=json.loads(call.arguments.strip() or "{}"), index=index,
        )  # fmt: skip

    async def go_on(self, run: Run[Any], part: Callable[..., Awaitable[Any]], *given: object) -> Step:
        """Make a part of the call, with one of the run's functions of `(tool, arguments, *given)`."""
        (index, call), (tool, arguments) = call_in(run.log), self.parsed(run.log)
        try:
            made = await part(tool, arguments, *given)
        except Exception as error:
            return self.told(run, answer_of_error(run, index, call, tool, error, self.toolbox.max_result))
        if isinstance(made, ToolCallPaused):
            return made
        return self.told(run, answer_of_result(index, call, made[1], self.toolbox.max_result))

    async def finish(self, run: Run[Any], result: JsonValue | Failure) -> ToolAnswered | Failed:
        """End a call that has paused."""
        step = await self.go_on(run, internals(run)._finish_call, result)
        assert not isinstance(step, ToolCallPaused)
        return step

    def told(self, run: Run[Any], result: ToolAnswered | Failed) -> ToolAnswered | Failed:
        """The result as the model gets it."""
        if isinstance(result, Failed):
            return result
        asked = run.log.last(ApprovalRequested, None)
        if asked is not None and (asked.edited or is_edit(run.log, run.log.last(Approve))):
            made = "tried" if result.ending == "error" else "made"
            told = (
                f"A person changed the arguments to {result.arguments} and approved that. The call was {made} with "
                f"those in place of yours, which are not wanted. Its result: {result.content}"
            )
            result = result.model_copy(update={"content": told})
        needed = run.log.last(ApprovalsNeeded, None)
        return fitted(run, result, among=len(needed.calls) if needed else 1)
