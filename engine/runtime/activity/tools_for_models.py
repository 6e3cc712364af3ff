"""A tool's call that a model asked for. Its result is journalled together with what the model is told."""

import contextlib
from typing import Any

from pydantic import JsonValue
from pydantic_core import from_json

from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import NotStorable, explain
from stateward.engine.core.events import Event
from stateward.engine.core.messages import Image, Message
from stateward.engine.core.questions import Question, name_of_kind
from stateward.engine.core.vocabulary import (
    ToolCallSucceeded,
)
from stateward.engine.loop import clock
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.told import Wording, as_text, cut_to_fit
from stateward.engine.runtime.activity.tools import JournalledCall, make_call
from stateward.engine.tools.tool import Tool


async def call_for_model(
    run: ActivityContext, tool: Tool[..., Any], arguments: dict[str, Any]
) -> tuple[Any, Message]:
    """Make a call that a model asked for, with parsed arguments. Any data will do as its result.

    Returns the result, as JSON data unless it reads back equal, and what to tell the model. A replay gives the same.
    If the result is an event, the message's `call_id` is the key of the call, by which a state can pass it on.
    """
    answer: tuple[Any, Message] = await make_call(CallForModel, run, tool, arguments)
    return answer


class CallForModel(JournalledCall):
    """A call whose result is for a model to read. It has had its effect, so no size or type of data makes it fail."""

    is_the_models = True

    __slots__ = ()

    def _record_result(self, result: Any) -> tuple[Any, Message]:
        name, limit = self.tool.name, self.run.host.services.limits.payload
        if isinstance(result, Question):
            kind = name_of_kind(type(result))
            raise TypeError(
                f"{name} returned a {kind}, which its return annotation does not name. Write -> {kind}."
            )
        try:
            wording = Wording(result, limit // 2)
        except Exception as error:  # an iterator runs the tool's own code
            raise NotStorable(
                f"{name} returned {type(result).__name__}, which a model cannot be sent ({explain(error)[:200]}). "
                "Return data, such as text, a dict, rows or a pydantic model."
            ) from error
        if isinstance(result, Event):
            return self._record_event(result, wording)
        exact = self._exactly(result) if wording.may_read_back else None
        message = wording.message_for_exact(exact[0]) if exact else wording.message()
        if exact and self._record(exact[1], message):
            return exact[0], message
        event = self._record(wording.data, message) or self._record(wording.data, wording.message())
        if event is None:
            text = cut_to_fit(message, limit - 500)
            event = ToolCallSucceeded(
                call=self.key, name=name, result=text, seconds=clock.since(self.started)
            )
            self.run.note(event, self.request_seq)
        return self._replay(event)

    def _record_event(self, event: Event, wording: Wording) -> tuple[Any, Message]:
        """Its class is journalled too, since an annotation cannot tell apart two that have the same fields."""
        data, limit = wording.data, self.run.host.services.limits.payload
        with contextlib.suppress(NotStorable):
            data = from_json(encode(event, limit))
        kind, message = (event.__tag__, class_path(type(event))), wording.message()
        recorded = self._record(data, message, kind) or self._record(
            text := cut_to_fit(message, limit // 2), Message(role="tool", content=text), kind
        )
        assert recorded is not None
        return event, self._replay(recorded)[1]

    def _exactly(self, result: Any) -> tuple[Any, JsonValue] | None:
        """The result and its JSON data, if it would read back equal."""
        try:
            result, text = self._storable(result)
            self._require_equal(result, text)
        except Exception:  # other libraries raise their own errors when their values are compared
            return None
        return result, from_json(text)[0]

    def _record(
        self, data: JsonValue, message: Message, event_class: tuple[str, str] | None = None
    ) -> ToolCallSucceeded | None:
        """Journal the result, unless it is too large."""
        is_implied = not (message.images or message.documents) and message.content == as_text(data)
        event = ToolCallSucceeded(
            call=self.key, name=self.tool.name, result=data, seconds=clock.since(self.started),
            told=None if is_implied else message, event_class=event_class,
        )  # fmt: skip
        try:
            self.run.note(event, self.request_seq)
        except NotStorable:
            return None
        return event

    def _replay(self, known: ToolCallSucceeded) -> tuple[Any, Message]:
        try:
            value = super()._replay(known)
        except Exception:  # it was journalled as plain data, which its annotation need not fit
            value = known.result
        if known.told is None and isinstance(value, Image):  # the first release did not record `told`
            return value, Wording(value, 1).message()
        told = known.told or Message(role="tool", content=as_text(known.result))
        return value, told.model_copy(update={"call_id": known.call}) if known.event_class else told
