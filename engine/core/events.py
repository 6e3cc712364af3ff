"""`Event`, and the events that the engine itself produces."""

from collections.abc import Generator
from datetime import UTC, datetime
from operator import not_
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from stateward.engine.core.errors import FailureKind

T = TypeVar("T")
FailureSource = Literal["activity", "guard", "hook", "tool", "model", "engine"]

MAX_EVENT_CLASSES = 1_000
"""The size limit of each cache that is keyed by event class, since a program can keep defining classes."""


class Event(BaseModel):
    """Something that happened. Subclass it, with typed fields, for each kind of event in your machine.

    An event is a frozen pydantic model. Events are a run's only memory, so each must be storable as JSON. A class
    takes these options, as in `class Reading(Event, time="at")`:

    - `tag`: its name in the journal, which by default is the name of the class. When you rename a class, keep the
      old name here.
    - `time`: the name of a `datetime` field that says when the event happened. `Log.count(within=...)` then goes by
      that, and not by the time when it was recorded.
    - `internal`: True if only the run's own work may produce the event, so that `Agent.send` refuses it.

    Example:
        ::

            from stateward.engine import Event

            class Order(Event):
                item: str
                quantity: int = 1

            assert Order(item="lamp").quantity == 1
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="strings",
    )

    __tag__: ClassVar[str] = "Event"
    __time__: ClassVar[str | None] = None
    __internal__: ClassVar[bool] = False

    def __init_subclass__(
        cls, *, tag: str | None = None, time: str | None = None, internal: bool | None = None, **options: Any
    ) -> None:
        super().__init_subclass__(**options)
        cls.__tag__ = tag or cls.__name__
        if time is not None:
            cls.__time__ = time
        if internal is not None:
            cls.__internal__ = internal

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if cls.__time__ is not None and cls.__time__ not in cls.model_fields:
            raise TypeError(f"{cls.__name__} has no field {cls.__time__!r}. Name a datetime field in time=.")

    @classmethod
    def upgrade(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Override this to read events that an older version of the class stored, such as before a field was renamed.

        It is given every stored event of the type, so it must leave current data as it is.

        Args:
            data: The stored fields, as JSON data.

        Returns:
            The fields as the class has them now.
        """
        return data


def time_of(event: Event, recorded: float) -> float:
    """When an event happened: by its own field if it has one (a naive time is UTC), else when recorded."""
    if event.__time__ is None:
        return recorded
    moment = getattr(event, event.__time__)
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return float(moment) if isinstance(moment, int | float) else recorded


def is_event(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, Event)


def subclasses(base: type[T]) -> list[type[T]]:
    """A class and every subclass of it that has been defined, parents first and later definitions last."""
    found, seen = [base], {id(base)}  # by id, since a metaclass can make its classes unhashable
    for member in found:
        new: list[type[T]] = [sub for sub in type.__subclasses__(member) if id(sub) not in seen]
        found += new
        seen.update(map(id, new))
    return found


class Failed(Event, internal=True):
    """Work went wrong. Rows route it by `kind`; if none takes it, the run ends "failed"."""

    kind: FailureKind
    """What sort of failure it is, which decides what `recover` does with it.

    - "transient": nothing was done, and another try may work.
    - "invalid": arguments or output were refused, and a corrected try may work.
    - "soft": the call reported success, but a check found otherwise.
    - "permanent": another try would fail in the same way.
    - "unavailable": a breaker is open, or no strategy is left.
    - "unknown": the work may or may not have taken effect.
    - "denied": a hook or a rule refused it.
    - "exhausted": a limit was reached.
    - "bug": any other exception.
    """
    message: str = ""
    """What went wrong, with known credentials masked."""
    source: FailureSource = "activity"
    """What failed: an "activity", "guard", "hook", "tool" or "model", or the "engine" itself."""
    name: str = ""
    """The name of the activity, guard, hook, tool or model."""
    state: str = ""
    """The state that the run was in."""
    error: str = ""
    """The exception's class name."""
    code: str | None = None
    """A short, stable word for guards to test, such as "timeout" or "http_503"."""
    attempt: int = 1
    """Which try of the state's work failed, from 1."""
    retry_after: float | None = None
    """How many seconds the other side asked to wait before another try, if it did."""
    key: str | None = None
    """The idempotency key of the call or activity that failed."""
    dependency: str | None = None
    """The `dependency=` of the state, tool or model call that failed, if it has one."""
    tier: Literal["passing", "persistent", "systemic"] | None = None
    """How bad things are with the dependency, if this failure counts against one."""
    evidence: str = ""
    """Why that tier, such as "7 failures in 10 minutes from eu, in 9 calls"."""
    traceback: str = ""
    """The exception's traceback, with known credentials masked."""


class NotDone(Failed):
    """Verification found that work with an unknown outcome had no effect."""


class Timeout(Event, internal=True):
    """The timer of a state or group ran out."""

    state: str
    """The name of the state or group that has the timer."""
    timer: str
    """Which of its timers it is, such as "90 min" or the name of the timer's function."""
    scheduled: Annotated[SkipJsonSchema[datetime | None], Field(exclude_if=not_)] = None
    """For a timer of `at`: the time that it was set for, with its zone's offset. It may have fired later."""

    # The keys of calls may derive from an event's JSON, schema, `dict` or `repr`. The class was released without
    # `scheduled`, so while that is None it is in none of them.
    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        return (item for item in super().__iter__() if item != ("scheduled", None))

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        return [item for item in super().__repr_args__() if item != ("scheduled", None)]


class Started(Event):
    """The first event of a run that needs no input."""


class Cancelled(Event, internal=True):
    """`Agent.cancel` ended the run."""

    reason: str = ""
    """The `reason` that was given to `Agent.cancel`."""


class Resumed(Event, internal=True):
    """A repeatable activity was interrupted, and runs again."""


class ResumedOnRequest(Event, internal=True):
    """`Agent.apply` was asked to carry the run on. The record has the actor who asked."""


class Forked(Event, internal=True):
    """The records before this one are copied from another run."""

    run: str
    at: int
