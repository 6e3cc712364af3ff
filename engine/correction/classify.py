"""From an exception to a `Failed` event, with no secret in it.

Nothing here may raise, whatever the exception is like: the run would be left with no record of its failure.
"""

import contextlib
import json
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ValidationError

from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Failed, FailureSource
from stateward.engine.core.printable import describe
from stateward.engine.core.text import escape_surrogates
from stateward.engine.correction.diagnosis.answers import rejects_an_answer
from stateward.engine.correction.diagnosis.diagnose import diagnose
from stateward.engine.correction.diagnosis.kinds import BAD_DATA, BUG, Diagnosis
from stateward.engine.correction.diagnosis.trace import handled_before

# When parallel work fails in several ways, the one that calls for the most caution speaks for all.
_GRAVEST_FIRST = (
    "unknown",
    "bug",
    "denied",
    "exhausted",
    "soft",
    "permanent",
    "unavailable",
    "invalid",
    "transient",
)
_ASYNCIO_ONLY = ("no running event loop", "no current event loop", "unrecognized yield message")
_VERDICT = "__stateward_failed__"
_LONGEST = 20_000

# Every exception has these, and reading them this way runs none of a subclass's code.
_attributes: Callable[[BaseException], dict[str, Any]] = vars(BaseException)["__dict__"].__get__
_cause: Callable[[BaseException], BaseException | None] = vars(BaseException)["__cause__"].__get__
_members: Callable[[BaseException], tuple[BaseException, ...]] = vars(BaseExceptionGroup)[
    "exceptions"
].__get__


def to_failed(
    error: BaseException,
    source: FailureSource,
    name: str,
    scrub: Callable[[str], str],
    *,
    repeatable: bool = False,
    key: str | None = None,
    dependency: str | None = None,
    work: AttemptState | None = None,
) -> Failed:
    """The event for an exception. One that `attach_failed` has attached is kept, so a tool's failure stays the tool's.

    `work` holds the calls that the activity has made.
    """
    if known := _verdict(error):
        return known

    def weigh(origin: BaseException, shown: BaseException, found: Failed | Diagnosis) -> Failed | Diagnosis:
        if isinstance(found, Failed):
            return found
        if isinstance(origin, ValidationError) and found.kind == "invalid" and not found.stated:
            # The work had started, so what it could not parse may be the receipt for its effect.
            if source == "tool" or (
                source == "activity" and not (repeatable or rejects_an_answer(origin, work))
            ):
                found = BAD_DATA
        elif source == "tool" and found == BUG and isinstance(origin, json.JSONDecodeError):
            found = BAD_DATA
        elif found.kind in ("transient", "permanent") and not found.stated and _follows_a_lost_reply(shown):
            found = found._replace(kind="unknown")
        return found._replace(kind="transient") if found.kind == "unknown" and repeatable else found

    found: Failed | Diagnosis
    origin, shown, found = error, error, BUG
    if source != "guard":
        with contextlib.suppress(Exception, SystemExit):
            origin, shown, found = min(
                ((origin, shown, weigh(origin, shown, found)) for origin, shown, found in _origins(error)),
                key=lambda each: (_GRAVEST_FIRST.index(each[2].kind), -(each[2].retry_after or 0)),
            )
    if isinstance(found, Failed) and origin is shown:
        return found
    message = (isinstance(found, Diagnosis) and found.message) or _message(shown)
    if found.code == "bad_data" and isinstance(shown, ValidationError):
        message = f"{name} had started when it failed to validate {shown.title}: {message}"
    told = {
        "message": _storable(message, scrub),
        "error": type(shown).__name__,
        "traceback": _storable(_traceback(shown), scrub),
    }
    if isinstance(found, Failed):
        return found.model_copy(update=told)
    return Failed(
        kind=found.kind,
        source=source,
        name=escape_surrogates(str(name)),
        code=found.code and _storable(found.code, scrub),
        retry_after=found.retry_after,
        key=key,
        dependency=None if dependency is None else escape_surrogates(str(dependency)),
        **told,  # type: ignore[arg-type]
    )


def attach_failed(error: BaseException, failure: Failed | None) -> None:
    """Have `to_failed` give this event for the exception from now on; or with None, classify it afresh."""
    _attributes(error)[_VERDICT] = failure and (failure, time.perf_counter())


def detach_failed(error: BaseException, before: float) -> None:
    """Drop what `attach_failed` attached before this `perf_counter` time, since one object may be raised many times."""
    for origin, _, found in list(_origins(error, lambda _: None)):
        if isinstance(found, Failed) and _attributes(origin)[_VERDICT][1] < before:
            attach_failed(origin, None)


def is_from_a_refused_call(error: BaseException) -> bool:
    """Whether it holds an `invalid` that belongs to another call: a tool's bad arguments, or a model's bad answer."""
    return any(
        found.kind == "invalid" if isinstance(found, Failed) else _attributes(origin).get("_bad_arguments")
        for origin, _, found in _origins(
            error, lambda error: BUG if issubclass(type(error), Failure) else None
        )
    )


def _verdict(error: BaseException) -> Failed | None:
    attached: tuple[Failed, float] | None = _attributes(error).get(_VERDICT)
    return attached[0] if attached else None


def _origins(
    error: BaseException, examine: Callable[[BaseException], Diagnosis | None] = diagnose
) -> Iterator[tuple[BaseException, BaseException, Failed | Diagnosis]]:
    """Look into groups and through `raise ... from`, for the exceptions that decide the kind.

    Yields each of those, the exception to show for it (its outermost wrapper), and what it means.
    `__context__` is not followed: a bug raised while handling a connection error is still a bug.
    """
    seen: set[int] = set()
    stack: list[tuple[BaseException, BaseException | None]] = [(error, None)]
    while stack:
        error, wrapper = stack.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        shown = error if wrapper is None else wrapper
        if known := _verdict(error):
            yield error, shown, known
        elif issubclass(type(error), BaseExceptionGroup):
            stack += [(member, wrapper) for member in reversed(_members(error))]
        elif (found := examine(error)) or (cause := _cause(error)) is None or id(cause) in seen:
            yield error, shown, found or BUG
        else:
            stack.append((cause, shown))


def _follows_a_lost_reply(error: BaseException) -> bool:
    """Whether it was raised while handling an unknown outcome, as when a program tries again by itself."""
    found = (_verdict(earlier) or diagnose(earlier) for earlier in handled_before(error))
    return any(each is not None and each.kind == "unknown" for each in found)


def _message(error: BaseException) -> str:
    message = describe(error).partition("\nFor more information check: ")[0]
    if issubclass(type(error), RuntimeError | TypeError) and any(sign in message for sign in _ASYNCIO_ONLY):
        return 'this code needs asyncio, and blocking calls run on trio. Pass Agent(..., loop="asyncio").'
    return message


def _traceback(error: BaseException) -> str:
    with contextlib.suppress(Exception, SystemExit):
        return "".join(traceback.format_exception(error))
    with contextlib.suppress(Exception, SystemExit):  # odd notes or causes, so show only its own frames
        return "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])
    return ""


def _storable(text: str, scrub: Callable[[str], str]) -> str:
    try:
        text = scrub(text)
    except Exception:
        return "(left out, because it could not be checked for secrets)"
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}\n[{len(text) - _LONGEST:,} characters cut]\n{text[-_LONGEST // 2 :]}"
    return escape_surrogates(text)
