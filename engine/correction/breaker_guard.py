"""One call through a breaker: admit it, grant it the probe, or refuse it; then count how it went.

A healthy call reads the store once, or twice if it is slow. Only a failure, the success that follows one, a
probe and a notice write to it.
"""

import contextlib
import contextvars
import math
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Literal, TypeVar

import anyio

from stateward.engine.core.errors import Failure, StoreError
from stateward.engine.core.events import Failed
from stateward.engine.correction import breaker, sample_buffer
from stateward.engine.correction.circuit import Circuit, Lease
from stateward.engine.correction.events import ServiceDegraded, ServiceRestored
from stateward.engine.correction.history import Sample
from stateward.engine.correction.notifiers import deliver
from stateward.engine.correction.outage_rule import Stage, local_calls
from stateward.engine.correction.run_internals import RunInternals
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.journal import calls
from stateward.engine.journal.store import Store
from stateward.engine.loop.loops import logger

T = TypeVar("T")
Work = Callable[[], Awaitable[Any]]
Classify = Callable[[Exception], Failed]

PROBE_LEASE = 300.0
NOTIFIER_LEASE = 60.0
"""Also how long a notice that could not be sent waits for its next try."""
GRACE = 0.5
"""The most seconds for which one store call delays a cancellation."""

_POLL_INTERVAL = 0.02
_SLOW = 0.1
"""After a call of this many seconds, the circuit that was read before it is out of date."""
_THE_SERVICES_FAULT = ("transient", "unknown", "soft")
_entered: contextvars.ContextVar[tuple[tuple[str, str], ...]] = contextvars.ContextVar("breakers", default=())


