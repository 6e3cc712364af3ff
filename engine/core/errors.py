"""Stateward's exceptions, the one that work raises to name how it failed, and the message of any exception."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, Literal, get_args

from pydantic import ValidationError

from stateward.engine.core.text import escape_surrogates

FailureKind = Literal[
    "transient", "invalid", "soft", "permanent", "unavailable", "unknown", "denied", "exhausted", "bug"
]
KINDS: tuple[FailureKind, ...] = get_args(FailureKind)


class Failure(Exception):
    """An exception that says what kind of failure it is. Raise it from an activity, tool, model or hook.

    It becomes a `Failed` event. Any other exception does too, but then the engine works out the kind.

    Args:
        kind: One of the kinds that `Failed.kind` lists, such as "transient" or "permanent".
        message: What went wrong.
        retry_after: How many seconds the other side asked to wait before another try.
        code: A short, stable word for guards to test, such as "context_overflow". A number or an enum's value
            reaches them as text.

    Raises:
        ValueError: If `kind` is not a kind of failure.
    """

    _bad_arguments = False
    """Set when a tool's arguments fail validation. That "invalid" belongs to the call, not to the work around it."""

    def __init__(
        self,
        kind: FailureKind,
        message: str,
        *,
        retry_after: float | None = None,
        code: str | int | Enum | None = None,
    ) -> None:
        if kind not in KINDS:
            raise ValueError(
                f"{kind!r} is not a kind of failure. Write Failure(kind, message), "
                f"with one of: {', '.join(KINDS)}."
            )
        super().__init__(kind, message)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after
        self.code: Any = code

    def __str__(self) -> str:
        return str(self.message)


class StatewardError(Exception):
    """The base of the errors that Stateward raises to its caller. Each message names the cause and the fix.

    What goes wrong inside a run is not raised: it becomes a `Failed` event.
    """


class DefinitionError(StatewardError):
    """A machine cannot be built.

    Attributes:
        machine: The machine's name.
        faults: Everything that is wrong with it, each with its fix.
    """

    def __init__(self, machine: str, faults: Sequence[str]) -> None:
        super().__init__(machine, faults)
        self.machine = machine
        self.faults = tuple(faults)

    def __str__(self) -> str:
        count = "1 fault" if len(self.faults) == 1 else f"{len(self.faults)} faults"
        return "\n- ".join([f"machine {self.machine!r} has {count}:", *self.faults])


class EventRefused(StatewardError):
    """The run did not take the event, and is as it was.

    `Agent.send` raises it when no row takes the event, or the run has ended. A guard may raise it too, to turn an
    outside event away with a reason.
    """


class RunNotFound(StatewardError):
    """The store holds no run with this id."""


class MachineChanged(StatewardError):
    """A stored run names a state or an event that the machine no longer has. Nothing was written."""


class NotStorable(StatewardError):
    """A value would not come back from the journal as it went in, so it was not written."""


class StoreError(StatewardError):
    """The store cannot be read or written. What it had recorded is intact."""


def describe(error: BaseException) -> str:
    """An exception's message, or the name of its class if it has none or its `__str__` fails."""
    try:
        message = explain(error) if isinstance(error, Exception) else str(error)
    except (Exception, SystemExit):
        message = ""
    return escape_surrogates(message) or type(error).__name__


def failure_message(data: Mapping[str, Any]) -> str:
    """A stored failure's message, to show to a person. A bug's names its exception: a `KeyError` says only its key."""
    error, message = data.get("error"), str(data["message"])
    return f"{error}: {message}" if data["kind"] == "bug" and error and error != message else message


def explain(error: Exception, *, wrapped: bool = False) -> str:
    """A validation error on one line, without the values, which may be large or secret.

    With `wrapped`, the value was validated as the only item of a list, whose index is left out.
    """
    if not isinstance(error, ValidationError):
        return str(error)
    faults = error.errors(include_url=False)[:10]
    lines = (f"{'.'.join(map(str, f['loc'][wrapped:]))}: {f['msg']}{_namesake_note(f)}" for f in faults)
    return "; ".join(line.removeprefix(": ") for line in lines)


def _namesake_note(fault: Mapping[str, Any]) -> str:
    """Explains pydantic's "should be an instance of Item" when the value is of another class called Item."""
    context, name = fault.get("ctx", {}), type(fault["input"]).__name__
    wanted = str(context.get("class_name") or context.get("class")).rpartition(".")[2]
    return f" (this {name} is another class of that name: was it redefined?)" if name == wanted else ""
