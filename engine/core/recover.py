"""Self-correction as ordinary states and rows."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from stateward.engine.core.durations import Duration, exactly, in_seconds
from stateward.engine.core.events import Event, Failed, NotDone
from stateward.engine.core.introspect import is_async
from stateward.engine.core.log import Log
from stateward.engine.core.rows import On, Recovery
from stateward.engine.core.run import Run
from stateward.engine.core.states import Final, State, state

Verifier = Callable[[Run[Any], Failed], Event | Awaitable[Event | None] | None]


@dataclass(frozen=True, kw_only=True)
class Retry:
    """How often to try failed work, and how long to wait between tries.

    Pass it to `recover`. To write the rows by hand, use `retry.allows` as the guard and `retry` itself as the
    timer, as in `waiting.after(retry)`. Each duration is in seconds, or a `timedelta`.

    Attributes:
        attempts: How many tries in all, counting the first.
        wait: The wait before the second try.
        factor: What each later wait is multiplied by. It is 1 or more.
        cap: The longest that the wait grows to.
        jitter: The largest share of each wait that is taken off it, from 0 to 1, so that runs do not all retry
            together. It comes from a hash, so a replay waits the same time.
        patience: The longest Retry-After to obey. A failure that asks for a longer wait is not retried.

    Raises:
        ValueError: If a value is out of range.
    """

    attempts: int = 3
    wait: Duration = 0.5
    factor: float = 2.0
    cap: Duration = 30.0
    jitter: float = 0.25
    patience: Duration = 300.0

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1:
            raise ValueError(f"Retry(attempts={self.attempts!r}) counts the first try, so it is 1 or more.")
        if self.factor < 1 or not 0 <= self.jitter <= 1:
            raise ValueError("Retry needs a factor of 1 or more, and a jitter from 0 to 1.")
        for name in ("wait", "cap", "patience"):
            in_seconds(getattr(self, name), f"Retry({name}=...)")

    @property
    def __name__(self) -> str:
        return f"backoff from {exactly(in_seconds(self.wait))}"

    def __call__(self, log: Log, event: Event) -> float:
        """The seconds to wait after this failure, or after the last one."""
        failure = event if isinstance(event, Failed) else log.last(Failed, Failed(kind="transient"))
        first = in_seconds(self.wait)
        wait = min(first * self.factor ** min(failure.attempt - 1, 64), max(in_seconds(self.cap), first))
        # The jitter comes from a hash and not a random source, so that the step stays pure.
        seed = f"{log.run}\0{failure.state}\0{failure.attempt}\0{log.count(Failed)}".encode()
        share = int.from_bytes(hashlib.blake2b(seed, digest_size=4).digest()) / 2**32
        return max(wait * (1 - self.jitter * share), failure.retry_after or 0)

    def allows(self, log: Log, failure: Failed) -> bool:
        """A guard that is true if another try could help, and one is left.

        Only "transient" and "invalid" failures are retried.

        Args:
            log: The run's log, which every guard is given.
            failure: The failure to judge.
        """
        return (
            failure.kind in ("transient", "invalid")
            and failure.attempt < self.attempts
            and (failure.retry_after or 0) <= in_seconds(self.patience)
        )


def another_way_may_work(log: Log, failure: Failed) -> bool:
    return failure.kind in ("transient", "invalid", "soft", "permanent", "unavailable")


def outcome_unknown(log: Log, failure: Failed) -> bool:
    return failure.kind == "unknown"


def recover(
    work: State[Any],
    *,
    retry: Retry | None = None,
    degraded: State[Failed] | None = None,
    escalate: State[Failed] | None = None,
    verify: Verifier | None = None,
) -> Recovery:
    """Write the rows that handle a state's failures: retry, then fall back, then escalate.

    They are ordinary rows, so they are drawn and checked like any other. They add the states `<work>.retry` and
    `<work>.verify` where those are needed. Which step a failure takes depends on `Failed.kind`.

    Args:
        work: The state or group whose failures to handle.
        retry: How to retry a "transient" or "invalid" failure. Without it nothing is retried.
        degraded: The state to fall back to when the retries are used up, or the failure is "soft", "permanent" or
            "unavailable". A run that enters it is marked degraded.
        escalate: The state for every other failure, those of `degraded` included. It often waits for a person.
        verify: A plain or async function of `(run, failure)` that settles an "unknown" failure. If the work took
            effect, it returns the event that the work would have returned. If not, it returns None, and the failure
            is handled as a transient one. It must only look, since it may be repeated.

    Returns:
        Rows to pass to `Machine`.

    Raises:
        TypeError: If `work` is not a state, `retry` is not a `Retry`, or no option is given.

    Example:
        ::

            from stateward.engine import Agent, Event, Failure, Final, Machine, Retry, Run, recover, state

            class Fetched(Event): ...

            @state
            async def fetch(run: Run, event: Event) -> Fetched:
                if run.attempt == 1:
                    raise Failure("transient", "the service is busy")
                return Fetched()

            machine = Machine(
                "fetcher",
                fetch.on(Fetched).to(Final("done")),
                recover(fetch, retry=Retry(attempts=3, wait=0), escalate=Final("gave_up", status="failed")),
                initial=fetch,
            )
            assert Agent(machine).run().path == ["fetch", "fetch.retry", "fetch", "done"]
    """
    if not isinstance(work, State):
        raise TypeError(f"recover() needs a state, not {work!r}. Put @state on a function.")
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(f"recover(retry={retry!r}) needs a Retry, such as Retry(attempts=3).")
    if retry is None and degraded is None and escalate is None and verify is None:
        raise TypeError(f"recover({work.name}) does nothing. Give it retry=, degraded= or escalate=.")
    recovery = Recovery()
    sources: list[tuple[State[Any], On[Any]]] = [(work, work.on(Failed))]
    if verify is not None:
        checking = _verify_state(work, verify)
        recovery.recovers[checking] = recovery.verifiers[checking] = work
        unknown = work.on(Failed).when(outcome_unknown, "unknown")
        recovery.rows.append(unknown.at_most(retry.attempts if retry else 1, per="input").to(checking))
        sources.append((checking, checking.on(NotDone)))
    if retry is not None and retry.attempts > 1:
        waiting: State[Failed] = State(f"{work.name}.retry", role="retry")
        recovery.recovers[waiting] = work
        for _, failed in sources:
            allowed = failed.when(retry.allows, "retryable")
            recovery.rows.append(allowed.at_most(retry.attempts - 1, per="input").to(waiting))
        recovery.rows.append(waiting.after(retry).to(work, again=True))
    for source, failed in sources:
        if degraded is not None:
            recovery.roles[degraded] = "degraded"
            recovery.rows.append(failed.when(another_way_may_work, "can fall back").to(degraded))
        if escalate is not None:
            recovery.roles[escalate] = "escalate"
            recovery.rows.append(source.on(Failed).to(escalate))
    if degraded is not None and escalate is not None and not isinstance(degraded, Final):
        recovery.last_resorts.append(degraded.on(Failed).to(escalate))
    for rows in (recovery.rows, recovery.last_resorts):
        rows[:] = [replace(row, recovery=True) for row in rows]
    return recovery


def _verify_state(work: State[Any], verify: Any) -> State[Failed]:
    def verdict(found: Event | None, failure: Failed) -> Event:
        settled = {"kind": "transient", "message": f"checked, and it had no effect: {failure.message}"}
        return NotDone.model_validate(failure.model_dump() | settled) if found is None else found

    async def check(run: Run[Any], failure: Failed) -> Event:
        return verdict(await verify(run, failure), failure)

    def check_in_thread(run: Run[Any], failure: Failed) -> Event:
        return verdict(verify(run, failure), failure)

    make = state(name=f"{work.name}.verify", repeatable=True, role="retry")
    checking: State[Failed] = make(check) if is_async(verify) else make(check_in_thread)
    checking._diff_settings = {"verify": verify}
    return checking
