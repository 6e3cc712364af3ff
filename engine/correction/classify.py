"""From an exception to a `Failed` event, with no secret in it.

Nothing here may raise, whatever the exception is like: the run would be left with no record of its failure.
"""

import contextlib
import json
import traceback
from collections.abc import Callable, Iterator

from pydantic import ValidationError

from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.errors import Failure, describe
from stateward.engine.core.events import Failed, FailureSource
from stateward.engine.core.text import escape_surrogates
from stateward.engine.correction.diagnosis.answers import rejects_an_answer
from stateward.engine.correction.diagnosis.diagnose import diagnose
from stateward.engine.correction.diagnosis.kinds import BAD_DATA, BUG, Diagnosis
from stateward.engine.correction.diagnosis.trace import handled_before
from stateward.engine.hooks.attached import attach_failed, attached_failed, attributes_of

# When parallel work fails in several ways, the kind that calls for the most caution is reported.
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
_LONGEST = 20_000

# Reading these through the base class runs no code of a subclass, which might raise.
_cause = vars(BaseException)["__cause__"].__get__
_members = vars(BaseExceptionGroup)["exceptions"].__get__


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
    """The event for an exception. An attached event is returned as it is, so a tool's failure stays the tool's.

    `work` holds the calls that the activity has made.
    """
    if known := attached_failed(error):
        return known

    def adjust(origin: BaseException, shown: BaseException, found: Failed | Diagnosis) -> Failed | Diagnosis:
        """Correct a diagnosis by what is known of the work that raised the exception."""
        if isinstance(found, Failed):
            return found
        if isinstance(origin, ValidationError) and found.kind == "invalid" and not found.stated:
            # The work had started, so the data that it could not parse may be the reply to a successful write.
            is_unsafe = source == "activity" and not (repeatable or rejects_an_answer(origin, work))
            if source == "tool" or is_unsafe:
                found = BAD_DATA
        elif source == "tool" and found == BUG and isinstance(origin, json.JSONDecodeError):
            found = BAD_DATA
        elif found.kind in ("transient", "permanent") and not found.stated and _follows_a_lost_reply(shown):
            found = found._replace(kind="unknown")
        return found._replace(kind="transient") if found.kind == "unknown" and repeatable else found

    # `origin` is the exception that decides the kind, and `shown` is the one whose text is recorded.
    found: Failed | Diagnosis
    origin, shown, found = error, error, BUG
    if source != "guard":
        with contextlib.suppress(Exception, SystemExit):
            origin, shown, found = min(
                ((origin, shown, adjust(origin, shown, found)) for origin, shown, found in _origins(error)),
                key=lambda each: (_GRAVEST_FIRST.index(each[2].kind), -(each[2].retry_after or 0)),
            )
    if isinstance(found, Failed) and origin is shown:
        return found
    message = (isinstance(found, Diagnosis) and found.message) or _message(shown)
    if found.code == "bad_data" and isinstance(shown, ValidationError):
        message = f"{name} had started when it failed to validate {shown.title}: {message}"
    texts = {
        "message": _storable(message, scrub),
        "error": type(shown).__name__,
        "traceback": _storable(_traceback(shown), scrub),
    }
    if isinstance(found, Failed):
        return found.model_copy(update=texts)
    return Failed(
        kind=found.kind,
        source=source,
        name=escape_surrogates(str(name)),
        code=found.code and _storable(found.code, scrub),
        retry_after=found.retry_after,
        key=key,
        dependency=None if dependency is None else escape_surrogates(str(dependency)),
        **texts,  # type: ignore[arg-type]
    )


def detach_failed(error: BaseException, before: float) -> None:
    """Drop the events attached before this `perf_counter` time, since one exception may be raised many times."""
    for origin, _, _ in list(_origins(error, lambda _: None)):
        if attached_failed(origin, before):
            attach_failed(origin, None)


def is_from_a_refused_call(error: BaseException) -> bool:
    """Whether it holds an `invalid` that belongs to another call: a tool's bad arguments, or a model's bad answer."""
    origins = _origins(error, lambda error: BUG if issubclass(type(error), Failure) else None)
    return any(
        found.kind == "invalid" if isinstance(found, Failed) else attributes_of(origin).get("_bad_arguments")
        for origin, _, found in origins
    )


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
        if known := attached_failed(error):
            yield error, shown, known
        elif issubclass(type(error), BaseExceptionGroup):
            stack += [(member, wrapper) for member in reversed(_members(error))]
        elif (found := examine(error)) or (cause := _cause(error)) is None or id(cause) in seen:
            yield error, shown, found or BUG
        else:
            stack.append((cause, shown))


def _follows_a_lost_reply(error: BaseException) -> bool:
    """Whether it was raised while handling an unknown outcome, as when a program tries again by itself."""
    found = (attached_failed(earlier) or diagnose(earlier) for earlier in handled_before(error))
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
