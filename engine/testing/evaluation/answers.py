"""A stored call's result as the tool or the model gave it: a value, a reply, or an error to raise."""

import contextlib
import functools
import json
import sys
from typing import Any

from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Failed
from stateward.engine.core.messages import Message, Reply, Usage
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import LLMResponseReceived, ToolCallPaused
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.testing.evaluation.played import OpenCall
from stateward.engine.tools.tool import Tool

_JUDGED_BY_THE_CALLER = ("bad_output", "call_as_text")


def value_of(result: Record, tool: Tool[..., Any]) -> Any:
    """What a tool returned, as its annotation says. If that no longer fits, it is plain data."""
    if result.type == ToolCallPaused.__tag__:
        return tool._question(ToolCallPaused.model_validate_json(result.payload))
    data = result.data["result"]
    try:
        return tool._result.validate_json(json.dumps([data]))[0]
    except Exception:
        return data


def reply_of(result: Record, became: Record | None, longest: int) -> Reply | None:
    """What a model said, or None if it failed. An answer that was refused is given again, for today's code to judge.

    `became` is the `Failed` of the call, if it has one. A refused answer is cut to `longest` characters in its record.
    """
    if result.type == LLMResponseReceived.__tag__:
        return LLMResponseReceived.model_validate_json(result.payload).reply
    data, code = result.data, _facts(result, became).get("code")
    if (
        data["kind"] != "invalid"
        or code not in _JUDGED_BY_THE_CALLER
        or not 0 < len(data["partial"]) < longest
    ):
        return None
    return Reply(message=Message(role="assistant", content=data["partial"]), usage=Usage(**data["usage"]))


def error_of(result: Record, became: Record | None, call: OpenCall) -> Exception:
    """The error of a failed call. It is of the class that was raised if that is known, but has only its message."""
    data, facts = result.data, _facts(result, became)
    failure = Failure(
        data["kind"], data["message"], code=facts.get("code"), retry_after=facts.get("retry_after")
    )
    error = _of_class(facts.get("type", ""), failure)
    if data["kind"] == "invalid":  # an "invalid" that comes with its event is taken for that of a nested call
        return error
    if became is not None and became.data["message"] == data["message"]:
        event = Failed.model_validate_json(became.payload).model_copy(update={"state": "", "attempt": 1})
    else:
        source: Any = call.point
        event = call.run.to_failed(failure, source, call.name, key=call.key, dependency=call.dependency)
    attach_failed(error, event.model_copy(update={"error": type(error).__name__, "key": call.key}))
    return error


def _facts(result: Record, became: Record | None) -> dict[str, Any]:
    """The first release did not record how a call failed, but its `Failed` says some of that."""
    if "raised" in result.detail or became is None:
        return dict(result.detail.get("raised", {}))
    return {name: became.data[name] for name in ("code", "retry_after")}


def _of_class(name: str, failure: Failure) -> Exception:
    """Nothing is imported: the code can catch only a class that is loaded."""
    module, _, path = name.partition(":")
    kind: Any = functools.reduce(
        lambda at, part: getattr(at, part, None), path.split("."), sys.modules.get(module)
    )
    if kind is Failure or not (isinstance(kind, type) and issubclass(kind, Exception)):
        return failure
    with contextlib.suppress(Exception):  # some classes cannot be subclassed, or made without their arguments
        stand_in = _stand_in(kind)  # type: ignore[arg-type]  # mypy takes the class to be unhashable
        error: Exception = stand_in.__new__(stand_in)
        error.args, error.__cause__ = (failure.message,), failure
        if isinstance(error, Failure):
            vars(error).update(vars(failure))
        return error
    return failure


@functools.lru_cache(maxsize=256)
def _stand_in(kind: type[Exception]) -> type[Exception]:
    return type(kind.__name__, (kind,), {"__str__": lambda self: self.args[0], "__module__": kind.__module__})
