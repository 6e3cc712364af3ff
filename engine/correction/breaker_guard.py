"""One call through a breaker: admit it, grant it the probe, or refuse it; then count how it went.

A healthy call reads the store once, or twice if it is slow. Only a failure, the success that follows one, a
probe and a notice write to it.
"""

import contextvars
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

import anyio

from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Failed
from stateward.engine.correction import breaker, tally
from stateward.engine.correction.bookkeeping import GRACE, logging_store_errors, shielded_write
from stateward.engine.correction.breaker import Circuit, Claim, ServiceDegraded, ServiceRestored
from stateward.engine.correction.classify import attach_failed
from stateward.engine.correction.history import Sample
from stateward.engine.correction.notifiers import deliver
from stateward.engine.correction.run_internals import RunInternals, reading, writing
from stateward.engine.correction.streak import Stage, local_calls

T = TypeVar("T")

PROBE_LEASE = 300.0
TELLING_LEASE = 60.0
"""Also how long a notice that could not be sent waits for its next try."""

_SLOW = 0.1
"""After a call of this many seconds, the breaker that was read before it is out of date."""
_TALLY_INTERVAL = 5.0
_THE_SERVICES_FAULT = ("transient", "unknown", "soft")
_entered: contextvars.ContextVar[tuple[tuple[str, str], ...]] = contextvars.ContextVar("gates", default=())


