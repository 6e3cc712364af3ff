"""The first prompt, call or answer in which two runs differ. Plain data in, plain data out, in linear time.

Runs are compared visit by visit. Calls that run side by side are journalled in any order, so within a visit each
is matched with the other run's call that asked the same, wherever that stands.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from stateward.diagrams import labels
from stateward.diagrams.exchanges import Exchange, Messages, Reader, canonical
from stateward.diagrams.graph import Step

Kind = Literal["prompt", "call", "answer"]
_SETUP = {"tools": "tools", "output": "output type", "settings": "settings"}


@dataclass(frozen=True)
class Difference:
    """The first thing that differs between two runs, from `outcome.compare(other).difference`.

    Attributes:
        kind: "prompt" for a request to a model, "call" for a tool's call, or "answer" for a reply or an event.
        name: The name of the model, the tool or the event.
        part: What differs. Of a prompt it is "model", "system prompt", "message N" (counted from 1), "tools",
            "output type" or "settings". Of a call it is "name", "arguments" or "result". Of an answer it is a
            model's "reply", or the "event" that a person sent or an activity returned. For a prompt or a call that
            only one run has, it is "request".
        first: That part in the first run, as JSON data.
        second: That part in the second run.
        records: Where each run has it, as `(run id, seq)`, or None for a run that has no such record.
    """

    kind: Kind
    name: str
    part: str
    first: Any
    second: Any
    records: tuple[tuple[str, int] | None, tuple[str, int] | None]

    def __str__(self) -> str:
        first, second = excerpts(self, 70)
        return f"{headline(self)}: {first}, against {second}"


def first_difference(first: Iterable[Step], second: Iterable[Step]) -> Difference | None:
    """Each trace is a run's records, then those of any descendants. Ids, times and usage do not count."""
    messages = Messages()
    readers = Reader(first, messages), Reader(second, messages)
    return _Search(readers).in_runs(readers[0].top, readers[1].top)


def headline(difference: Difference) -> str:
    name, part = labels.clip(difference.name, 60), difference.part
    if part == "request":
        return f"Only one run {'asks' if difference.kind == 'prompt' else 'calls'} {name}"
    if part == "name":
        return "Another tool is called"
    if part == "event":
        types = [event["type"] for event in (difference.first, difference.second) if event]
        if len(set(types)) == 2:
            return f"One run has {name} where the other has {labels.clip(types[1], 60)}"
        return f"The event {name} differs" if len(types) == 2 else f"Only one run has {name}"
    if difference.kind == "prompt":
        return f"The prompt to {name} differs in {'' if part.startswith('message') else 'its '}{part}"
    return f"The {part} of {name} {'differ' if part == 'arguments' else 'differs'}"


def excerpts(difference: Difference, length: int) -> list[str]:
    """The two values on a line each, from just before where they part."""
    values = difference.first, difference.second
    texts = [
        _written(value) if record else "nothing"
        for value, record in zip(values, difference.records, strict=True)
    ]
    same = next((n for n, (a, b) in enumerate(zip_longest(*texts)) if a != b), 0)
    start = max(0, min(same - length // 2, max(map(len, texts)) - length))
    return [
        labels.clip("…" * bool(start) + text[start + bool(start) :][: length + 1], length) for text in texts
    ]


def _written(value: Any) -> str:
    """As JSON, except that a model's message with tool calls is put as the calls, which are what one wants to read."""
    match value:
        case {"role": "assistant", "tool_calls": [_, *_] as calls, **rest} if rest.keys() <= {"content"}:
            if all(isinstance(call, dict) and call.keys() == {"name", "arguments"} for call in calls):
                made = ", ".join(f"{call['name']}({_written(call['arguments'])})" for call in calls)
                return f"{_written(rest['content'])} and calls {made}" if rest else f"calls {made}"
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class _Search:
    """Walks two families of runs in step."""

    readers: tuple[Reader, Reader]

    def in_runs(self, first: str, second: str) -> Difference | None:
        visits = self.readers[0].visits(first), self.readers[1].visits(second)
        for ours, theirs in zip_longest(*visits, fillvalue=list[Exchange]()):
            for one, other in _paired(ours, theirs):
                if found := self._between(one, other):
                    return found
        return None

    def _between(self, one: Exchange | None, other: Exchange | None) -> Difference | None:
        either = one or other
        assert either is not None
        if one and other and either.kind == "child" and one.child and other.child:
            return self.in_runs(one.child, other.child)
        if either.kind in ("prompt", "call") and not (one and other and one.identity == other.identity):
            return _in_requests(either, one, other)
        results = [each and each.result for each in (one, other)]
        places = (one.result_at if one else None, other.result_at if other else None)
        if canonical(results[0]) == canonical(results[1]) and all(places) == any(places):
            return None
        if either.kind == "call":
            return Difference("call", either.name, "result", results[0], results[1], places)
        part = "reply" if either.kind == "prompt" else "event"
        return Difference("answer", either.name, part, results[0], results[1], places)


def _paired(
    ours: list[Exchange], theirs: list[Exchange]
) -> Iterator[tuple[Exchange | None, Exchange | None]]:
    """Each with one that asked the same, or else with the next of its kind that has no such partner."""
    partners: dict[Exchange, Exchange] = {}
    for by in ("identity", "kind"):
        free = defaultdict[object, deque[Exchange]](deque)
        for other in theirs:
            if other not in partners:
                free[other.kind, getattr(other, by)].append(other)
        for one in ours:
            if one not in partners and (alike := free[one.kind, getattr(one, by)]):
                partners[one] = other = alike.popleft()
                partners[other] = one
    pairs = [(place, one, partners.get(one)) for place, one in enumerate(ours)]
    alone = [(place, None, other) for place, other in enumerate(theirs) if other not in partners]
    within: list[tuple[int, Exchange | None, Exchange | None]] = [*pairs, *alone]
    # The event that ends a visit comes last, however many calls the other run made in it.
    within.sort(key=lambda pair: (any(each and each.kind == "move" for each in pair[1:]), pair[0]))
    return ((one, other) for _, one, other in within)


def _in_requests(either: Exchange, one: Exchange | None, other: Exchange | None) -> Difference:
    kind: Kind = "prompt" if either.kind == "prompt" else "call"
    places = (one.request_at if one else None, other.request_at if other else None)
    ours, theirs = (each.request() if each else None for each in (one, other))
    if ours is None or theirs is None:
        return Difference(kind, either.name, "request", ours, theirs, places)
    parts = _prompt_parts(ours, theirs) if kind == "prompt" else ((n, ours[n], theirs[n]) for n in ours)
    part, first, second = next(each for each in parts if canonical(each[1]) != canonical(each[2]))
    return Difference(kind, either.name, part, first, second, places)


def _prompt_parts(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    yield "model", ours["model"], theirs["model"]
    for number, pair in enumerate(zip_longest(ours["messages"], theirs["messages"]), 1):
        if number == 1 and any(m and m["role"] == "system" for m in pair):
            first, second = (m.get("content", "") if m and m["role"] == "system" else None for m in pair)
            yield "system prompt", first, second
        yield f"message {number}", pair[0], pair[1]
    for name in dict.fromkeys((*_SETUP, *ours, *theirs)):
        yield _SETUP.get(name, name), ours.get(name), theirs.get(name)
