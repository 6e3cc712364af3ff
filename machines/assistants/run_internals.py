"""What the assistant needs of a `Run` beyond its public members.

These are private to the library, and a machine of a user's own cannot rely on them. `RunContext`, in
engine/runtime/activity/run.py, says where each is implemented.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, cast

from pydantic import JsonValue

from stateward.engine import Event, Failure, Log, Message, Run, Tool


class ChatTop(Protocol):
    """The outermost run of a chat, and the ids of its children."""

    id: str
    log: Log
    children: list[str]


class CallMade(Protocol):
    """A call of a tool, in any run of a chat. `asked` has the model's own arguments, if a hook changed them."""

    name: str
    arguments: dict[str, JsonValue]
    asked: dict[str, JsonValue] | None
    began: float
    ended: float
    progress: str


class Effect(Protocol):
    """Something that a sub-agent did, and how far it got."""

    what: str
    extent: str


class RunInternals(Protocol):
    """The private members that every `Run` made by the engine has."""

    _payload_limit: int
    """The most bytes in one event."""
    _sent_by: str | None
    """The actor of the event that entered this state."""

    async def _call_for_model(self, tool: Tool[..., Any], arguments: dict[str, Any]) -> tuple[Any, Message]:
        """Make a call. Returns its result, and what to tell the model."""

    async def _side_by_side(self, calls: Sequence[tuple[str, Callable[[], Awaitable[None]]]]) -> None:
        """Make these calls at once. Each is given with its tool's name."""

    async def _begin_call(self, tool: Tool[..., Any], arguments: dict[str, Any]) -> Any:
        """Like `_call_for_model`, but returns a `ToolCallPaused` if the call pauses."""

    async def _answer_call(self, tool: Tool[..., Any], arguments: dict[str, Any], given: JsonValue) -> Any:
        """Carry on the paused call with the answer to its question. It may pause again."""

    async def _finish_call(
        self, tool: Tool[..., Any], arguments: dict[str, Any], result: JsonValue | Failure
    ) -> Any:
        """End the paused call with a result that is already known."""

    def _identity_of_call(self, tool: Tool[..., Any], arguments: str) -> str | None:
        """Equal for two JSON texts that give the tool the same values. None if the text is not valid."""

    def _event_to_leave_by(self, call: str) -> Event | None:
        """The event that the call with this key returned, if a row would now take it."""

    async def _stopped_in(self, states: Sequence[str], by_way_of: str) -> bool:
        """Whether the run came here after one wait, having been stopped in one of these states."""

    async def _chat_top(self) -> ChatTop | None:
        """None if the agent has no sub-agents."""

    def _calls_so_far(self) -> list[CallMade]:
        """The calls that this activity has requested, before a crash too."""

    async def _calls_in(self, ids: Sequence[str]) -> list[CallMade]:
        """The calls of these runs and of their descendants."""

    async def _note_calls_in_doubt(self, since: type[Event]) -> None:
        """Put in the inbox the calls of unknown outcome that were made since the run last took such an event."""

    async def _checked_calls(self, name: str, is_same: Callable[[str], bool]) -> list[bool | None]:
        """For each such call that the chat has listed as in doubt: whether it happened, or None if it is unchecked."""

    async def _effects_below(self, id: str) -> list[Effect]:
        """The effects of the sub-agent that ran under the run with this id."""


def internals(run: Run[Any]) -> RunInternals:
    return cast(RunInternals, run)
