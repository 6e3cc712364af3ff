"""A run's records as its prompts, calls and events, without the ids and times that differ in every run."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from stateward.diagrams.graph import Step
from stateward.diagrams.path import failure

_BASE, _MODULUS = 0x9E3779B97F4A7C15F39CC0605CEDC835, 2**127 - 1
_RESULTS = ("LLMResponseReceived", "LLMRequestFailed", "ToolCallSucceeded", "ToolCallFailed")
_VARYING = {"Approve": "call", "Reject": "call", "Respond": "call", "Timeout": "scheduled"}
"""The field of each built-in event that holds an id or a time."""
_RUN_ID = re.compile(r"\b(run|its parent) '[^']*'")


@dataclass(eq=False)
class Exchange:
    """Something that a run asked, and what came of it. An event is a result that nothing asked for."""

    kind: Literal["prompt", "call", "child", "event", "move"]
    name: str
    identity: object = None
    """Equal for two that asked the same."""
    request: Callable[[], dict[str, Any]] = dict
    """What was asked. It is made on demand, since each prompt of a chat holds the whole chat."""
    request_at: tuple[str, int] | None = None
    result: Any = None
    result_at: tuple[str, int] | None = None
    child: str | None = None
    """The id of a child whose records are in the trace."""


class Messages:
    """A number for each distinct message, shared by the runs that are being compared."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, message: dict[str, Any]) -> int:
        return self._numbers.setdefault(canonical(message), len(self._numbers) + 1)


class _Prompts:
    """One run's numbered messages, with a rolling hash, so that a prompt's length costs nothing to compare."""

    def __init__(self, shared: Messages) -> None:
        self._shared, self._messages = shared, list[dict[str, Any]]()
        self._hashes, self._powers = [0], [1]

    def add(self, sent: dict[str, Any]) -> tuple[object, Callable[[], dict[str, Any]]]:
        """Take in an `LLMRequestSent`, and give its identity and its request."""
        hashes, powers = self._hashes, self._powers
        for message in map(_message, sent["new"]):
            self._messages.append(message)
            hashes.append((hashes[-1] * _BASE + self._shared.number(message)) % _MODULUS)
            powers.append(powers[-1] * _BASE % _MODULUS)
        digest = 0
        for start, end in sent["spans"]:
            digest = ((digest - hashes[start]) * powers[end - start] + hashes[end]) % _MODULUS
        return (sent["model"], digest, canonical(json.loads(sent["setup"]))), partial(self._request, sent)

    def _request(self, sent: dict[str, Any]) -> dict[str, Any]:
        messages = [message for start, end in sent["spans"] for message in self._messages[start:end]]
        return {"model": sent["model"], "messages": messages, **json.loads(sent["setup"])}


class Reader:
    """Reads a trace that has a run's records, and after them those of any of its descendants."""

    def __init__(self, trace: Iterable[Step], messages: Messages) -> None:
        self._messages, self._runs = messages, defaultdict[str, list[Step]](list)
        for step in trace:
            self._runs[step["run"]].append(step)
        self.top = next(iter(self._runs), "")

    def visits(self, run: str) -> Iterator[list[Exchange]]:
        """What happened in each stay in a state, ending with the event that left it."""
        prompts, children = _Prompts(self._messages), child_ids(self._runs[run])
        visit, calls, entered = list[Exchange](), dict[str, Exchange](), 0
        for step in self._runs[run]:
            data, at, kind = step["data"], (run, step["seq"]), _built_in(step)
            if step["kind"] == "late":
                continue
            if step["kind"] != "note":
                ends = step["kind"] in ("start", "move", "end")
                visit.append(
                    Exchange("move" if ends else "event", step["type"], result=_event(step), result_at=at)
                )
                if ends:
                    yield visit
                    visit, calls, entered = [], {}, step["seq"]
            elif kind in ("LLMRequestSent", "ToolCallRequested"):
                asked = _request(prompts, kind, data, at)
                if (
                    earlier := calls.get(data["call"])
                ) is None or earlier.result_at:  # or a crash cut it short
                    visit.append(asked)
                    calls[data["call"]] = asked
            elif kind in _RESULTS:
                if (
                    call := calls.get(data["call"])
                ) is None or call.result_at:  # it had no request of its own
                    visit.append(call := _unrequested(kind, data, at))
                call.result, call.result_at = _result(kind, data), at
            elif kind == "ChildrenStarted":
                for index in range(len(data["inputs"])):
                    child = next((id for id in children[entered, index] if id in self._runs), None)
                    visit.append(Exchange("child", "", index, child=child))
        yield visit


