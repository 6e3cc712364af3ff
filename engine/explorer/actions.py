"""Doing what a reader asks of a run: sending it an event, forking it, or resuming a held fork."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.errors import EventRefused, StatewardError, explain
from stateward.engine.core.events import Event
from stateward.engine.core.typed_text import TypedText
from stateward.engine.core.vocabulary import Approve
from stateward.engine.explorer.forms import ANSWERS, event_from_form, form_for
from stateward.engine.explorer.protocols import AgentLike, AppliedLike
from stateward.engine.journal.starters import top_of
from stateward.engine.journal.store import Head


class _Request(BaseModel, extra="forbid", strict=True):
    """What a button sends. `created` and `at` say which run the reader saw, and at which record."""

    action: Literal["send", "fork", "resume"]
    run: str
    created: float
    at: int
    event: str = ""
    data: str = "{}"
    """JSON text, since a browser's numbers would round a long integer."""
    queries: list[str] = []
    """The newer queries that the reader was shown with the run."""
    replace: str = ""
    hold: bool = False


class Actions:
    """Acts on an agent's runs for those who read them. Its calls block, and threads can share it."""

    def __init__(self, agent: AgentLike) -> None:
        self._agent, self._store = agent, agent._store

    def forms(self, head: Head) -> dict[str, dict[str, Any]]:
        """The JSON Schema of each event that the run waits for, by its tag."""
        kinds = self._kinds(head)
        asked = self._asked(head) if any(issubclass(kind, ANSWERS) for kind in kinds.values()) else {}
        return {tag: form_for(kind, asked, self._agent._machines.values()) for tag, kind in kinds.items()}

    def perform(
        self,
        request: Mapping[str, Any],
        *,
        actor: str | None,
        metadata: Mapping[str, Any] | None = None,
        before_fork: Callable[[str], object] = lambda id: None,
        on_applied: Callable[[AppliedLike], object] = lambda applied: None,
    ) -> str | None:
        """Do it, and return when the run is idle, with the new run's id if it was a fork.

        `before_fork` is given that id at once, and `on_applied` the result of any other action that the run took.
        Raises `EventRefused` if the request is malformed, if the run is no longer as the reader saw it, or if the run
        does not take the event.
        """
        try:
            asked = _Request.model_validate(request)
        except ValidationError as error:
            raise EventRefused(f"this is not a request of the explorer's ({explain(error)}).") from None
        # A click acts on what the reader saw: never on a later question, or on a new run with the same id.
        head = self._store.head(asked.run)
        if not (head and head.created == asked.created and (asked.action == "fork" or asked.at == head.seq)):
            raise EventRefused(f"run {asked.run!r} has moved on since this was shown, so nothing was sent.")
        if asked.action == "fork":
            top = top_of(self._store, head).id if asked.replace else head.id
            before_fork(new := f"{top}-fork-{secrets.token_hex(3)}")
            change = {"replace": TypedText(asked.replace)} if asked.replace else {}
            self._agent.fork(
                head.id, at=asked.at, new_id=new, hold=asked.hold, actor=actor, metadata=metadata, **change
            )
            return new
        action: Event | Literal["resume"]
        action = "resume" if asked.action == "resume" else self._event(head, asked.event, asked.data)
        # The run checks its length again as it takes this, so of two answers the second never meets the next question.
        [applied] = self._agent.apply(
            {head.id: asked.at}, action, actor=actor, metadata=metadata, shown=asked.queries
        )
        if applied.result not in ("done", "still_failing"):  # the page shows where it has come to
            raise (StatewardError if applied.result == "error" else EventRefused)(applied.message)
        on_applied(applied)
        run = head.id
        while (parent := self._agent.get(run).parent) is not None:
            self._agent.resume(run := parent)
        return None

    def _kinds(self, head: Head) -> dict[str, type[Event]]:
        """No event can be sent to a run of another agent's machine."""
        machine = self._agent._machines.get(head.machine) if head.root == self._agent.machine.name else None
        node = machine._table.nodes.get(machine._table.name_now(head.state)) if machine else None
        return {kind.__tag__: kind for kind in node.takes} if node and head.takes else {}

    def _asked(self, head: Head) -> dict[str, Any]:
        """The data of the event with which the run entered its state."""
        entry = self._store.last(head, lambda record: record.target is not None)
        return entry.data if entry else {}

    def _event(self, head: Head, tag: str, data: str) -> Event:
        kinds = self._kinds(head)
        if kinds and tag == CallChecked.__tag__:  # it needs no row
            kinds.setdefault(tag, CallChecked)
        if tag not in kinds:
            takes = ", ".join(kinds) or "nothing from this agent"
            raise EventRefused(f"run {head.id!r} is in {head.state!r}, which takes {takes}, and not {tag!r}.")
        event = event_from_form(kinds, tag, data)
        if isinstance(event, Approve) and event.arguments is None:
            asked = self._asked(head)
            if asked.get("edited") and "approver" in asked:  # an approver's changes must be repeated
                event = event.model_copy(update={"arguments": asked["arguments"]})
        return event.model_copy(update={"call": head.id}) if isinstance(event, ANSWERS) else event
