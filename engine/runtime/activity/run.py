"""The `Run` that activities, hooks and tools are given."""

from typing import TYPE_CHECKING, Any

from stateward.engine.core.events import Event
from stateward.engine.core.run import Memory
from stateward.engine.core.table import Node
from stateward.engine.correction.run_internals import RunInternals
from stateward.engine.runtime.activity import (
    chat_calls,
    choices,
    models,
    paused_calls,
    tool_events,
    tools,
    tools_for_models,
)
from stateward.engine.runtime.activity.awaiting import watched
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.environment import Environment
from stateward.engine.runtime.activity.memory import HookedMemory
from stateward.engine.runtime.activity.rules import asking, identity, order


class RunContext(ActivityContext):
    """Adds the journalled calls, which are written in terms of `ActivityContext`."""

    __slots__ = ()

    call: Any = watched("run.call", tools.call)  # `Run` has the overloads of these two
    ask: Any = watched("run.ask", models.ask)
    choose = watched("run.choose", choices.choose)
    _event_to_leave_by = tool_events.event_to_leave_by
    needs_approval, refusal = asking.needs_approval, asking.refusal
    _call_for_model = tools_for_models.call_for_model
    _begin_call, _answer_call, _finish_call = paused_calls.begin, paused_calls.answer, paused_calls.finish
    _identity_of_call = identity.identity_of_call
    _chat_top, _calls_in = chat_calls.chat_top, chat_calls.calls_in
    _calls_so_far, _note_calls_in_doubt = chat_calls.calls_so_far, chat_calls.note_calls_in_doubt
    _checked_calls = chat_calls.checked_calls
    _side_by_side = order.side_by_side
    _stopped_in = tool_events.stopped_in

    async def send(self, to: str | None, event: Event, /) -> None:
        await self._send(to, event)

    send = watched("run.send", send)

    async def _send(self, to: str | None, event: Event) -> None:
        from stateward.engine.runtime.activity import messaging  # only a program that sends loads it

        await messaging.send(self, to, event)

    async def _effects_below(self, id: str) -> Any:
        from stateward.engine.runtime.activity import effects  # only a program with sub-agents loads it

        return await effects.effects_below(self, id)

    @property
    def _payload_limit(self) -> int:
        return self.host.services.limits.payload

    @property
    def memory(self) -> Memory:
        return HookedMemory(self)


def context_for(environment: Environment, node: Node, key: str | None = None) -> RunContext:
    """The `Run` for an activity or, with its `key`, for a hook."""
    return (environment.host.services.context_class or RunContext)(environment, node, key)


# `ActivityContext` casts itself to this protocol, so have the type checker confirm that it fits.
if TYPE_CHECKING:
    _fits: type[RunInternals] = RunContext