class BreakerGuard:
    """Takes one call, or one `@confirm` check of a call's effect, through its dependency's breaker."""

    def __init__(
        self, run: RunInternals, dependency: str, own_hooks: tuple[object, ...] = (), stage: Stage = "call"
    ) -> None:
        self.run, self.store, self.dependency, self.stage = run, run.store, dependency, stage
        self.config = breaker.config_for(dependency, (*run.hooks, *own_hooks))
        self.local = local_calls(self.store, dependency, stage)
        self.probe: Lease | None = None
        self._phase: Literal["admitting", "counting", "leaving"] = "counting"
        """Decides what a cancellation does to a write. See `_write`."""

    async def call(self, work: Work, classify: Classify) -> Any:
        this = (self.run.id, self.dependency)
        if this in _entered.get():  # a tool within a state of the same dependency: one call, and one probe
            return await work()
        token = _entered.set((*_entered.get(), this))
        try:
            return await self._perform(work, classify, await self._admit(classify))
        finally:
            _entered.reset(token)
            if probe := self._take_probe():  # it was inconclusive, so let the next call be the probe
                self._phase = "leaving"
                with _logging_store_errors():
                    await self._edit(lambda circuit: circuit.release_probe(probe))

    async def confirmed(self, began: float) -> None:
        """A check that began at this time has found the effect of a call."""
        self.local.succeeded(began, self.run.now())
        with _logging_store_errors():
            await self._end_series(await self._read_shielded())

    async def _admit(self, classify: Classify) -> Circuit | None:
        self._phase = "admitting"
        circuit = await self._read()
        if circuit is None:
            return None
        await self._send_notices(circuit)
        now = self.run.now()
        if circuit.opened is not None and now >= circuit.next_probe:
            circuit, self.probe = await self._acquire(circuit, "probe", PROBE_LEASE)
        if circuit.opened is None or self.probe is not None:
            return circuit
        wait = circuit.next_probe - now if circuit.next_probe > now else self.config.cooldown
        problem = f"{self.dependency} is paused after {circuit.evidence}."
        error = Failure("unavailable", problem, retry_after=round(wait, 6), code="breaker_open")
        facts = {"tier": "systemic", "evidence": circuit.evidence, "traceback": ""}
        attach_failed(error, classify(error).model_copy(update=facts))
        raise error

    async def _perform(self, work: Work, classify: Classify, seen: Circuit | None) -> Any:
        run, started = self.run, self.run.now()
        self._phase, order = "counting", self.local.begin(started)
        try:
            result = await work()
        except Exception as error:
            attach_failed(error, await self.failed(classify(error), order, run.now() - started))
            raise
        except anyio.get_cancelled_exc_class():
            if run.timed_out:
                self._phase = "leaving"
                hung = Failed(kind="unknown", message=f"{run.state!r} timed out.")
                await self.failed(hung, order, run.now() - started)
            raise
        else:
            if isinstance(result, Failed):
                return await self.failed(result, order, run.now() - started)
            with _logging_store_errors():
                await self._succeeded(order, run.now() - started, seen)
            return result
        finally:
            self.local.end(order)

    async def _succeeded(self, order: float, seconds: float, seen: Circuit | None) -> None:
        """The work is done, so its result must reach the journal: no cancellation is raised in here."""
        store, name, now = self.store, self.dependency, self.run.now()
        self.local.succeeded(order, now)
        if sample_buffer.add(store, name, Sample(now, True, seconds)):
            await _shielded_write(store, lambda: sample_buffer.flush(store), wait=False)
        if (probe := self._take_probe()) is None:
            return await self._end_series(seen if seconds < _SLOW else await self._read_shielded())
        why = "A probe succeeded"
        circuit, closed_it = await self._edit(lambda c: c.release_probe(probe) and c.close(name, now, why))
        if closed_it:
            self.run.emit(ServiceRestored(dependency=name, seconds=round(now - circuit.outages[-1][0], 6)))
            await self._send_notices(circuit, shield=True)

    async def _read(self) -> Circuit | None:
        return await calls.read(self.store, lambda: Circuit.load(self.store, self.dependency))

    async def _read_shielded(self) -> Circuit | None:
        with anyio.move_on_after(GRACE, shield=True):
            return await self._read()
        return None

    async def _end_series(self, seen: Circuit | None) -> None:
        """Successes are written lazily, but other processes must hear at once of one that ends a series."""
        if seen is None or self.stage not in seen.series:
            return
        now = self.run.now()

        def end(circuit: Circuit) -> bool:
            self.local.success_reported()
            return circuit.series.pop(self.stage, None) is not None

        def write() -> None:
            Circuit.edit(self.store, self.dependency, end)
            if self.local.claim_flush(now):
                sample_buffer.flush(self.store)

        await _shielded_write(self.store, write, wait=False)

    async def failed(self, failure: Failed, order: float, seconds: float | None = None) -> Failed:
        """Count a failure if it is the service's fault, and return it with its tier and evidence.

        For a check that found no effect, `order` is the time at which it began, and there are no `seconds`.
        """
        self.local.end(order)
        name = self.dependency
        if failure.kind not in _THE_SERVICES_FAULT or failure.dependency not in (None, name):
            return failure
        failure, now = failure.model_copy(update={"dependency": name}), self.run.now()
        sample_buffer.add(self.store, name, Sample(now, False, seconds))
        probe = self._take_probe()
        with _logging_store_errors():
            # One function does it all, so that it is completed even if this task stops waiting for it.
            failure, circuit, opened_it = await self._write(lambda: self._count(failure, probe, order, now))
            if opened_it:
                self.run.emit(ServiceDegraded(dependency=name, evidence=failure.evidence))
            await self._send_notices(circuit, shield=self._phase == "leaving")
        return failure

    def _count(
        self, failure: Failed, probe: Lease | None, order: float, now: float
    ) -> tuple[Failed, Circuit, bool]:
        """Write a failure to the store. Returns it with its tier, the circuit, and whether it opened the breaker."""
        name, config = self.dependency, self.config
        history = sample_buffer.history(self.store, name)
        tier, evidence = breaker.tier_of(name, history, now, config.within)
        opened_it = False

        def count(circuit: Circuit) -> bool:
            nonlocal opened_it
            if probe is not None and circuit.release_probe(probe):
                circuit.next_probe, circuit.evidence = now + config.cooldown, evidence
                return True
            if probe is not None or circuit.opened is not None:
                return False
            if not config.adaptive:
                opened_it = config.trips(history, now, circuit.closed)
            elif series := self.local.extend(circuit.series.pop(self.stage, None), order, now):
                circuit.series[self.stage] = series
                opened_it = series.is_outage(history, now, circuit.closed)
            if opened_it:
                circuit.open(name, now, config.cooldown, evidence, failure.message[:500])
            return opened_it or config.adaptive

        circuit, _ = Circuit.edit(self.store, name, count)
        facts = {"tier": tier if circuit.opened is None else "systemic", "evidence": evidence}
        return failure.model_copy(update=facts), circuit, opened_it

    def _take_probe(self) -> Lease | None:
        """This call's probe lease, if it has one. The caller must release it."""
        probe, self.probe = self.probe, None
        return probe

    async def _send_notices(self, circuit: Circuit, *, shield: bool = False) -> None:
        if not circuit.unsent:
            return
        circuit, lease = await self._acquire(circuit, "notifier_lease", NOTIFIER_LEASE)

        def remove_sent(circuit: Circuit) -> None:
            circuit.unsent = tuple(other for other in circuit.unsent if other != notice)
            if not circuit.unsent and circuit.notifier_lease == lease:
                circuit.notifier_lease = None

        while lease is not None and circuit.notifier_lease == lease and circuit.unsent:
            notice = circuit.unsent[0]
            with anyio.CancelScope(shield=shield):
                if not await deliver(self.run, self.config.notify, notice):
                    return
            circuit, _ = await self._edit(remove_sent)

    async def _acquire(
        self, seen: Circuit, what: Literal["probe", "notifier_lease"], seconds: float
    ) -> tuple[Circuit, Lease | None]:
        """Take a lease that is free or has lapsed, unless another call has taken it since `seen` was read."""
        store, now = self.store, self.run.now()
        current: Lease | None = getattr(seen, what)
        if current is not None and await self._write(lambda: current.is_held(store, now)):
            return seen, None
        owner = await self._write(self.run.owner)
        lease = Lease(owner=owner, until=now + seconds, token=secrets.token_hex(8))
        if what == "probe":
            self.probe = lease  # before the write, so that a cancellation during it releases the probe

        def take(circuit: Circuit) -> bool:
            due = self.probe is lease and circuit.opened is not None and now >= circuit.next_probe
            if getattr(circuit, what) != current or not (due if what == "probe" else circuit.unsent):
                return False
            setattr(circuit, what, lease)
            return True

        circuit, taken = await self._edit(take)
        return circuit, lease if taken else None

    async def _edit(self, edit: Callable[[Circuit], bool | None]) -> tuple[Circuit, bool]:
        return await self._write(lambda: Circuit.edit(self.store, self.dependency, edit))

    async def _write(self, work: Callable[[], T]) -> T:
        """Before the call, a cancellation stops the wait at once. After it, the write is shielded.

        A task that is leaving waits only briefly, since asyncio does not cancel it a second time.
        """
        if self._phase == "admitting":
            return await calls.write(self.store, work)
        return await _shielded_write(self.store, work, wait=self._phase == "counting")


async def _shielded_write(store: Store, work: Callable[[], T], *, wait: bool = True) -> T:
    """Do `work` once, even in a task that is cancelled.

    Raises `StoreError` if it is not done within `GRACE` of a cancellation, or with `wait=False` within `GRACE`
    in any case. Its thread then carries on alone.
    """
    running, results = threading.Lock(), list[T]()

    def once() -> None:
        if running.acquire(blocking=False):
            try:
                if not results:
                    results.append(work())
            finally:
                running.release()

    while True:
        with anyio.move_on_after(GRACE, shield=True):
            while not results:
                await (anyio.sleep(_POLL_INTERVAL) if running.locked() else calls.write(store, once))
        if results:
            return results[0]
        if not wait or anyio.current_effective_deadline() == -math.inf:
            raise StoreError("the store did not answer in time.")


@contextlib.contextmanager
def _logging_store_errors() -> Iterator[None]:
    """Once a call has been made, trouble with the store must not hide how it went."""
    try:
        yield
    except StoreError as error:
        logger.warning("a breaker was not updated: %s", error)