class BreakerGuard:
    def __init__(
        self, run: RunInternals, dependency: str, own_hooks: tuple[object, ...] = (), stage: Stage = "call"
    ) -> None:
        self.run, self.store, self.dependency, self.stage = run, run.store, dependency, stage
        self.terms = breaker.terms(dependency, (*run.hooks, *own_hooks))
        self.calls = local_calls(self.store, dependency, stage)
        self.probe: Claim | None = None
        self._phase: Literal["admitting", "counting", "leaving"] = "admitting"
        """Decides what a cancellation does to a write. See `_write`."""

    async def call(self, work: Callable[[], Awaitable[Any]], judge: Callable[[Exception], Failed]) -> Any:
        this = (self.run.id, self.dependency)
        if this in _entered.get():  # a tool within a state of the same dependency: one call, and one probe
            return await work()
        token = _entered.set((*_entered.get(), this))
        try:
            return await self._watch(work, judge, await self._admit(judge))
        finally:
            _entered.reset(token)
            if self.probe is not None:  # it showed nothing either way, so the next call is the probe
                self._phase = "leaving"
                with logging_store_errors():
                    await self._change(self._ending_probe(lambda circuit: None))

    async def confirmed(self, began: float) -> None:
        """A check that began at this time has found the effect of a call."""
        self._phase = "counting"
        self.calls.succeeded(began, self.run.now())
        with logging_store_errors():
            await self._end_streak(await self._read_again())

    async def not_confirmed(self, failure: Failed, began: float) -> Failed:
        """A check that began at this time has found no effect. Returns `failure` with its tier and evidence."""
        self._phase = "counting"
        return await self._failed(failure, began, None)

    async def _admit(self, judge: Callable[[Exception], Failed]) -> Circuit | None:
        circuit = await reading(self.store, lambda: breaker.read(self.store, self.dependency))
        if circuit is None:
            return None
        await self._tell(circuit)
        now = self.run.now()
        if circuit.opened is not None and now >= circuit.next_probe:
            circuit, self.probe = await self._claim(circuit, "probe", PROBE_LEASE)
        if circuit.opened is None or self.probe is not None:
            return circuit
        wait = circuit.next_probe - now if circuit.next_probe > now else self.terms.cooldown
        problem = f"{self.dependency} is paused after {circuit.evidence}."
        error = Failure("unavailable", problem, retry_after=round(wait, 6), code="breaker_open")
        facts = {"tier": "systemic", "evidence": circuit.evidence, "traceback": ""}
        attach_failed(error, judge(error).model_copy(update=facts))
        raise error

    async def _watch(
        self, work: Callable[[], Awaitable[Any]], judge: Callable[[Exception], Failed], seen: Circuit | None
    ) -> Any:
        run, started = self.run, self.run.now()
        self._phase, order = "counting", self.calls.begin(started)
        try:
            result = await work()
        except Exception as error:
            attach_failed(error, await self._failed(judge(error), order, run.now() - started))
            raise
        except anyio.get_cancelled_exc_class():
            if run.timed_out:
                self._phase = "leaving"
                hung = Failed(kind="unknown", message=f"{run.state!r} timed out.")
                await self._failed(hung, order, run.now() - started)
            raise
        else:
            if isinstance(result, Failed):
                return await self._failed(result, order, run.now() - started)
            with logging_store_errors():
                await self._succeeded(order, run.now() - started, seen)
            return result
        finally:
            self.calls.end(order)

    async def _succeeded(self, order: float, seconds: float, seen: Circuit | None) -> None:
        """The work is done, so its result must reach the journal: no cancellation is raised in here."""
        store, name, now = self.store, self.dependency, self.run.now()
        self.calls.succeeded(order, now)
        if tally.add(store, name, Sample(now, True, seconds)):
            await shielded_write(store, lambda: tally.flush(store), wait=False)
        if self.probe is None:
            await self._end_streak(seen if seconds < _SLOW else await self._read_again())
            return
        close = self._ending_probe(lambda circuit: circuit.close(name, now, "A probe succeeded"))
        circuit, closed_it = await self._change(close)
        if closed_it:
            self.run.emit(ServiceRestored(dependency=name, seconds=round(now - circuit.outages[-1][0], 6)))
            await self._tell(circuit, shield=True)

    async def _read_again(self) -> Circuit | None:
        with anyio.move_on_after(GRACE, shield=True):
            return await reading(self.store, lambda: breaker.read(self.store, self.dependency))
        return None

    async def _end_streak(self, seen: Circuit | None) -> None:
        """Successes are written lazily, but other processes must hear at once of one that ends a streak."""
        if seen is None or self.stage not in seen.streaks:
            return
        store, calls, now = self.store, self.calls, self.run.now()

        def end(circuit: Circuit) -> bool:
            calls.success_reported()
            return circuit.streaks.pop(self.stage, None) is not None

        def write() -> None:
            breaker.change(store, self.dependency, end)
            if now - calls.tallied >= _TALLY_INTERVAL:
                calls.tallied = now
                tally.flush(store)

        await shielded_write(store, write, wait=False)

    async def _failed(self, failure: Failed, order: float, seconds: float | None) -> Failed:
        """Hold a failure against the service if it is the service's, and add the tier and the evidence."""
        self.calls.end(order)
        name = self.dependency
        if failure.kind not in _THE_SERVICES_FAULT or failure.dependency not in (None, name):
            return failure
        failure, now = failure.model_copy(update={"dependency": name}), self.run.now()
        tally.add(self.store, name, Sample(now, False, seconds))
        with logging_store_errors():
            circuit, tier, evidence = await self._evaluate(failure, order, now)
            failure = failure.model_copy(update={"tier": tier, "evidence": evidence})
            await self._tell(circuit, shield=self._phase == "leaving")
        return failure

    async def _evaluate(self, failure: Failed, order: float, now: float) -> tuple[Circuit, breaker.Tier, str]:
        store, name, terms = self.store, self.dependency, self.terms
        probe, self.probe = self.probe, None

        def write() -> tuple[Circuit, bool, breaker.Tier, str]:
            """All in one function, so that it is completed even if this task stops waiting for it."""
            history = tally.history(store, name)
            tier, evidence = breaker.evaluate(name, history, now, terms.within)
            opened_it = False

            def count(circuit: Circuit) -> bool:
                nonlocal opened_it
                if probe is not None and circuit.probe == probe:
                    circuit.probe, circuit.next_probe, circuit.evidence = None, now + terms.cooldown, evidence
                    return True
                if probe is not None or circuit.opened is not None:
                    return False
                if not terms.by_streak:
                    opened_it = terms.trips(history, now, circuit.closed)
                elif streak := self.calls.extend(circuit.streaks.pop(self.stage, None), order, now):
                    circuit.streaks[self.stage] = streak
                    opened_it = streak.is_outage(history, now, circuit.closed)
                if opened_it:
                    circuit.open(name, now, terms.cooldown, evidence, failure.message[:500])
                return opened_it or terms.by_streak

            return breaker.change(store, name, count)[0], opened_it, tier, evidence

        circuit, opened_it, tier, evidence = await self._write(write)
        if opened_it:
            self.run.emit(ServiceDegraded(dependency=name, evidence=evidence))
        return circuit, "systemic" if circuit.opened is not None else tier, evidence

    def _ending_probe(self, then: Callable[[Circuit], None]) -> Callable[[Circuit], bool]:
        """The edit that gives up this call's probe. One that has passed to another call decides nothing."""
        mine, self.probe = self.probe, None

        def end(circuit: Circuit) -> bool:
            if circuit.probe != mine:
                return False
            circuit.probe = None
            then(circuit)
            return True

        return end

    async def _tell(self, circuit: Circuit, *, shield: bool = False) -> None:
        if not circuit.untold:
            return
        circuit, claim = await self._claim(circuit, "teller", TELLING_LEASE)

        def told(circuit: Circuit) -> bool:
            circuit.untold = tuple(other for other in circuit.untold if other != notice)
            if not circuit.untold and circuit.teller == claim:
                circuit.teller = None
            return True

        while claim is not None and circuit.teller == claim and circuit.untold:
            notice = circuit.untold[0]
            with anyio.CancelScope(shield=shield):
                if not await deliver(self.run, self.terms.notify, notice):
                    return
            circuit, _ = await self._change(told)

    async def _claim(
        self, seen: Circuit, what: Literal["probe", "teller"], lease: float
    ) -> tuple[Circuit, Claim | None]:
        """Take a claim that is free or has lapsed, unless another has since `seen` was read."""
        store, now = self.store, self.run.now()
        held: Claim | None = getattr(seen, what)
        if held is not None and await self._write(lambda: held.holds(store, now)):
            return seen, None
        claim = Claim(owner=await self._write(self.run.owner), until=now + lease, token=secrets.token_hex(8))
        if what == "probe":
            self.probe = claim  # before the write, so that a cancellation during it gives the probe up

        def take(circuit: Circuit) -> bool:
            due = self.probe is claim and circuit.opened is not None and now >= circuit.next_probe
            if getattr(circuit, what) != held or not (due if what == "probe" else circuit.untold):
                return False
            setattr(circuit, what, claim)
            return True

        circuit, taken = await self._change(take)
        return circuit, claim if taken else None

    async def _change(self, edit: Callable[[Circuit], bool]) -> tuple[Circuit, bool]:
        return await self._write(lambda: breaker.change(self.store, self.dependency, edit))

    async def _write(self, work: Callable[[], T]) -> T:
        """Before the call, a cancellation stops the wait at once. After it, the write is shielded.

        A task that is leaving waits only briefly, since asyncio does not cancel it a second time.
        """
        if self._phase == "admitting":
            return await writing(self.store, work)
        return await shielded_write(self.store, work, wait=self._phase == "counting")
