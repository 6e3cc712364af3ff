"""Asking the rules and any `Policy` about a call before a person is asked, and again while it waits."""

import json
from collections.abc import Sequence
from typing import Any

from stateward.engine import Failed, Failure, Run, Tool
from stateward.machines.assistants.events import ApprovalRequested, ToolAnswered
from stateward.machines.assistants.results import cut
from stateward.machines.assistants.toolbox import Toolbox

Parsed = tuple[Tool[..., Any], dict[str, Any]]


async def screened(
    run: Run[Any], toolbox: Toolbox, waiting: Sequence[ApprovalRequested]
) -> tuple[list[ApprovalRequested], list[ToolAnswered | Failed]]:
    """The calls that may be put to a person, and the results of those that would be refused whatever they said."""
    allowed, refused, earlier = [], list[ToolAnswered | Failed](), list[Parsed]()
    for asked in waiting:
        call = toolbox.parse(asked.name, _as_text(asked))
        failure = await run.refusal(*call, after=earlier)
        if failure is None:
            allowed.append(asked)
            earlier.append(call)
        else:
            refused.append(
                failure if failure.kind in ("bug", "exhausted") else _told(toolbox, asked, failure)
            )
    return allowed, refused


async def refusal_of_waiting(
    toolbox: Toolbox, run: Run[Any], asked: ApprovalRequested
) -> ToolAnswered | None:
    """The result of a waiting call, if the calls that were made meanwhile have forbidden it."""
    try:
        call = (await toolbox.on_offer(run)).parse(asked.name, _as_text(asked))
    except Failure:  # its tool has changed, and a person may yet correct its arguments
        return None
    failure = await run.refusal(*call)
    return _told(toolbox, asked, failure) if failure and failure.kind == "denied" else None


def _as_text(asked: ApprovalRequested) -> str:
    return json.dumps(asked.arguments, ensure_ascii=False)


def _told(toolbox: Toolbox, asked: ApprovalRequested, failure: Failed) -> ToolAnswered:
    content = f"Error: {cut(failure.message, toolbox.max_result)}"
    return ToolAnswered(
        index=asked.index, name=asked.name, arguments=_as_text(asked), ending="error", content=content
    )
