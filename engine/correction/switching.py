"""Several ways to one goal, and a state that picks the next: in order, or by what has been working."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from stateward.engine.core.events import Event, Failed, Timeout
from stateward.engine.core.hints import Hints
from stateward.engine.core.log import Log
from stateward.engine.core.recover import Retry, Verifier, recover
from stateward.engine.core.rows import Recovery
from stateward.engine.core.run import Run
from stateward.engine.core.states import Group, State
from stateward.engine.core.verdicts import Verdict
from stateward.engine.correction.circuit import Circuit
from stateward.engine.correction.events import Chosen, Learned, NotYet
from stateward.engine.correction.learning import Beliefs
from stateward.engine.correction.refining import Check, is_in_vain
from stateward.engine.correction.run_internals import RunInternals, internals
from stateward.engine.journal import calls


class Switch(State[Event]):
    """A state that picks one of several ways to reach a goal, and picks another if that one fails.

    It takes the first strategy that it has not tried and whose breaker is not open. A strategy is entered with
    `Chosen`, and reads the request from the log. List the switch's `rows` in the machine, and add your own rows for
    each strategy's success.

    The run comes back to the switch after a failure that `recover` would send to `degraded`, and when a `refine`
    with no `degraded` gives up on a strategy. A failure whose outcome is unknown never leads to another strategy. A
    row of your own can also come back, with `.to(switch, again=True)`.

    Args:
        name: The state's name.
        *strategies: Working states or groups, in order of preference.
        retry: How to retry each strategy before giving it up, as in `recover`.
        verify: Finds out whether a strategy with an unknown outcome took effect, as in `recover`.
        checks: States that confirm a strategy's work, such as a `Confirm`. Their failures come back to the switch
            as a strategy's do. List their own `rows` too.
        degraded: The state to go to when no strategy is left.
        escalate: The state for every other failure.
        learn: Whether to pick by how well each strategy has worked in all runs, and not in order. It uses Thompson
            sampling, and keeps its counts in the store.
        half_life: With `learn`, the number of tries after which a result counts half as much.

    Attributes:
        rows: The rows that lead to the strategies and back. List them in the machine.

    Raises:
        TypeError: There is no strategy, or a strategy or a check is not a state.
        ValueError: `half_life` is less than 1.

    Example:
        ::

            from stateward.engine import Agent, Event, Failure, Final, Machine, state
            from stateward.engine.correction import Chosen, Switch

            class Order(Event): ...

            class Shipped(Event): ...

            @state
            async def air(run, chosen: Chosen) -> Shipped:
                raise Failure("permanent", "no flights today")

            @state
            async def rail(run, chosen: Chosen) -> Shipped:
                return Shipped()

            pick, done = Switch("pick", air, rail), Final("done")
            machine = Machine("shipping", pick.rows, air.on(Shipped).to(done), rail.on(Shipped).to(done), initial=pick)
            assert Agent(machine).run(Order()).path == ["pick", "air", "pick", "rail", "done"]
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
        # The machine finds the checks of `refine` by itself.
        checks = [check for check in checks if not isinstance(check, Check)]
        order = "by what has been working" if learn else "in order"
        super().__init__(name, doc=f"Pick a strategy {order}, skipping those that are degraded.")
        self._dependencies = {way.name: _dependency(way) for way in strategies}
        self._learns, self._diff_settings = learn, {"half_life": half_life if learn else None}
        self._activity, self._hints, self._repeatable = self._choose, Hints(self._choose), True

        def with_check(check: State[Any]) -> Recovery:
            added = Recovery()
            self._add_rows(added, recover(check, degraded=self, escalate=escalate))
            if learn:
                added.on_exit[check] = self._learner(check, half_life, decides=not checks)
            return added

        self.rows = rows = Recovery(if_checked=dict.fromkeys(strategies, with_check))
        for way in strategies:
            picked = self.on(Chosen).when(_is_chosen(way), way.name)
            self.rows.rows.append(picked.at_most(1, per="input").to(way))
            self._add_rows(rows, recover(way, retry=retry, verify=verify, degraded=self, escalate=escalate))
        for check in checks:
            self._add_rows(rows, recover(check, degraded=self, escalate=escalate))
        if degraded is not None or escalate is not None:
            self._add_rows(rows, recover(self, degraded=degraded, escalate=escalate))
        if learn:
            for watched in (*strategies, *checks):
                watched.on_exit(self._learner(watched, half_life, decides=watched in checks or not checks))

    def _add_rows(self, rows: Recovery, recovery: Recovery) -> None:
        """Add a recovery's rows as last resorts, so that the user's own rows win wherever they are written."""
        back = [replace(row, again=True) if row.target is self else row for row in recovery.rows]
        rows.last_resorts.extend(back + [row for row in recovery.last_resorts if row.source is not self])
        rows.roles.update({other: role for other, role in recovery.roles.items() if other is not self})
        rows.recovers.update(recovery.recovers)
        rows.verifiers.update(recovery.verifiers)

    async def _choose(self, run: Run[Any], cause: Event) -> Chosen:
        inner, store = internals(run), internals(run).store
        if run.attempt == 1 and isinstance(inner.earlier_result, Chosen):
            # An enclosing group is being retried. Choosing another strategy could repeat the effect.
            if (earlier := inner.earlier_result).strategy in self._dependencies:
                return earlier
        last = self._last(run.log) if run.attempt > 1 else None
        tried = (*last.tried, last.strategy) if last else ()
        untried = [name for name in self._dependencies if name not in tried]
        paused = await calls.read(store, lambda: self._paused(inner, untried))
        left = [name for name in untried if name not in paused]
        if not left:
            return _none_left(self.name, tried, paused)  # type: ignore[return-value]
        chosen = Chosen(switch=self.name, strategy=left[0], tried=tried, skipped=tuple(paused))
        if not self._learns:
            return chosen
        beliefs = await calls.read(store, lambda: Beliefs.load(store, self._key(inner))) or Beliefs()
        chances = {name: beliefs.chance(name) for name in left}
        return chosen.model_copy(update={"strategy": beliefs.draw(left, run.key), "chances": chances})

    def _paused(self, run: RunInternals, names: list[str]) -> dict[str, Circuit]:
        circuits = {n: Circuit.load(run.store, needed) for n in names if (needed := self._dependencies[n])}
        return {name: c for name, c in circuits.items() if c and not c.admits(run.store, run.now())}

    def _learner(
        self, watched: State[Any], half_life: float, decides: bool
    ) -> Callable[[Run[Any], Event], Any]:
        """An exit hook that records how a strategy did. Only a state that `decides` can show that it worked."""

        async def learn(run: Run[Any], leaving: Event) -> None:
            worked = not isinstance(leaving, Failed | Timeout)
            untested = isinstance(leaving, Failed) and leaving.kind in ("unavailable", "denied", "exhausted")
            if isinstance(watched, Check):  # only its last verdict says how the strategy did
                if isinstance(leaving, Verdict) or not (worked or is_in_vain(leaving)):
                    return
                worked = run.log.last(Verdict).ok
            elif worked and watched.name in internals(run).rounds:  # its check is still to come
                return
            if isinstance(leaving, NotYet) or (worked and not decides) or untested:
                return
            # A state may also serve another switch, and a hook may run again after a crash.
            chosen, learned = run.log.last(Chosen, None), run.log.last(Learned, None)
            if chosen is None or chosen.switch != self.name or (learned and learned.key == run.key):
                return
            store, key, name = internals(run).store, self._key(internals(run)), chosen.strategy
            edit = functools.partial(Beliefs.edit, store, key, lambda b: b.update(name, worked, half_life))
            chance = (await calls.write(store, edit))[0].chance(name)
            run.emit(Learned(switch=self.name, strategy=name, worked=worked, chance=chance, key=run.key))

        return learn

    def _last(self, log: Log) -> Chosen | None:
        return next((c for c in reversed(log.all(Chosen, last=log._keep)) if c.switch == self.name), None)

    def _key(self, run: RunInternals) -> str:
        return f"{run.machine}/{self.name}"


def _is_chosen(way: State[Any]) -> Callable[[Log, Chosen], bool]:
    return lambda log, chosen: chosen.strategy == way.name


def _dependency(way: State[Any]) -> str | None:
    return _dependency(way._initial) if isinstance(way, Group) else way._dependency


def _none_left(name: str, tried: tuple[str, ...], paused: dict[str, Circuit]) -> Failed:
    why = [*(f"{way} failed" for way in tried), *(f"{way} is paused" for way in paused)]
    return Failed(
        kind="unavailable",
        message=f"no strategy is left: {', '.join(why)}.",
        name=name,
        code="no_strategy",
        tier="systemic" if paused else None,
        evidence="; ".join(circuit.evidence for circuit in paused.values()),
    )
