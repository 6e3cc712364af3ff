"""Reading the health of dependencies, from within a run or from outside."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from stateward import diagrams
from stateward.diagrams.themes import ThemeName
from stateward.engine.core.durations import Duration
from stateward.engine.core.run import Run
from stateward.engine.correction import sample_buffer
from stateward.engine.correction.breaker import checked_window
from stateward.engine.correction.circuit import Circuit
from stateward.engine.correction.events import Health
from stateward.engine.correction.history import WEEK, History
from stateward.engine.correction.run_internals import internals
from stateward.engine.journal import calls
from stateward.engine.journal.store import Store
from stateward.engine.loop import clock


async def observe(run: Run[Any], dependency: str, *, within: Duration = 600.0) -> Health:
    """Inside a run, read a dependency's `Health`.

    `Health` is an event, so return it from a state, or pass it to `run.emit`, and guards can route on it.

    Args:
        run: The activity's `Run`.
        dependency: The name that states, tools or model calls give as `dependency=`.
        within: How far back to count calls, as seconds or a `timedelta`.

    Raises:
        ValueError: `within` is 0, or longer than a week.
    """
    store, now, seconds = internals(run).store, internals(run).now(), checked_window(within, "within")
    return internals(run).observed(await calls.write(store, lambda: _health(store, dependency, now, seconds)))


class HasStore(Protocol):
    """An `Agent` or an `Archive`."""

    _store: Store


class Monitor:
    """Reads the health of dependencies from outside any run, for a dashboard or a health check.

    It reads the store, so it covers the calls of all runs and processes for the last week. All its methods but
    `ahealth` block.

    Args:
        runs: An `Agent` or an `Archive`, whose store is read.

    Raises:
        TypeError: `runs` is something else, such as a path.

    Example:
        ::

            from stateward.engine import Agent, Event, Final, Machine, state
            from stateward.engine.correction import Monitor

            class Ping(Event): ...

            @state(dependency="eu")
            async def call_eu(run, ping: Ping) -> Ping:
                return ping

            agent = Agent(Machine("pinging", call_eu.on(Ping).to(Final("done")), initial=call_eu))
            agent.run(Ping())
            health = Monitor(agent).health()["eu"]
            assert (health.breaker, health.calls, health.failures) == ("closed", 1, 0)
    """

    def __init__(self, runs: HasStore) -> None:
        if not hasattr(runs, "_store"):
            raise TypeError('Monitor needs an Agent or an Archive. For a path, write Archive("runs.db").')
        self._runs, self._store = runs, runs._store

    def health(self, *, within: Duration = 600.0) -> dict[str, Health]:
        """Return the `Health` of each dependency that has been called, by name.

        Args:
            within: How far back to count calls, as seconds or a `timedelta`.

        Raises:
            ValueError: `within` is 0, or longer than a week.
        """
        return self._all_health(self._now(), checked_window(within, "within"))

    async def ahealth(self, *, within: Duration = 600.0) -> dict[str, Health]:
        """The async form of `health`."""
        now, seconds = self._now(), checked_window(within, "within")
        return await calls.write(self._store, lambda: self._all_health(now, seconds))

    def reset(self, dependency: str) -> bool:
        """Close a breaker by hand. The next call to the dependency sends the notice that it is back.

        Args:
            dependency: The dependency's name.

        Returns:
            Whether the breaker was open.

        Raises:
            ValueError: The store knows no such dependency.
        """
        if dependency not in (names := self._names()):
            raise ValueError(
                f"there is no dependency {dependency!r}. There are: {', '.join(names) or 'none'}."
            )
        now, why = self._now(), "Its breaker was reset by hand"
        return Circuit.edit(self._store, dependency, lambda circuit: circuit.close(dependency, now, why))[1]

    def plot(self, *, within: Duration = WEEK, theme: ThemeName = "light") -> "diagrams.Picture":
        """Draw each dependency's latency, failures and outages over time.

        Args:
            within: How far back to draw, as seconds or a `timedelta`. By default it is the whole week that is kept.
            theme: The name of the colour theme, such as `"light"` or `"dark"`.

        Returns:
            A `Picture`, which shows in a notebook and has `save`.

        Raises:
            ValueError: `within` is 0, or longer than a week.
        """
        since = self._now() - checked_window(within, "within")
        samples = (
            (time, name, ok, seconds)
            for name in self._names()
            for time, ok, seconds in sample_buffer.history(self._store, name).since(since).samples()
        )
        from stateward.diagrams.health import health_plot

        return health_plot(samples, outages=self._outages(since), theme=theme)

    def _all_health(self, now: float, within: float) -> dict[str, Health]:
        return {name: _health(self._store, name, now, within) for name in self._names()}

    def _outages(self, since: float) -> Iterator[tuple[str, float, float | None]]:
        for name in self._names():
            circuit = Circuit.load(self._store, name) or Circuit()
            yield from ((name, max(start, since), end) for start, end in circuit.outages if end >= since)
            if circuit.opened is not None:
                yield name, max(circuit.opened, since), None

    def _names(self) -> list[str]:
        sample_buffer.flush(self._store)
        return sorted({*self._store.entries(History.SPACE), *self._store.entries(Circuit.SPACE)})

    def _now(self) -> float:
        """An agent's own time, which may be virtual."""
        now: Callable[[], float] = getattr(getattr(self._runs, "_services", None), "now", clock.now)
        return now()


def _health(store: Store, dependency: str, now: float, within: float) -> Health:
    window = sample_buffer.history(store, dependency).since(now - within)
    circuit = Circuit.load(store, dependency) or Circuit()
    is_open, probing = circuit.opened is not None, circuit.probe and circuit.probe.is_held(store, now)
    moving_rate, moving_latency = window.averages(within / 10)
    return Health(
        dependency=dependency,
        breaker="probing" if probing else "open" if is_open else "closed",
        within=within,
        calls=window.calls,
        failures=window.failures,
        failure_rate=window.rate,
        latency=window.averages()[1],
        p95=window.percentile(0.95),
        moving_failure_rate=moving_rate,
        moving_latency=moving_latency,
        opened=circuit.opened,
        next_probe=circuit.next_probe if is_open else None,
        evidence=circuit.evidence,
    )
