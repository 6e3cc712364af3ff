"""Calls that are the same as another: one in doubt, one in the same reply, or one that has succeeded."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from stateward.engine import Run, Tool, ToolCall
from stateward.machines.assistants.calls_made import signature
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.events import ApprovalRequested, DoubtRaised
from stateward.machines.assistants.toolbox import Toolbox

COPY = (
    "This is a copy of an earlier call in the same reply, which was made only once. Go by that call's result."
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


def doubt_about_call(run: Run[Any], index: int, call: ToolCall, tool: Tool[..., Any]) -> str:
    """Why the call might repeat one whose outcome is unknown, or ""."""
    in_doubt = conversation_in(run.log).made.in_doubt
    earlier = {key: text for key, (name, text) in in_doubt.items() if name == call.name}
    if not earlier:
        return ""
    identity = _identity(run, tool, call.arguments)
    same = tuple(key for key, text in earlier.items() if _identity(run, tool, text) == identity)
    if same:
        run.emit(DoubtRaised(index=index, signatures=same))
    return _IN_DOUBT if same else ""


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
    return run._identity_of_call(tool, arguments) or signature(tool.name, arguments)  # type: ignore[attr-defined]
