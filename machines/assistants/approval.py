"""The child run of one call that must wait: for approval, for the answer to a question, or for a sub-agent.

Its table has only the states that the turn's tools can need.
"""

import functools
import json
import operator
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from stateward.engine import (
    Approve,
    Event,
    EventRefused,
    Failed,
    Hook,
    Log,
    Machine,
    Reject,
    Rows,
    Run,
    State,
    Timeout,
    Tool,
    ToolCallPaused,
    at_most_once,
    only_after,
    state,
)
from stateward.machines.assistants.approvers import (
    OPERATOR,
    after_approval,
    is_warning_left,
    steps_lacking,
    with_steps,
)
from stateward.machines.assistants.child_call import (
    ChildCall,
    as_approved,
    call_in,
    for_this_call,
    is_edit,
    repeats_undone_approval,
)
from stateward.machines.assistants.duplicates import UNWARNED, is_in_doubt_unwarned
from stateward.machines.assistants.events import (
    ApprovalRequested,
    CallRequested,
    Delegated,
    FullyApproved,
    QuestionAsked,
    ToolAnswered,
    answered,
)
from stateward.machines.assistants.questions import question_rows
from stateward.machines.assistants.run_internals import internals
from stateward.machines.assistants.subagents import settle_doubts, subagent_rows
from stateward.machines.assistants.toolbox import Toolbox, perform_approved


def approval(name: str, toolbox: Toolbox, timeout: float | timedelta, hooks: Sequence[Hook]) -> Machine:
    call, tools = ChildCall(toolbox), toolbox.tools
    pausing = [each for each in tools if each._may_pause]
    asks, delegates = any(each._questions for each in tools), any(each._machine for each in tools)
    results = [ToolAnswered, Failed, *[QuestionAsked] * asks, *[Delegated] * delegates]

    def making(label: str, activity: Callable[..., Any], shown: Sequence[Tool[..., Any]]) -> State[Any]:
        activity.__annotations__["return"] = functools.reduce(operator.or_, results)
        made = state(name=label, repeatable=True, hooks=hooks, tools=shown)(activity)
        made._why_incompatible = call.no_longer_fits
        return made

    async def make_approved(run: Run[Any], approved: Approve | FullyApproved) -> Event:
        """Runs the call with exactly the arguments that were approved."""
        index, made = call_in(run.log)
        if await is_in_doubt_unwarned(run, toolbox, made):
            return answered(index, made, "error", UNWARNED)
        if any(each.name == made.name for each in pausing):
            settle_doubts(run, made.name)
            return await _begin(call, run)
        return call.told(run, await perform_approved(run, toolbox, index, made))

    async def make_at_once(run: Run[Any], requested: CallRequested) -> Event:
        """Begins a call that needs no approval."""
        return await _begin(call, run)

    @state(repeatable=True)
    async def route(
        run: Run[Any], event: ApprovalRequested | CallRequested
    ) -> ApprovalRequested | CallRequested:
        """Sends the call to a person first, if it needs one."""
        return event

    awaiting: State[ApprovalRequested] = State("awaiting_approval")
    awaiting._approves_one_call, awaiting._steps_added = True, call.steps_added
    call_tool = making("call_tool", make_approved, [each for each in tools if each.approval])
    call_tool._tools_from = toolbox.function
    start_call = making(
        "start_call", make_at_once, [each for each in pausing if callable(each.approval) or not each.approval]
    )
    starts = [call_tool, start_call] if pausing else [call_tool]
    routing = [
        route.on(ApprovalRequested).to(awaiting),
        route.on(CallRequested).to(start_call),
        route.on(Failed).to(call.failed),
        call.ends(start_call),
    ]
    return Machine(
        name,
        _approval_rows(call, awaiting, call_tool, timeout, hooks),
        routing if pausing else [],
        question_rows(call, starts, timeout, hooks) if asks else [],
        subagent_rows(call, starts, hooks) if delegates else [],
        initial=route if pausing else awaiting,
        require=[only_after(call_tool, Approve), at_most_once(call_tool)],
    )


async def _begin(call: ChildCall, run: Run[Any]) -> Event:
    step = await call.go_on(run, internals(run)._begin_call)
    if not isinstance(step, ToolCallPaused):
        return step
    return Delegated(name=step.name) if step.question is None else call.asked(run.log)


