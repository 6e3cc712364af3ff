"""The kinds that a program states itself, by raising `Failure` or with `register_error`."""

import contextlib
import enum
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import KINDS, Failure, FailureKind, describe
from stateward.engine.core.introspect import is_async
from stateward.engine.correction.diagnosis.kinds import BUG, Diagnosis
from stateward.engine.correction.diagnosis.trace import read
from stateward.engine.loop.loops import logger

E = TypeVar("E", bound=Exception)

_registered: dict[type, Callable[[Any], object]] = {}


def register_error(
    error_type: type[E], kind: FailureKind | Callable[[E], FailureKind | Failure | None] | None, /
) -> None:
    """Say which kind of failure an exception class stands for, in every agent of this process.

    Use it for a library that the engine does not know, or to overrule what the engine makes of one. Call it in a
    module that every worker imports.

    Args:
        error_type: The class. Its subclasses are covered too, and the nearest registered class is asked first.
        kind: A kind, or a plain function of the exception. The function returns a kind, a `Failure` (to give a
            message, `code` or `retry_after` too), or None for no opinion. If it raises or returns anything else,
            that is logged and counts as None. Registering a class again replaces its entry, and None removes it.

    Raises:
        TypeError: `error_type` is not an exception class, is `Failure` or an exception group, or the function is
            async or does not take one argument.
        ValueError: `kind` is not a kind of failure.

    Example:
        ::

            from stateward.engine.correction import register_error

            class CardDeclined(Exception): ...

            class BankError(Exception): ...

            register_error(CardDeclined, "permanent")
            register_error(BankError, lambda error: "transient" if "busy" in str(error) else None)
    """
    if not (isinstance(error_type, type) and issubclass(error_type, Exception)):
        raise TypeError(
            f"register_error needs an exception class first, such as OSError, not {error_type!r}."
        )
    if issubclass(error_type, Failure | BaseExceptionGroup):
        raise TypeError(f"{error_type.__name__} gets its kind from what it holds. Register another class.")
    if kind is None:
        _registered.pop(error_type, None)
    elif callable(kind):
        if is_async(kind) or not takes(kind, 1):
            raise TypeError(f"the function for {error_type.__name__} must be a plain def of one exception.")
        _registered[error_type] = kind
    elif kind in KINDS:
        _registered[error_type] = lambda error: kind
    else:
        raise ValueError(
            f"{kind!r} is not a kind of failure. Give a function, or one of: {', '.join(KINDS)}."
        )


def stated_kind(error: BaseException) -> Diagnosis | None:
    if issubclass(type(error), Failure):
        return _of_failure(error)
    for base in type(error).__mro__:
        if (mapping := _registered.get(base)) is None:
            continue
        try:
            answer = mapping(error)
            if isinstance(answer, Failure) and answer.kind in KINDS:
                return _of_failure(answer)._replace(message=describe(answer))
            if isinstance(answer, str) and answer in KINDS:
                return Diagnosis(KINDS[KINDS.index(answer)], stated=True)
            if answer is None:
                continue
            problem = f"returned a {type(answer).__name__} that is not a kind, a Failure or None"
        except (Exception, SystemExit) as raised:
            problem = f"raised {type(raised).__name__}"  # its message could hold a secret
        logger.warning("the function registered for %s was ignored, because it %s.", base.__name__, problem)
    return None


def _of_failure(failure: BaseException) -> Diagnosis:
    """A `Failure` is made while something else is going wrong, so odd values are converted or dropped."""
    kind, code, wait = read(failure, "kind"), None, None
    if not isinstance(kind, str) or kind not in KINDS:
        return BUG
    with contextlib.suppress(Exception):
        given = read(failure, "code")
        given = given.value if isinstance(given, enum.Enum) else given
        code = None if given is None else given.decode() if isinstance(given, bytes) else str(given)
    with contextlib.suppress(Exception):
        given = read(failure, "retry_after")
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
        wait = seconds if seconds >= 0 else None  # NaN fails this test too
    return Diagnosis(KINDS[KINDS.index(kind)], code, wait, stated=True)