def child_ids(steps: Iterable[Step]) -> dict[tuple[int, int], list[str]]:
    """By visit and index: the ids that each child of one run may have. After a fork, it may be the original's."""
    ids: dict[tuple[int, int], list[str]] = {}
    entered = 0
    for step in steps:
        data, kind = step["data"], _built_in(step) if step["kind"] == "note" else None
        if step["target"] is not None:
            entered = step["seq"]
        elif kind == "ChildrenStarted":
            ids |= {(entered, n): [f"{step['run']}/{entered}.{n}"] for n in range(len(data["inputs"]))}
        elif kind == "ChildEnded" and "spawn" not in data:
            ids.get((entered, data["child"]["index"]), []).append(data["child"]["id"])
        elif kind == "Forked":
            for (visit, index), known in ids.items():
                if visit < entered:
                    known.append(f"{data['run']}/{visit}.{index}")
    return ids


def canonical(value: Any) -> str:
    """As text, so that the order of keys does not count, and 1 is not True."""
    return json.dumps(value, sort_keys=True)


def _built_in(step: Step) -> str | None:
    """The event's tag, unless it is a user's class with the same name."""
    is_ours = step["detail"].get("class", "stateward.").startswith("stateward.")
    return step["type"] if is_ours else None


def _request(prompts: _Prompts, kind: str, data: dict[str, Any], at: tuple[str, int]) -> Exchange:
    if kind == "LLMRequestSent":
        return Exchange("prompt", data["model"], *prompts.add(data), at)
    asked = {"name": data["name"], "arguments": data["arguments"]}
    return Exchange("call", data["name"], canonical(asked), asked.copy, at)


def _unrequested(kind: str, data: dict[str, Any], at: tuple[str, int]) -> Exchange:
    """For a call that a hook answered or a rule refused, or that began in an earlier state."""
    if kind.startswith("LLM"):
        return Exchange(
            "prompt", data["model"], data["model"], partial(dict, model=data["model"], messages=[]), at
        )
    return Exchange("call", data["name"], data["name"], partial(dict, name=data["name"], arguments=None), at)


def _result(kind: str, data: dict[str, Any]) -> Any:
    if kind == "ToolCallSucceeded":
        return data["result"]
    if kind != "LLMResponseReceived":
        return _failure(data)
    message = _message(data["reply"]["message"])
    if not message.keys() <= {"role", "content"}:
        return message
    text = message.get("content", "")
    return _parsed(text) if text.startswith("{") else text  # a structured answer


def _failure(data: dict[str, Any]) -> dict[str, Any]:
    return {"failed": data.get("kind"), "message": _RUN_ID.sub(r"\1", data.get("message", ""))}


def _event(step: Step) -> dict[str, Any]:
    data = _failure(step["data"]) if failure(step) is not None else step["data"]
    return {"type": step["type"], "data": _without_ids(data, _built_in(step))}


def _without_ids(value: Any, tag: str | None = None) -> Any:
    """An event's data. The engine's own values are known by their fields, wherever they are nested."""
    if isinstance(value, list):
        return list(map(_without_ids, value))
    if not isinstance(value, dict):
        return value
    fields = value.keys()
    if fields >= {"role", "content", "tool_calls", "call_id"}:
        return _message(value)
    if fields == {"id", "name", "arguments"} and isinstance(value["arguments"], str):
        return _tool_call(value)
    if fields >= {"message", "finish", "usage", "reasoning"}:
        return _without_ids(value["message"])
    if fields >= {"kind", "message", "attempt", "traceback"}:
        return _failure(value)
    if tag == "Cancelled" and fields == {"reason"}:
        return {"reason": _RUN_ID.sub(r"\1", str(value["reason"]))}
    if fields >= {"id", "index", "status", "type", "payload"}:
        last = _parsed(value["payload"]) if isinstance(value["payload"], str) else value["payload"]
        return {"status": value["status"], "type": value["type"], "data": _without_ids(last, value["type"])}
    id = "event_call" if fields >= {"ending", "event_call"} else _VARYING.get(tag or "")
    return {name: _without_ids(part) for name, part in value.items() if name != id}


def _message(message: dict[str, Any]) -> dict[str, Any]:
    kept = {k: v for k, v in message.items() if v and k not in ("call_id", "provider_data")}
    return kept | {"tool_calls": list(map(_tool_call, kept["tool_calls"]))} if "tool_calls" in kept else kept


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    return {"name": call["name"], "arguments": _parsed(call["arguments"])}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
