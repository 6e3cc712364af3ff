"""Making the record of a call's result from a plain value, with the checks that the call's own result had."""

import contextlib
import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from stateward.engine.core.builtin import holds
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import EventRefused, Failure, NotStorable, explain
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.messages import Message, Reply, Request, ToolCall
from stateward.engine.core.records import Record
from stateward.engine.core.rules.rulebook import is_approval, tools_in
from stateward.engine.core.run_state import RunState
from stateward.engine.core.text import strip_fence
from stateward.engine.core.vocabulary import (
    LLMRequestFailed,
    LLMResponseReceived,
    ToolCallFailed,
    ToolCallPaused,
)
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.replies import output_type, refuse_slips, without_surrogates
from stateward.engine.runtime.activity.tools import JournalledCall
from stateward.engine.runtime.activity.tools_for_models import CallForModel
from stateward.engine.runtime.forks.calls import is_reply
from stateward.engine.runtime.services import Services
from stateward.engine.tools.json_schema import schema_checker
from stateward.engine.tools.tool import Tool


@dataclass(frozen=True)
class Results:
    """For the call whose result is in `record`. It has no `request` if it was refused or a hook answered it."""

    services: Services
    run_state: RunState
    record: Record
    request: Record | None
    prompt: Request | None

    def event_for(self, value: Any) -> Event:
        """Raises `EventRefused` if the value does not fit."""
        if isinstance(value, Failed):
            raise EventRefused("to make a call fail, pass an exception, such as Failure(kind, message).")
        if not is_reply(self.record):
            self._require_allowed()
        if isinstance(value, Exception):
            return self._failure(value)
        try:
            return self._reply(value) if is_reply(self.record) else self._result(value)
        except (Failure, NotStorable) as error:
            raise EventRefused(getattr(error, "message", str(error))) from None

    def _require_allowed(self) -> None:
        """A result for a call that was refused would count, for the rules, as a call that they had allowed."""
        data, book = self.record.data, self.services.machine._table.rulebook
        if not holds(self.record, ToolCallFailed):
            return
        is_denied, is_ruled = data["kind"] == "denied", book is not None and data["name"] in book.held
        paused = self.run_state.log.last(ToolCallPaused, None)
        was_paused = paused is not None and paused.call == data["call"]
        if (is_denied or is_ruled) if self.request is None else (is_denied and was_paused):
            raise EventRefused(
                f"{data['name']} was not allowed to run, and rules hold in a fork too. Replace an earlier record, "
                f"so that it is allowed. It was refused with: {data['message'][:300]}"
            )

    def _failure(self, error: Exception) -> Event:
        data = self.record.data
        to_failed: Any = self.services.definitions.to_failed
        if is_reply(self.record):
            failure = to_failed(error, "model", data["model"], repeatable=True)
            return LLMRequestFailed(
                call=data["call"], model=data["model"], kind=failure.kind, message=failure.message
            )
        repeatable = self.request is not None and self.request.data["repeatable"]
        failure = to_failed(error, "tool", data["name"], repeatable=repeatable)
        return ToolCallFailed(
            call=data["call"], name=data["name"], kind=failure.kind, message=failure.message
        )

    def _reply(self, value: Any) -> Event:
        prompt, data = self.prompt, self.record.data
        reply = without_surrogates(self._as_reply(value))
        if reply.finish in ("refusal", "length") or reply.message.role != "assistant":
            raise EventRefused(
                "the reply must be the assistant's, and whole. For a call that fails, pass Failure(kind, message)."
            )
        if prompt is not None:
            refuse_slips(reply, prompt)
            is_the_answer = not (prompt.tools and (reply.message.tool_calls or reply.finish == "pause"))
            if prompt.output and is_the_answer and (problem := self._problem_with_output(prompt, reply.text)):
                raise EventRefused(f"the reply does not fit {prompt.output.name} ({problem}).")
        return LLMResponseReceived(call=data["call"], model=data["model"], reply=reply)

    def _as_reply(self, value: Any) -> Reply:
        if isinstance(value, Reply):
            return value
        parts = list(value) if isinstance(value, list | tuple) else [value]
        if isinstance(value, str):
            value = Message(role="assistant", content=value)
        elif parts and all(isinstance(part, ToolCall) for part in parts):
            prefix = f"call_{self.record.data['call'][:8]}"
            named = (c.model_copy(update={"id": c.id or f"{prefix}_{n}"}) for n, c in enumerate(parts))
            value = Message(role="assistant", tool_calls=tuple(named))
        elif not isinstance(value, Message):
            if self.prompt is None or self.prompt.output is None:
                raise EventRefused(
                    f"it is a model's reply, so give text, tool calls or a Reply, not {type(value).__name__}."
                )
            value = Message(role="assistant", content=to_json(_as_data(value)).decode())
        return Reply(message=value, finish="tool_calls" if value.tool_calls else "stop")

    def _problem_with_output(self, prompt: Request, text: str) -> str:
        """By the output's class if the activity names it, since that may have validators, and else by its schema."""
        assert prompt.output is not None
        try:
            for kind in (*self.run_state.node.returns, *self._named_by_activity()):
                if not isinstance(kind, type) or kind.__name__ != prompt.output.name:
                    continue
                if issubclass(kind, BaseModel) and output_type(kind).schema == prompt.output:
                    output_type(kind).parse(text)
                    return ""
            return schema_checker(prompt.output.json_schema)(json.loads(strip_fence(text)))
        except (ValueError, RecursionError) as error:
            return explain(error)[:300]

    def _result(self, value: Any) -> Event:
        key, name = self.record.data["call"], self.record.data["name"]
        if isinstance(value, Reply):
            raise EventRefused(f"it is the result of {name}, so give what that returns, not a Reply.")
        table, tool = self.run_state.table, self._tool(name)
        is_for_a_model = is_approval(table) or self.run_state.node.state._otherwise is not None
        if tool is None:
            tool, value = Tool(_untyped, name=name), value if is_for_a_model else _as_data(value)
        else:
            value = _fitted(tool, value)
        noted: list[Event] = []

        def note(event: Event, cause: int | None) -> None:
            encode(event, self.services.limits.payload)
            noted.append(event)

        # The code that journals a real result needs only these of its run.
        run = cast(ActivityContext, SimpleNamespace(host=SimpleNamespace(services=self.services), note=note))
        (CallForModel if is_for_a_model else JournalledCall)(run, tool, key, {}, {})._record_result(value)
        return noted[-1].model_copy(update={"seconds": 0})

    def _tool(self, name: str) -> Tool[..., Any] | None:
        """The tool whose annotation the result must fit, if a state lists it or the activity names it."""
        listed = (*self.run_state.node.state._tools, *self._named_by_activity())
        for found in (*listed, *tools_in(self.services.machine._table.family)):
            if inspect.isfunction(found) and found.__name__ == name:
                return Tool(found)
            if isinstance(found, Tool) and found.name == name:
                return None if found._may_pause else found
        return None

    def _named_by_activity(self) -> Iterator[object]:
        activity = self.run_state.node.state._activity
        with contextlib.suppress(TypeError, ValueError):  # it is no function, or has an empty cell
            found = inspect.getclosurevars(inspect.unwrap(cast(Any, activity)))
            yield from (*found.nonlocals.values(), *found.globals.values())


def _fitted(tool: Tool[..., Any], value: Any) -> Any:
    try:
        return tool._result.validate_python([value])[0]
    except NotStorable:  # pydantic cannot check its annotation
        return value
    except ValueError as error:
        returns = inspect.formatannotation(tool._parameters.hints.returns)
        raise EventRefused(
            f"{tool.name} returns {returns}, and {value!r:.80} does not fit ({explain(error, wrapped=True)[:300]})."
        ) from None


def _as_data(value: Any) -> Any:
    try:
        return to_jsonable_python(value, by_alias=True)
    except (ValueError, RecursionError):
        raise EventRefused(
            f"{type(value).__name__} is not data. Give JSON data or a pydantic model."
        ) from None


def _untyped() -> Any:
    """Stands for a tool whose annotation is not known."""
