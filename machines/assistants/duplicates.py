"""Calls that are the same as another: one in doubt, one in the same reply, or one that has succeeded."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from stateward.engine import Run, Tool, ToolCall
from stateward.machines.assistants.calls_made import signature
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.doubts_elsewhere import is_in_doubt
from stateward.machines.assistants.events import ApprovalRequested, DoubtRaised
from stateward.machines.assistants.run_internals import internals
from stateward.machines.assistants.toolbox import Toolbox

COPY = (
    "This is a copy of an earlier call in the same reply, which was made only once. Go by that call's result."
)
UNWARNED = (
    "Error: it was approved, but not made: the outcome of an identical call in this chat is not known, and whoever "
    "approved this one had not been told."
)
_IN_DOUBT = "An earlier call like this one may have taken effect."
_IN_THIS_REPLY = "The same reply has an identical call, and each one that is approved is made."
_SUCCEEDED = "An identical call has already succeeded in this turn."


def copies_in(calls: Sequence[ToolCall]) -> tuple[int, ...]:
    """The indices of calls that a server has sent twice. The id alone does not tell: some give every call the same."""
    if len({call.id for call in calls}) == len(calls):
        return ()
    first: dict[tuple[str, str], int] = {}
    return tuple(
        index
        for index, call in enumerate(calls)
        if call.id and first.setdefault((call.id, signature(call.name, call.arguments)), index) != index
    )


async def doubt_about_call(run: Run[Any], index: int, call: ToolCall, tool: Tool[..., Any]) -> str:
    """Why the call might repeat one whose outcome is unknown, or ""."""
    in_doubt = conversation_in(run.log).made.in_doubt
    earlier = {key: text for key, (name, text) in in_doubt.items() if name == call.name}
    is_same = _is_same_as(run, tool, call)
    same = tuple(key for key, text in earlier.items() if is_same(text))
    if same:
        run.emit(DoubtRaised(index=index, signatures=same))
    if not await is_in_doubt(run, call.name, is_same, bool(same)):
        return ""
    checks = await internals(run)._checked_calls(call.name, is_same)
    if True in checks:
        return f"{_IN_DOUBT} It has since been checked: it did happen."
    if checks and None not in checks:
        return f"{_IN_DOUBT} It has since been checked: it did not happen."
    return _IN_DOUBT


async def is_in_doubt_unwarned(run: Run[Any], toolbox: Toolbox, call: ToolCall) -> bool:
    """For an approved call: whether the same one is in doubt in another run, and its approvers were not told."""
    if await internals(run)._chat_top() is None:
        return False
    reason, offer = run.log.last(ApprovalRequested).reason, await toolbox.on_offer(run)
    tool = next((each for each in offer.tools if each.name == call.name), None)
    if not tool or tool.repeatable or tool._machine or _IN_DOUBT in reason or _IN_THIS_REPLY in reason:
        return False
    return await is_in_doubt(run, call.name, _is_same_as(run, tool, call), False)


def _is_same_as(run: Run[Any], tool: Tool[..., Any], call: ToolCall) -> Callable[[str], bool]:
    identities: dict[str, str] = {}

    def identity(arguments: str) -> str:
        if arguments not in identities:
            identities[arguments] = _identity(run, tool, arguments)
        return identities[arguments]

    return lambda arguments: identity(arguments) == identity(call.arguments)


def with_warnings(
    run: Run[Any], toolbox: Toolbox, calls: Sequence[ToolCall], waiting: Sequence[ApprovalRequested]
) -> list[ApprovalRequested]:
    """The requests, each with a `reason` if it is the same as another of `calls`, or as one that has succeeded."""
    names = {asked.name for asked in waiting}
    tools = {tool.name: tool for tool in toolbox.tools if tool.name in names and not tool.repeatable}
    copies = copies_in(calls)
    identities = {
        index: _identity(run, tools[call.name], call.arguments)
        for index, call in enumerate(calls)
        if call.name in tools and index not in copies
    }
    times, successes = Counter(identities.values()), conversation_in(run.log).made.successes
    succeeded = {_identity(run, tools[each.name], each.arguments) for each in successes if each.name in tools}
    warned = []
    for asked in waiting:
        identity = identities.get(asked.index, "")
        reasons = (asked.reason, _SUCCEEDED * (identity in succeeded), _IN_THIS_REPLY * (times[identity] > 1))
        warned.append(asked.model_copy(update={"reason": " ".join(filter(None, reasons))}))
    return warned


def _identity(run: Run[Any], tool: Tool[..., Any], arguments: str) -> str:
    return internals(run)._identity_of_call(tool, arguments) or signature(tool.name, arguments)
