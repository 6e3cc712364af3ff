"""One call through a breaker: admit it, grant it the probe, or refuse it; then count how it went.

A healthy call costs one read. Only a failure, a probe and a notice write to the store.
"""

import contextlib
import contextvars
import secrets
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Literal

import anyio

from stateward.engine.core.errors import Failure, StoreError
from stateward.engine.core.events import Failed
from stateward.engine.correction import breaker, tally
from stateward.engine.correction.breaker import Circuit, Claim, ServiceDegraded, ServiceRestored
from stateward.engine.correction.classify import convict
from stateward.engine.correction.history import Sample
from stateward.engine.correction.inside import Inside, reading, writing
from stateward.engine.correction.notifiers import deliver
from stateward.engine.loop.loops import logger

PROBE_LEASE = 300.0
TELLING_LEASE = 60.0
"""Also how long a notice that could not be sent waits for its next try."""

_THE_SERVICES_FAULT = ("transient", "unknown", "soft")
_entered: contextvars.ContextVar[tuple[tuple[str, str], ...]] = contextvars.ContextVar("gates", default=())


class Gate:
    def __init__(self, run: Inside, dependency: str, own_hooks: tuple[object, ...] = ()) -> None:
        self.run, self.store, self.dependency = run, run.store, dependency
        self.terms = breaker.terms(dependency, (*run.hooks, *own_hooks))
        self.probe: Claim | None = None

    async def call(self, work: Callable[[], Awaitable[Any]], judge: Callable[[Exception], Failed]) -> Any:
        run, this = self.run, (self.run.id, self.dependency)
        if this in _entered.get():  # a tool within a state of the same dependency: one call, and one probe
            return await work()
        token = _entered.set((*_entered.get(), this))
        try:
            await self._admit(judge)
            return await self._watch(work, judge, run.now())
        finally:
            _entered.reset(token)
            if self.probe is not None:  # it showed nothing either way, so the next call is the probe
                with anyio.CancelScope(shield=True), _bookkeeping():
                    await self._end_probe(lambda circuit: None)

    async def count(self, failure: Failed, seconds: float | None) -> Failed:
        """Hold a failure against the service if it is the service's, and add the tier and the evidence."""
        name = self.dependency
        if failure.kind not in _THE_SERVICES_FAULT or failure.dependency not in (None, name):
            return failure
        failure, now = failure.model_copy(update={"dependency": name}), self.run.now()
        tally.add(self.store, name, Sample(now, False, seconds))
        with _bookkeeping():
            with anyio.CancelScope(shield=True):
                circuit, tier, evidence = await self._evaluate(failure, now)
            failure = failure.model_copy(update={"tier": tier, "evidence": evidence})
            await self._tell(circuit)
        return failure

    async def _admit(self, judge: Callable[[Exception], Failed]) -> None:
        circuit = await reading(self.store, lambda: breaker.read(self.store, self.dependency))
        if circuit is None:
            return
        await self._tell(circuit)
        now = self.run.now()
        if circuit.opened is not None and now >= circuit.next_probe:
            with anyio.CancelScope(shield=True):
                circuit, self.probe = await self._claim(circuit, "probe", PROBE_LEASE)
        if circuit.opened is None or self.probe is not None:
            return
        wait = circuit.next_probe - now if circuit.next_probe > now else self.terms.cooldown
        problem = f"{self.dependency} is paused after {circuit.evidence}."
        error = Failure("unavailable", problem, retry_after=round(wait, 6), code="breaker_open")
        facts = {"tier": "systemic", "evidence": circuit.evidence, "traceback": ""}
        convict(error, judge(error).model_copy(update=facts))
        raise error

    async def _watch(
        self, work: Callable[[], Awaitable[Any]], judge: Callable[[Exception], Failed], started: float
    ) -> Any:
        run = self.run
        try:
            result = await work()
        except Exception as error:
            convict(error, await self.count(judge(error), run.now() - started))
            raise
        except anyio.get_cancelled_exc_class():
            if run.timed_out:
                with anyio.CancelScope(shield=True):
                    hung = Failed(kind="unknown", message=f"{run.state!r} timed out.")
                    await self.count(hung, run.now() - started)
            raise
        if isinstance(result, Failed):
            return await self.count(result, run.now() - started)
        now = run.now()
        tally.add(self.store, self.dependency, Sample(now, True, now - started))
        if self.probe is not None:
            # The work is done, so its result must reach the journal whatever happens here.
            with anyio.CancelScope(shield=True), _bookkeeping():
                await self._restore(now)
        return result

    async def _evaluate(self, failure: Failed, now: float) -> tuple[Circuit | None, breaker.Tier, str]:
        store, name, terms = self.store, self.dependency, self.terms
        history, circuit = await writing(
            store, lambda: (tally.history(store, name), breaker.read(store, name))
        )
        tier, evidence = breaker.evaluate(name, history, now, terms.within)

        def trip(circuit: Circuit) -> bool:
            if circuit.opened is not None or not terms.trips(history, now, circuit.closed):
                return False
            circuit.open(name, now, terms.cooldown, evidence, failure.message[:500])
            return True

        def stay_open(circuit: Circuit) -> None:
            circuit.next_probe, circuit.evidence = now + terms.cooldown, evidence

        if self.probe is not None:
            circuit, _ = await self._end_probe(stay_open)
        elif trip((circuit or Circuit()).model_copy()):
            circuit, opened_it = await self._change(trip)
            if opened_it:
                self.run.emit(ServiceDegraded(dependency=name, evidence=evidence))
        return circuit, "systemic" if circuit and circuit.opened is not None else tier, evidence

    async def _restore(self, now: float) -> None:
        name = self.dependency
        circuit, closed_it = await self._end_probe(
            lambda circuit: circuit.close(name, now, "A probe succeeded")
        )
        if closed_it:
            self.run.emit(ServiceRestored(dependency=name, seconds=round(now - circuit.outages[-1][0], 6)))
            await self._tell(circuit)

    async def _end_probe(self, then: Callable[[Circuit], None]) -> tuple[Circuit, bool]:
        """A probe whose claim has passed to another, or was reset, decides nothing."""
        mine, self.probe = self.probe, None

        def end(circuit: Circuit) -> bool:
            if circuit.probe != mine:
                return False
            circuit.probe = None
            then(circuit)
            return True

        return await self._change(end)

    async def _tell(self, circuit: Circuit | None) -> None:
        if circuit is None or not circuit.untold:
            return
        circuit, claim = await self._claim(circuit, "teller", TELLING_LEASE)

        def told(circuit: Circuit) -> bool:
            circuit.untold = tuple(other for other in circuit.untold if other != notice)
            if not circuit.untold and circuit.teller == claim:
                circuit.teller = None
            return True

        while claim is not None and circuit.teller == claim and circuit.untold:
            notice = circuit.untold[0]
            if not await deliver(self.run, self.terms.notify, notice):
                return
            circuit, _ = await self._change(told)

    async def _claim(
        self, seen: Circuit, what: Literal["probe", "teller"], lease: float
    ) -> tuple[Circuit, Claim | None]:
        """Take a claim that is free or has lapsed, unless another has since `seen` was read."""
        store, now = self.store, self.run.now()
        held: Claim | None = getattr(seen, what)
        if held is not None and await reading(store, lambda: held.holds(store, now)):
            return seen, None
        owner = await reading(store, self.run.owner)
        claim = Claim(owner=owner, until=now + lease, token=secrets.token_hex(8))

        def take(circuit: Circuit) -> bool:
            due = circuit.opened is not None and now >= circuit.next_probe
            if getattr(circuit, what) != held or not (due if what == "probe" else circuit.untold):
                return False
            setattr(circuit, what, claim)
            return True

        circuit, taken = await self._change(take)
        return circuit, claim if taken else None

    async def _change(self, edit: Callable[[Circuit], bool]) -> tuple[Circuit, bool]:
        return await writing(self.store, lambda: breaker.change(self.store, self.dependency, edit))


@contextlib.contextmanager
def _bookkeeping() -> Iterator[None]:
    """Once the call has been made, trouble with the store must not hide how it went."""
    try:
        yield
    except StoreError as error:
        logger.warning("a breaker was not updated: %s", error)
