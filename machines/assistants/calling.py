"""A turn's tool calls: making those that can be made now, and collecting those that had to wait."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stateward.engine import Child, Failed, Failure, Joined, Log, Run
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.duplicates import COPY, with_warnings
from stateward.machines.assistants.events import (
    NOT_MADE,
    ApprovalRequested,
    ApprovalsNeeded,
    CallRequested,
    ToolAnswered,
    ToolsAnswered,
    ToolsRequested,
    answered,
)
from stateward.machines.assistants.offers import result_before_crash
from stateward.machines.assistants.phases import leave_by_left_over, leave_or
from stateward.machines.assistants.results import cut, fitted
from stateward.machines.assistants.run_internals import internals
from stateward.machines.assistants.screening import screened
from stateward.machines.assistants.toolbox import Toolbox, fatal_failure, perform
from stateward.machines.assistants.waiting import first_event_of_child

ChildInput = ApprovalRequested | CallRequested


def each_call(log: Log, needed: ApprovalsNeeded) -> Sequence[ChildInput]:
    return needed.calls


def did_not_succeed(call: Child) -> bool:
    """For the child run of a call. A tool or a sub-agent that gave a result has dealt with its own doubts."""
    return call.type != ToolAnswered.__tag__ or ToolAnswered.model_validate_json(call.payload).ending != "ok"


@dataclass(frozen=True)
class Calling:
    """The activities that give each call of a reply its result."""

    toolbox: Toolbox

    async def call_tools(
        self, run: Run[Any], asked: ToolsRequested
    ) -> ToolsAnswered | ApprovalsNeeded | Failed:
        """Makes, side by side, the calls that need nobody's approval."""
        if asked.is_left_over:
            return leave_by_left_over(run)
        toolbox = await self.toolbox.on_offer(run, asked.offered)
        calls = toolbox.decoded(asked.message).tool_calls
        results: list[ToolAnswered | Failed] = []
        ready, waiting, pausing = [], list[ApprovalRequested](), list[CallRequested]()

        def add_result(result: ToolAnswered | Failed) -> None:
            result = fitted(run, result) if isinstance(result, ToolAnswered) else result
            results.append(result)
            # Journal it now, in case the other calls never finish.
            if isinstance(result, ToolAnswered) and len(calls) > 1:
                run.emit(result)

        async def make_call(*call: Any) -> None:
            add_result(await perform(run, *call, max_result=self.toolbox.max_result))

        for index, call in enumerate(calls):
            if index in asked.copies:
                add_result(answered(index, call, "rejected", COPY))
                continue
            has_gone = call.name in (asked.offered or ()) and call.name not in toolbox
            if has_gone and (earlier := result_before_crash(run.log, index, calls, call, toolbox.max_result)):
                add_result(earlier)
                continue
            try:
                tool, arguments = toolbox.parse(call.name, call.arguments)
            except Failure as error:
                told = (
                    f"Error: {cut(error.message, self.toolbox.max_result)}\nCorrect the call and try again."
                )
                add_result(answered(index, call, "invalid", told))
                continue
            first = await first_event_of_child(run, index, len(calls), call, tool, arguments)
            if isinstance(first, ApprovalRequested):
                waiting.append(first)
            elif first is not None:
                pausing.append(first)
            else:
                ready.append((index, call, tool, arguments))
        if len(ready) == 1:
            await make_call(*ready[0])
        elif ready:
            named = [(each[1].name, partial(make_call, *each)) for each in ready]
            await internals(run)._side_by_side(named)
        if waiting and not fatal_failure(results):  # only now, since those calls may allow or forbid these
            waiting, refused = await screened(run, toolbox, with_warnings(run, toolbox, calls, waiting))
            for refusal in refused:
                add_result(refusal)
        children: list[ChildInput] = [*waiting, *pausing]
        children.sort(key=lambda first: first.index)
        unlogged = tuple(r for r in results if isinstance(r, ToolAnswered)) if len(calls) == 1 else ()
        if failure := fatal_failure(results):
            not_made = (answered(each.index, calls[each.index], "error", NOT_MADE) for each in children)
            other_bugs = (
                r for r in results if isinstance(r, Failed) and r is not failure and r.kind == "bug"
            )
            for result in (*unlogged, *not_made, *other_bugs):
                run.emit(result)
            return failure
        if children:
            return ApprovalsNeeded(calls=tuple(children))
        return leave_or(run, ToolsAnswered(results=unlogged))

    async def gather(self, run: Run[Any], joined: Joined) -> ToolsAnswered | Failed:
        """Looks at how the calls that went for approval ended."""
        results: list[ToolAnswered | Failed] = [*joined.results(Failed), *joined.results(ToolAnswered)]
        if any(child.status == "cancelled" for child in joined.children):
            # A cancelled child gives no result, but the conversation knows whether it had been approved.
            repeatable = {tool.name for tool in self.toolbox.tools if tool.repeatable}
            results += [
                answer
                for answer in conversation_in(run.log).answers.values()
                if answer.name not in repeatable
            ]
        return fatal_failure(results) or leave_or(run, ToolsAnswered())
