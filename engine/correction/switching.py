"""Several ways to one goal, and a state that picks the next: in order, or by what has been working."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from stateward.engine.core.events import Event, Failed, Timeout
from stateward.engine.core.hints import Hints
from stateward.engine.core.log import Log
from stateward.engine.core.recover import Retry, Verifier, recover
from stateward.engine.core.rows import Recovery
from stateward.engine.core.run import Run
from stateward.engine.core.states import Group, State
from stateward.engine.correction import breaker, learning
from stateward.engine.correction.confirming import NotYet
from stateward.engine.correction.run_internals import RunInternals, internals, reading, writing


class Chosen(Event, internal=True):
    """A switch picked a strategy, which is entered with this event."""

    switch: str
    strategy: str
    tried: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """Those whose breakers were open."""
    chances: dict[str, float] = Field(default_factory=dict)
    """If it learns: how likely it thought each candidate was to work."""


class Learned(Event, internal=True):
    """One try's result went into a switch's beliefs. `chance` is the strategy's, afterwards."""

    switch: str
    strategy: str
    worked: bool
    chance: float
    key: str


class Switch(State[Event]):
    """A state that picks the first strategy not yet tried whose breaker is not open. List its `rows`.

    `retry` and `verify` apply to each strategy as in `recover`. A failure that another way may mend comes back
    here, as does one of the `checks`, the states that confirm a strategy's work; so does a row of your own
    with `again=True`. With no strategy left it goes to `degraded`, and all else to `escalate`.

    With `learn`, it picks by each strategy's record in all runs, in which a result's weight halves with each
    `half_life` tries.
    """

    _restarts_with_group = True  # or the retry would look like a failure of the strategy that worked

    def __init__(
        self,
        name: str,
        *strategies: State[Chosen],
        retry: Retry | None = None,
        verify: Verifier | None = None,
        checks: Sequence[State[Any]] = (),
        degraded: State[Failed] | None = None,
        escalate: State[Failed] | None = None,
        learn: bool = False,
        half_life: float = 50,
    ) -> None:
        if not strategies or not all(isinstance(way, State) for way in (*strategies, *checks)):
            raise TypeError(
                f"Switch({name!r}, ...) needs states as its strategies: Switch({name!r}, eu, us)."
            )
        if not half_life >= 1:
            raise ValueError(f"Switch(half_life={half_life!r}) is a number of tries, from 1.")
        order = "by what has been working" if learn else "in order"
        super().__init__(name, doc=f"Pick a strategy {order}, skipping those that are degraded.")
        self._dependencies = {way.name: _dependency(way) for way in strategies}
        self._half_life = half_life if learn else None
        self._diff_settings = {"half_life": self._half_life}
        self._activity, self._hints, self._repeatable = self._choose, Hints(self._choose), True

        self.rows = Recovery()
        for way in strategies:
            picked = self.on(Chosen).when(_names(way), way.name)
            self.rows.rows.append(picked.at_most(1, per="input").to(way))
            self._adopt(recover(way, retry=retry, verify=verify, degraded=self, escalate=escalate))
        for check in checks:
            self._adopt(recover(check, degraded=self, escalate=escalate))
        if degraded is not None or escalate is not None:
            self._adopt(recover(self, degraded=degraded, escalate=escalate))
        if learn:
            for watched in (*strategies, *checks):
                watched.on_exit(self._learner(decides=watched in checks or not checks))

    def _adopt(self, made: Recovery) -> None:
        """Its rows yield to the user's own, wherever those are written."""
        back = [replace(row, again=True) if row.target is self else row for row in made.rows]
        self.rows.last_resorts.extend([*back, *(row for row in made.last_resorts if row.source is not self)])
        self.rows.roles.update({other: role for other, role in made.roles.items() if other is not self})
        self.rows.recovers.update(made.recovers)
        self.rows.verifiers.update(made.verifiers)

    async def _choose(self, run: Run[Any], cause: Event) -> Chosen:
        within, store = internals(run), internals(run).store
        if run.attempt == 1 and isinstance(within.earlier_result, Chosen):
            # A group round the switch is being retried. Another strategy could have the effect a second time.
            if (earlier := within.earlier_result).strategy in self._dependencies:
                return earlier
        last = self._last(run.log) if run.attempt > 1 else None
        tried = (*last.tried, last.strategy) if last else ()
        untried = [name for name in self._dependencies if name not in tried]
        paused = await reading(store, lambda: self._paused(within, untried))
        left = [name for name in untried if name not in paused]
        if not left:
            return _none_left(self.name, tried, paused)  # type: ignore[return-value]
        chosen = Chosen(switch=self.name, strategy=left[0], tried=tried, skipped=tuple(paused))
        if self._half_life is None:
            return chosen
        beliefs = await reading(store, lambda: learning.read(store, self._key(within)))
        chances = {name: beliefs.chance(name) for name in left}
        return chosen.model_copy(update={"strategy": beliefs.draw(left, run.key), "chances": chances})

    def _paused(self, run: RunInternals, names: list[str]) -> dict[str, breaker.Circuit]:
        circuits = {n: breaker.read(run.store, needed) for n in names if (needed := self._dependencies[n])}
        return {name: c for name, c in circuits.items() if c and not c.admits(run.store, run.now())}

    def _learner(self, decides: bool) -> Callable[[Run[Any], Event], Any]:
        async def learn(run: Run[Any], leaving: Event) -> None:
            chosen, known = self._last(run.log), run.log.all(Learned, last=1)
            worked = not isinstance(leaving, Failed | Timeout)
            untested = isinstance(leaving, Failed) and leaving.kind in ("unavailable", "denied", "exhausted")
            no_verdict = isinstance(leaving, NotYet) or (worked and not decides) or untested
            # A state may also serve another switch, and a hook may run again after a crash.
            if (
                no_verdict
                or chosen is None
                or chosen is not run.log.last(Chosen)
                or run.key in [k.key for k in known]
            ):
                return
            store, key, name = internals(run).store, self._key(internals(run)), chosen.strategy
            beliefs = await writing(
                store, lambda: learning.update(store, key, name, worked, self._half_life or 1)
            )
            run.emit(
                Learned(
                    switch=self.name, strategy=name, worked=worked, chance=beliefs.chance(name), key=run.key
                )
            )

        return learn

    def _last(self, log: Log) -> Chosen | None:
        return next((c for c in reversed(log.all(Chosen, last=log._keep)) if c.switch == self.name), None)

    def _key(self, run: RunInternals) -> str:
        return f"{run.machine}/{self.name}"


def _names(way: State[Any]) -> Callable[[Log, Chosen], bool]:
    return lambda log, chosen: chosen.strategy == way.name


def _dependency(way: State[Any]) -> str | None:
    return _dependency(way._initial) if isinstance(way, Group) else way._dependency


def _none_left(name: str, tried: tuple[str, ...], paused: dict[str, breaker.Circuit]) -> Failed:
    why = [*(f"{way} failed" for way in tried), *(f"{way} is paused" for way in paused)]
    return Failed(
        kind="unavailable",
        message=f"no strategy is left: {', '.join(why)}.",
        name=name,
        code="no_strategy",
        tier="systemic" if paused else None,
        evidence="; ".join(circuit.evidence for circuit in paused.values()),
    )
