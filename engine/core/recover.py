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
    """How often to try, and how long to wait between tries. It also serves as a timer: `s.after(retry)`.

    `attempts` counts the first try. The wait grows by `factor` up to `cap`, and up to `jitter` of it is
    taken off. A Retry-After is obeyed, unless it is beyond `patience`: then the failure is not retried.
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
        """The guard: whether another try could help, and there is one left."""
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
    """The rows that route a working state's failures: retry, then the degraded state, then escalate.

    `verify(run, failure)` settles an unknown outcome. It returns the event that the work would have
    returned if it took effect, and None if it did not. It must only look, since it may be repeated.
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
