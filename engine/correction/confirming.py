"""Looking for an effect that a call claimed to have had: after a delay, and again until a deadline."""

import functools
import inspect
import math
import operator
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from stateward.engine.core.durations import Duration, exactly, in_seconds
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.hints import Hints, members
from stateward.engine.core.introspect import name_of
from stateward.engine.core.log import Log
from stateward.engine.core.rows import Recovery
from stateward.engine.core.run import Run
from stateward.engine.core.states import State
from stateward.engine.correction.breaker_guard import BreakerGuard
from stateward.engine.correction.events import NotYet
from stateward.engine.correction.run_internals import RunInternals, internals
from stateward.engine.loop import threads

E = TypeVar("E", bound=Event)
Look = Callable[[Run[Any], E], Event | Awaitable[Event | None] | None]


class Confirm(State[E]):
    """A state that looks for the effect of the state before it. Make one with `@confirm`.

    Attributes:
        rows: The rows that make it wait and look again. List them in the machine.
    """

    def __init__(self, look: Look[E], name: str, after: float, every: float, deadline: float) -> None:
        super().__init__(name, doc=inspect.getdoc(look) or "")
        self._look, self._after, self._every, self._deadline = look, after, every, deadline
        self._diff_settings = {"after": after, "every": every, "deadline": deadline}

        async def activity(run: Run[Any], claim: Event) -> Event:
            return await self._check(internals(run), claim)

        hints = Hints(look)
        found = [kind for kind in members(hints.returns) if kind is not type(None)]
        activity.__annotations__ |= {
            "claim": hints.at(1),
            "return": functools.reduce(operator.or_, found, NotYet) if found else Event,
        }
        self._activity, self._hints, self._repeatable = activity, Hints(activity), True

        waiting: State[NotYet] = State(f"{name}.wait")
        self._waits = math.ceil((deadline - after) / every) + (after > 0)
        again = self.on(NotYet).at_most(max(self._waits, 1), per="input").to(waiting)
        first, later = (exactly(float(f"{s:.3g}") if s < 1 else s) for s in (after, every))
        label = f"{first}, then every {later}" if after and first != later else later
        back = waiting.after(_timer_named(label)).to(self, again=True)
        self.rows = Recovery(rows=[again, back], recovers={waiting: self})

    async def _check(self, run: RunInternals, claim: Any) -> Event:
        if run.attempt > 1 and (last := run.log.last(NotYet, None)):
            progress = last
        else:
            deadline = run.now() + self._deadline
            progress = NotYet(looks=0, wait=self._after, deadline=deadline, claimant=run.came_from)
            if self._after:
                return progress
        guard, began = _guard_of(run, progress.claimant), progress.deadline - self._deadline
        found: Event | None = None
        problem = ""
        try:
            found = await threads.call(self._look, run, claim)
        except Exception as error:
            failure = run.to_failed(error, "activity", self.name, repeatable=True)
            if failure.kind in ("bug", "denied", "exhausted"):
                raise
            problem = failure.message
        if found is not None:
            if guard is not None and not isinstance(found, Failed):
                await guard.confirmed(began)
            return found
        looks, left = progress.looks + 1, round(progress.deadline - run.now(), 3)
        if left > 0 and looks + (self._after > 0) <= self._waits:
            wait = min(self._every, left)
            return progress.model_copy(update={"looks": looks, "wait": wait, "error": problem})
        if problem:  # "soft" would have the work done again elsewhere, when it may well have been done
            message = f"{self.name} could not look, so whether the work took effect is not known: {problem}"
            return Failed(kind="unknown", message=message, name=self.name, code="cannot_confirm")
        message = f"the call said OK, but {self.name} saw no effect within {exactly(self._deadline)}."
        soft = Failed(kind="soft", message=message, name=self.name, code="not_confirmed")
        return soft if guard is None else await guard.failed(soft, began)


def _guard_of(run: RunInternals, claimant: str | None) -> BreakerGuard | None:
    """The breaker of the state whose work is being looked for, if it has a dependency."""
    state = run.working_state(claimant)
    if state is None or state._dependency is None:
        return None
    return BreakerGuard(run, state._dependency, state._call_hooks, stage="confirm")


def confirm(
    *, after: Duration = 0.0, every: Duration = 1.0, deadline: Duration = 30.0, name: str | None = None
) -> Callable[[Look[E]], Confirm[E]]:
    """A decorator that makes a `Confirm`: a state that checks whether the state before it really had its effect.

    Use it for a service that may say OK and do nothing, or whose effects take time to show. The function takes
    `(run, claim)`, where `claim` is the event that led here, and may be plain or async. It returns an event if it
    finds the effect. While it returns None or fails, it is called again until the deadline. The waits are durable
    timers, and each duration is seconds or a `timedelta`.

    If the effect never shows, the state fails as `"soft"`, which counts against the earlier state's dependency. If
    the last look itself failed, the state fails as `"unknown"`, since the work may have been done. A bug, a denial
    or an exhausted limit in the function fails the state at once.

    Args:
        after: How long to wait before the first look.
        every: How long to wait between looks.
        deadline: When to give up, counted from entering the state.
        name: The state's name. By default it is the function's.

    Raises:
        ValueError: `every` is 0, `after` is later than `deadline`, or one of them is not a duration.

    Example:
        ::

            from stateward.engine import Agent, Event, Final, Machine, state
            from stateward.engine.correction import confirm
            from stateward.engine.testing import VirtualClock

            class Draft(Event): ...

            class Posted(Event): ...

            class Seen(Event): ...

            @state
            async def post(run, draft: Draft) -> Posted:
                return Posted()  # the host says OK, and does nothing

            @confirm(after=5, every=10, deadline=60)
            async def in_feed(run, claim: Posted) -> Seen | None:
                return None

            rows = [post.on(Posted).to(in_feed), in_feed.on(Seen).to(Final("done"))]
            with VirtualClock() as clock:
                failure = Agent(Machine("posting", rows, in_feed.rows, initial=post)).run(Draft()).event
            assert (failure.kind, clock.elapsed) == ("soft", 60)
    """
    times = [in_seconds(time, "each time in @confirm(...)") for time in (after, every, deadline)]
    if times[1] == 0 or times[0] > times[2]:
        raise ValueError("@confirm needs every= above 0, and after= no later than deadline=.")
    return lambda look: Confirm(look, name or name_of(look), *times)


def _timer_named(label: str) -> Callable[[Log, NotYet], float]:
    def timer(log: Log, not_yet: NotYet) -> float:
        return not_yet.wait

    timer.__name__ = label
    return timer
