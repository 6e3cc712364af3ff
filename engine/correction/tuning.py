"""A parameter that moves, a step at a time and within bounds, when work fails because of its value."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar

from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.events import Failed
from stateward.engine.core.introspect import label_of, name_of
from stateward.engine.core.log import Log
from stateward.engine.core.rows import Recovery
from stateward.engine.core.run import Run
from stateward.engine.core.states import State, state
from stateward.engine.correction.events import Tuned
from stateward.engine.correction.run_internals import internals
from stateward.engine.correction.stored import Stored
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry

N = TypeVar("N", int, float)

_MAX_STEPS = 100


class Remembered(Stored):
    """The value of a knob that a run needed, at which later runs start."""

    SPACE = "knobs"
    value: float
    until: float


class Knob(Generic[N]):
    """A number that `tune` adjusts when work fails, such as a timeout, a batch size or a number of attempts.

    It moves in steps from `start` towards `limit`. If both are integers, so is every value.

    Args:
        name: Its name in the journal and on diagrams.
        start: Its first value, above 0.
        limit: Its last value, above 0. If that is below `start`, the knob shrinks.
        factor: What each step multiplies or divides it by.
        remember: For how long later runs begin at the value that a run last needed, as seconds or a `timedelta`. By
            default every run begins at `start`.

    Raises:
        ValueError: A number is out of range, `start` equals `limit`, or there would be over 100 steps.
    """

    def __init__(self, name: str, *, start: N, limit: N, factor: float = 2.0, remember: Duration = 0) -> None:
        if not (0 < start < math.inf and 0 < limit < math.inf and start != limit and factor > 1):
            raise ValueError(
                f"Knob({name!r}) needs a start and a different limit above 0, and a factor above 1."
            )
        self._name = name
        self._remember = in_seconds(remember, "Knob(remember=...)")
        self._diff_settings = {"start": start, "limit": limit, "factor": factor, "remember": self._remember}
        self._values: list[N] = [start]
        rises, whole = limit > start, isinstance(start, int) and isinstance(limit, int)
        while (last := self._values[-1]) != limit:
            if len(self._values) > _MAX_STEPS:
                raise ValueError(f"Knob({name!r}) would take over {_MAX_STEPS} steps. Raise its factor.")
            step: Any = last * factor if rises else last / factor
            if whole:
                step = math.ceil(step) if rises else math.floor(step)
            self._values.append(min(step, limit) if rises else max(step, limit))

    def value(self, log: Log) -> N:
        """Return its value in this run, from the log alone. Use this in a guard, and `read` in an activity.

        Args:
            log: The run's log.
        """
        return self._values[self._step(log)]

    async def read(self, run: Run[Any]) -> N:
        """Return its value for the work that an activity is about to do.

        With `remember`, that may be a value which an earlier run needed. It is then logged as `Tuned`.

        Args:
            run: The activity's `Run`.
        """
        if self._remember and self._step(run.log) == 0:
            store, key = internals(run).store, self._key(run)
            known = await calls.read(store, lambda: Remembered.load(store, key))
            if known is not None and internals(run).now() < known.until:
                value = self._values[self._nearest(known.value)]
                run.emit(Tuned(knob=self._name, value=value, why="an earlier run needed it"))
        return self.value(run.log)

    async def _turn(self, run: Run[Any], failure: Failed) -> Tuned:
        value = self._values[self._step(run.log) + 1]
        if self._remember:
            known = Remembered(value=value, until=internals(run).now() + self._remember)
            store, entry = internals(run).store, Entry(self._key(run), known.model_dump_json())
            await calls.write(store, lambda: store.put(known.SPACE, [entry]))
        return Tuned(knob=self._name, value=value, why=failure.message)

    def _step(self, log: Log) -> int:
        changes = reversed(log.all(Tuned, last=log._keep))
        return next((self._nearest(tuned.value) for tuned in changes if tuned.knob == self._name), 0)

    def _nearest(self, value: float) -> int:
        """A value recorded under other bounds is brought within today's."""
        return min(range(len(self._values)), key=lambda step: abs(self._values[step] - value))

    def _key(self, run: Run[Any]) -> str:
        return f"{internals(run).machine}/{self._name}"


def tune(work: State[Any], knob: Knob[Any], *, when: Callable[[Log, Failed], object]) -> Recovery:
    """Write the rows that answer a failure by moving a knob one step and trying the work again.

    List them before the state's `recover`, which takes over when the knob is at its limit. Work that failed as
    `"unknown"` or `"soft"` is never tried again this way.

    Args:
        work: The state whose activity reads the knob.
        knob: The `Knob` to move.
        when: A guard of `(log, failure)` that returns whether moving the knob could help with this failure.

    Example:
        ::

            from stateward.engine import Agent, Event, Failure, Final, Machine, state
            from stateward.engine.correction import Knob, tune

            batch = Knob("batch", start=400, limit=10)

            class Upload(Event): ...

            class Sent(Event):
                size: int

            @state
            async def send(run, upload: Upload) -> Sent:
                if (size := await batch.read(run)) > 100:
                    raise Failure("permanent", "the batch is too large", code="http_413")
                return Sent(size=size)

            def too_large(log, failure):
                return failure.code == "http_413"

            rows = [send.on(Sent).to(Final("done")), tune(send, batch, when=too_large)]
            assert Agent(Machine("uploads", rows, initial=send)).run(Upload()).event.size == 100
    """
    steps = len(knob._values) - 1

    def can_help(log: Log, failure: Failed) -> bool:
        return (
            failure.kind not in ("unknown", "soft") and knob._step(log) < steps and bool(when(log, failure))
        )

    turning = state(name=f"{work.name}.tune {knob._name}", repeatable=True, role="retry")(knob._turn)
    turning._doc = f"Move {knob._name} a step from {knob._values[0]:g} towards {knob._values[-1]:g}."
    turning._diff_settings = dict(knob._diff_settings)
    turn = work.on(Failed).when(can_help, name_of(when)).at_most(steps, per="input").to(turning)
    rows = [
        replace(turn, guard_name=label_of(when), guard_source=when),
        turning.on(Tuned).to(work, again=True),
        # If the store cannot take the new value, the work's own rows decide what comes of its next failure.
        turning.on(Failed).to(work, again=True),
    ]
    return Recovery(rows=rows, recovers={turning: work})