def _approval_rows(
    call: ChildCall,
    awaiting: State[ApprovalRequested],
    call_tool: State[Any],
    timeout: float | timedelta,
    hooks: Sequence[Hook],
) -> Rows:
    toolbox = call.toolbox
    has_steps = toolbox.function or any(not isinstance(each.approval, bool) for each in toolbox.tools)

    def fits_this_call(log: Log, approved: Approve) -> bool:
        if not _is_theirs_to_answer(log, approved):
            return False
        asked = log.last(ApprovalRequested)
        # Whoever sent it may still be looking at the arguments as they were before the edit.
        if asked.edited and approved.arguments is None:
            raise EventRefused(
                f"call {log.run!r} still waits: an approver has changed its arguments, so say which you approve. "
                f"Send Approve(arguments={json.dumps(asked.arguments, ensure_ascii=False)[:1_000]})."
            )
        if repeats_undone_approval(log, approved):
            raise EventRefused(
                f"call {log.run!r} still waits: this step has approved these arguments already, and an approver has "
                f"changed them since to {json.dumps(asked.arguments, ensure_ascii=False)[:1_000]}. Approve those, "
                "or Reject the call."
            )
        if problem := toolbox.problem_with(as_approved(log, approved)) or cannot_ask_the_rest(log, approved):
            raise EventRefused(f"call {log.run!r} still waits: {problem}")
        return True

    def cannot_ask_the_rest(log: Log, approved: Approve | None = None) -> str | None:
        """For a call that began to wait when the tools had steps, and so the table had `review`."""
        asked = log.last(ApprovalRequested)
        adds_steps = approved and (
            is_warning_left(log, approved) or (asked.approved and is_edit(log, approved))
        )
        if has_steps or not (asked.later or adds_steps):
            return None
        return "it needs further approvers, and no tool has steps any more. Reject it, so that it is asked afresh."

    def may_need_more(log: Log, approved: Approve) -> bool:
        return fits_this_call(log, approved) and (
            bool(log.last(ApprovalRequested).later)
            or is_warning_left(log, approved)
            or is_edit(log, approved)
            or call.steps_added(log) != []
        )

    @state(repeatable=True, hooks=hooks)
    async def review(
        run: Run[Any], approved: Approve
    ) -> ApprovalRequested | FullyApproved | ToolAnswered | Failed:
        """Finds who must approve next, if anybody must."""
        asked, made, offer = (
            run.log.last(ApprovalRequested),
            as_approved(run.log, approved),
            await toolbox.on_offer(run),
        )
        if problem := offer.problem_with(made):
            return answered(asked.index, made, "error", f"Error: it was approved, but not made: {problem}")
        tool, arguments = offer.parse(made.name, made.arguments)
        wanted, for_the_edit = tool._approvers(run, arguments) or (), None
        actor = internals(run)._sent_by
        if is_edit(run.log, approved):
            asked = asked.model_copy(update={"arguments": json.loads(made.arguments), "edited": True})
            for_the_edit = wanted
        else:
            asked = asked.model_copy(update={"later": (*asked.later, *steps_lacking(asked, wanted, actor))})
        asked, left = after_approval(asked, actor, for_the_edit)
        if not left and is_warning_left(run.log, approved):
            left = [OPERATOR]
        if not left:
            return FullyApproved()
        if (refusal := await run.refusal(tool, arguments)) is None:
            return with_steps(asked, left, run.actor)
        if refusal.kind == "bug":
            return refusal
        return call.told(run, answered(asked.index, made, "error", f"Error: {refusal.message}"))

    @state(repeatable=True)
    async def decline(run: Run[Any], cause: Reject | Timeout) -> ToolAnswered:
        """Tells the model that the call was not made."""
        asked = run.log.last(ApprovalRequested)
        told = "Nobody approved this call in time, so it was not made."
        if isinstance(cause, Reject):
            told = "A person rejected this call, so it was not made."
            told += f" Their reason: {cause.reason}" if cause.reason else ""
        told += f"\nIt was waiting for: {asked.approver.name}." if asked.approver else ""
        return answered(asked.index, as_approved(run.log, None), "rejected", told)

    review._makes_no_calls = True
    reviewing = [
        awaiting.on(Approve).when(may_need_more).to(review),
        review.on(ApprovalRequested).to(awaiting),
        review.on(FullyApproved).to(call_tool),
        call.ends(review),
    ]
    awaiting._why_incompatible = lambda log: call.no_longer_fits(log) or cannot_ask_the_rest(log)
    return [
        reviewing if has_steps else [],
        awaiting.on(Approve).when(fits_this_call).to(call_tool),
        awaiting.on(Reject).when(_is_theirs_to_answer, for_this_call.__name__).to(decline),
        awaiting.after(timeout).to(decline),
        call.ends(call_tool, decline),
    ]


def _is_theirs_to_answer(log: Log, answer: Approve | Reject) -> bool:
    """Whether the answer is for this call. Raises `EventRefused` if it is, and its sender may not give it."""
    if not for_this_call(log, answer):
        return False
    # There is no sender while the engine is only looking for the run that an event is meant for.
    sender = log._sender
    if sender and (why := log.last(ApprovalRequested)._why_not(sender.actor, sender.metadata or {})):
        raise EventRefused(f"call {log.run!r} still waits {why}")
    return True
