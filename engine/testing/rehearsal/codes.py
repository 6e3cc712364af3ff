"""The failures, with a code or a Retry-After, that a state's guards treat differently from a bare failure."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from stateward.engine.core.errors import KINDS, FailureKind
from stateward.engine.core.events import Failed
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Node
from stateward.engine.correction.diagnosis.codes import REPLY_LOST_AT_A_GATEWAY
from stateward.engine.models.statuses import kind_of_status
from stateward.engine.testing.rehearsal.faults import INJECTED_CODE, LOST_REPLY
from stateward.engine.testing.rehearsal.guards import mentions_of

_MOST = 24
"""Failures for one call, beyond the bare ones."""
_OF_ANY_MODEL = ("permanent:context_overflow", "permanent:refusal")
"""Tried whatever the guards test, since hooks and activities also act on them."""
_OF_MODELS: dict[str, FailureKind] = {
    **dict.fromkeys(("no_connection", "timeout", "cut_off", "provider_error", "bad_reply"), "transient"),
    **dict.fromkeys(("bad_output", "length", "call_as_text"), "invalid"),
    **dict.fromkeys(("context_overflow", "refusal", "no_quota", "missing_key"), "permanent"),
    **dict.fromkeys(("bad_request", "unsupported_document", "certificate"), "permanent"),
}
_OF_SERVICES: dict[str, FailureKind] = {
    **dict.fromkeys(("timeout", "cut_off", "bad_data"), "unknown"),
    **dict.fromkeys(("no_quota", "tool_error"), "permanent"),
    "no_connection": "transient",
}
_OF_THE_ENGINE = {
    *("steps", "seconds", "resumes", "depth", "calls", "tokens", "cost", "payload", "no_usage", "no_row"),
    *("interrupted", "still_running", "unverified", "not_confirmed", "cannot_confirm", "no_strategy"),
    *("breaker_open", "rate_limit", "policy", "rule", "memory_conflict", "bad_arguments", "unanswered"),
    *("not_passed", "hops", "messages", "children", "no_run", "ended", "queue", "not_started"),
}
"""Each reports something that the engine has seen for itself, so no call can fail with it."""
_LIKELIEST_FIRST: tuple[FailureKind, ...] = (
    "permanent", "transient", "invalid", "soft", "unavailable", "denied", "unknown",
)  # fmt: skip
_STATUSES = (400, 401, 403, 404, 409, 422, 429, 500, 502, 503)
"""For a guard that tests only the start of a code, such as "http_4"."""
_WAITS = (1, 60, 3_600, 86_400)


def coded_failures(run_state: RunState, point: str, name: str) -> list[str]:
    """For a call that the run's activity is making: a failure for each way in which the guards can answer."""
    guards = list(_guards(run_state.node, set()))
    mentions, work = mentions_of(guards), run_state.work[run_state.state]
    source: Any = "activity" if point == "state" else point

    def answers(kind: FailureKind, code: str = INJECTED_CODE, wait: int | None = None) -> tuple[bool, ...]:
        failure = Failed(
            kind=kind, code=code, retry_after=wait, source=source, name=name, state=run_state.state,
            attempt=work.tries, dependency=run_state.node.state._dependency,
        )  # fmt: skip
        return tuple(_passes(guard, run_state, failure) for guard in guards)

    found: dict[object, str] = {}
    codes = list(_codes(mentions.words, mentions.numbers)) if "code" in mentions.names else []
    for code in codes:
        for kind in _kinds(code, point):
            if (answer := answers(kind, code)) != answers(kind):
                found.setdefault((kind, answer), f"{kind}:{code}")
                if kind == "unknown":
                    found.setdefault((LOST_REPLY, answer), f"{LOST_REPLY}:{code}")
                break
    if "retry_after" in mentions.names:
        busy = "http_429" if "http_429" in codes else INJECTED_CODE
        for wait in sorted({*_WAITS, *(int(n) + 1 for n in mentions.numbers if 1 <= n < _WAITS[-1])}):
            for code in dict.fromkeys((INJECTED_CODE, busy)):
                if (answer := answers("transient", code, wait)) != answers("transient", code):
                    kind_and_code = "transient" if code == INJECTED_CODE else f"transient:{code}"
                    found.setdefault(("wait", answer), f"{kind_and_code}@{wait}s")
    return list(dict.fromkeys([*(_OF_ANY_MODEL if point == "model" else ()), *found.values()]))[:_MOST]


def is_users_own(code: str | None) -> bool:
    """Whether nothing but the user's code says which calls can fail with this code."""
    return code is not None and not (code in _OF_MODELS or code in _OF_SERVICES or _status(code))


def _guards(node: Node, seen: set[Node]) -> Iterator[Callable[..., object]]:
    """Those that see a state's failure: its own, and those of the choices that it leads to."""
    seen.add(node)
    for edge in node.edges:
        if issubclass(Failed, edge.row.event):
            if edge.row.guard:
                yield edge.row.guard
            if edge.target and edge.target.kind == "choice" and edge.target not in seen:
                yield from _guards(edge.target, seen)


def _passes(guard: Callable[..., object], run_state: RunState, failure: Failed) -> bool:
    try:
        return bool(guard(run_state.log, failure))
    except Exception:
        return False


def _codes(words: dict[str, None], numbers: dict[float, None]) -> Iterator[str]:
    for word in words:
        if re.fullmatch(r"http_?\d{0,2}", word):
            yield from (f"http_{status}" for status in _STATUSES if f"http_{status}".startswith(word))
        elif word not in KINDS:
            yield word
    yield from (f"http_{number}" for number in numbers if isinstance(number, int) and 400 <= number < 600)


def _status(code: str) -> int | None:
    return int(code[5:]) if re.fullmatch(r"http_[345]\d\d", code) else None


def _kinds(code: str, point: str) -> tuple[FailureKind, ...]:
    """The kinds that a failure with this code can have, at this point."""
    if status := _status(code):
        if point != "model" and status in (409, *REPLY_LOST_AT_A_GATEWAY):
            return ("permanent" if status == 409 else "unknown",)
        return (kind_of_status(status),)
    if kind := (_OF_MODELS if point == "model" else _OF_SERVICES).get(code):
        return (kind, "transient") if kind == "unknown" else (kind,)  # as it is for repeatable work
    return _LIKELIEST_FIRST if point != "model" and is_users_own(code) and code not in _OF_THE_ENGINE else ()
