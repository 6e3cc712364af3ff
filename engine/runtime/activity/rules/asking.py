"""`run.needs_approval` and `run.refusal`: asking about a call without making it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from stateward.engine.core.events import Failed
from stateward.engine.core.run import Run
from stateward.engine.core.vocabulary import ToolCallFailed
from stateward.engine.hooks.chain import resolve_hooks, run_chain
from stateward.engine.hooks.hook import Call
from stateward.engine.runtime.activity import rules
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.tools.tool import Tool

ONLY_ASKED = "asked-"
"""Begins the key of a refusal that no attempt at the call came before."""


async def needs_approval(run: ActivityContext, function: Callable[..., Any], /) -> bool:
    book = run.host.services.machine._table.rulebook
    if book is None or (tool := _tool_of(run, function)).name not in book.awaiting_approval:
        return False
    if (gate := await rules.Gate.before(run, tool, "")) is None:
        return False
    async with gate.lock:
        return await gate.lacks_approval()


async def refusal(
    run: ActivityContext,
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    /,
    *,
    after: Sequence[tuple[Callable[..., Any], Mapping[str, Any]]] = (),
) -> Failed | None:
    from stateward.engine.runtime.activity.rules.early_policy import early_policies  # it loads several hooks

    services, tool = run.host.services, _tool_of(run, function)
    book, hooks = services.machine._table.rulebook, resolve_hooks("tool", run.hooks, (), tool.hooks)
    policies = early_policies(hooks, tool)
    is_held = book is not None and tool.name in book.held
    if not (is_held or policies):
        return None
    key = ONLY_ASKED + run.call_key(ONLY_ASKED, tool.name)[1]

    async def ask_the_rules(given: dict[str, Any]) -> None:
        if is_held and (gate := await rules.Gate.before(run, tool, key)):
            others = [(_tool_of(run, other), theirs) for other, theirs in after]
            beside = [
                (other.name, other._parameters.with_defaults(_validated(other, theirs)))
                for other, theirs in others
            ]
            async with gate.lock:
                await gate.judge(given, will_ask=True, beside=beside)

    try:
        given = _validated(tool, arguments)
        call = Call("tool", tool.name, given, cast(Run[Any], run), key, tool.dependency, tool.repeatable)
        await run_chain(policies, call, ask_the_rules)
    except Exception as error:
        if run.host.journal.error is not None:
            raise
        failure = run.to_failed(error, "tool", tool.name, key=key)
        run.note(ToolCallFailed(call=key, name=tool.name, kind=failure.kind, message=failure.message))
        return failure
    return None


def _tool_of(run: ActivityContext, function: Callable[..., Any]) -> Tool[..., Any]:
    tool = function if isinstance(function, Tool) else Tool(function)
    book = run.host.services.machine._table.rulebook
    return tool if book is None else rules.as_ruled(book, function, tool)


def _validated(tool: Tool[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    return tool._revalidated(arguments if isinstance(arguments, dict) else dict(arguments))
