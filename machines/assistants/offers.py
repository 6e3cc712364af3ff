"""Tools that are given by a function of the run, and calls to a tool that it has stopped giving."""

import contextlib
import inspect
import itertools
import json
import re
import typing
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from pydantic_core import to_json

from stateward.engine import (
    Event,
    Log,
    Machine,
    Run,
    Tool,
    ToolCall,
    ToolCallFailed,
    ToolCallRequested,
    ToolCallSucceeded,
)
from stateward.machines.assistants.endings import IN_DOUBT
from stateward.machines.assistants.events import ApprovalRequested, ToolAnswered, ToolsRequested, answered
from stateward.machines.assistants.results import cut


class _LangChainTool(typing.Protocol):
    """LangChain's `BaseTool`, which is not callable, for type checkers."""

    @property
    def tool_call_schema(self) -> Any: ...

    @property
    def return_direct(self) -> bool: ...


ToolList = Iterable[Callable[..., Any] | Machine | _LangChainTool]
Tools = ToolList | Callable[[Run[Any]], ToolList | Awaitable[ToolList]]

_COULD_BE_TOOLS = re.compile(
    r"Tool|Callable|^(\w+\.)*(Any|list|tuple|Sequence|Iterable)(\[(\w+\.)*Any\b[^]]*])?$"
)


def gives_tools(function: Callable[..., Any]) -> bool:
    """Whether this is a function from the run to its tools, and not one tool that lacks its brackets."""
    if isinstance(function, Tool):
        return False
    signature = inspect.signature(function)
    required = [each for each in signature.parameters.values() if each.default is each.empty]
    if len(required) != 1:
        return False
    takes, gives = required[0].annotation, signature.return_annotation
    takes_run = takes in (signature.empty, Any) or re.match(r"['\"]?(\w+\.)*Run\b", _written(takes))
    return bool(takes_run and (gives is signature.empty or _COULD_BE_TOOLS.search(_written(gives))))


def _written(hint: object) -> str:
    """An annotation as text, since one that is already text may name what is imported only for type checkers."""
    hint = getattr(hint, "__value__", hint)  # a `type` alias
    return hint.__name__ if isinstance(hint, type) and not typing.get_origin(hint) else str(hint)


def result_before_crash(
    log: Log, index: int, calls: Sequence[ToolCall], call: ToolCall, max_result: int
) -> ToolAnswered | None:
    """How this call of `calls` ended, if it was made before a crash and its tool is no longer on offer.

    That is common, since a tool's own success may end its offer. Without the tool the call cannot be replayed,
    so its result is read from the log.
    """
    events = _of_this_reply(log)
    for event in events:
        if isinstance(event, ToolAnswered) and event.index == index:
            return event
    requests = [e for e in events if isinstance(e, ToolCallRequested) and e.name == call.name]
    if not requests:
        return None
    if sum(other.name == call.name for other in calls) > 1:
        requests = [request for request in requests if _has_arguments_of(request, call)]
    keys = {request.call for request in requests}
    ends = (e for e in events if isinstance(e, ToolCallRequested | ToolCallSucceeded | ToolCallFailed))
    end = next((e for e in ends if e.call in keys), None) if len(keys) == 1 else None
    if isinstance(end, ToolCallSucceeded):
        text = end.result if isinstance(end.result, str) else to_json(end.result).decode()
        result = answered(
            index, call, "ok", cut(end.told.content if end.told else text, max_result), end.told
        )
        return result.model_copy(update={"event_call": end.call if end.event_class else None})
    if isinstance(end, ToolCallFailed) and end.kind not in ("unknown", "soft", "bug"):
        return answered(index, call, "error", f"Error: {cut(end.message, max_result)}")
    if requests and requests[0].repeatable:
        return None
    return answered(index, call, "unknown", f"Error: the call was cut short. {IN_DOUBT}")


def _of_this_reply(log: Log) -> list[Event]:
    """What has happened since the reply, or in an approved call's own run. Newest first."""
    newest_first = reversed(log.all(Event))
    return list(
        itertools.takewhile(lambda e: not isinstance(e, ToolsRequested | ApprovalRequested), newest_first)
    )


def _has_arguments_of(request: ToolCallRequested, call: ToolCall) -> bool:
    """The journal has the arguments as they were validated, so it may have defaults too."""
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        written = json.loads(call.arguments.strip() or "{}")
        return all(request.arguments.get(name) == value for name, value in written.items())
    return False
