"""One simulated process: an agent, and its connection to the store that all share."""

import anyio

from stateward.engine import Agent, StoreError
from stateward.engine.journal.store import Busy, Store, may_wait
from tests.simulation.scheduler import current_thread

TIMEOUT = 1.5
"""How long a call waits for a store that is away."""
WRITES = {"commit", "post", "poll_receipt", "put", "update", "delete", "acquire_lease"}


class Process:
    """Its agent's runs find it as `run.deps()`, so that their effects stop when it does."""

    def __init__(self, simulation, name):
        self.simulation, self.name = simulation, name
        self.dead = self.doubts_its_lease = False
        self.paused_until = self.cut_off_until = 0.0
        self.owners = []
        self.callers = []
        """A function for each call under way, which cancels it."""
        self.store = Connection(self)
        self.agent = Agent(simulation.machine, store=self.store, deps=lambda: self, hooks=simulation.hooks)

    def lose_leases(self):
        while self.owners:
            self.simulation.lapse(self.owners.pop())

    async def go_on(self):
        """Return when the process is running, which after a crash is never."""
        while (left := self.paused_until - self.simulation.now()) > 0:
            await anyio.sleep(left)
        if self.dead:
            await anyio.sleep_forever()


class Connection(Store):
    """Like SQLite's if the simulation is `nonblocking`: quick enough to call on the loop, unless another has the lock.

    Otherwise like PostgreSQL's: every call takes time, leases lapse, and a failed write may have been made.
    """

    def __init__(self, process):
        self._process, self._simulation = process, process.simulation
        self.nonblocking = self._simulation.local

    def _call(self, name, *args, **kwargs):
        process, simulation, thread = self._process, self._simulation, current_thread()
        if thread is None:
            self._check_on_the_loop(name)
        else:
            self._travel(thread)
            if not self.nonblocking or name in WRITES:
                self._outlast_an_outage(thread)
        if process.dead or simulation.scheduler.finished:
            raise StoreError("the process has died.")
        result = simulation.perform(process, name, args, kwargs)
        if name == "commit" and not all(result):
            process.doubts_its_lease = True
        if thread is not None:
            if name in WRITES and not self.nonblocking and simulation.strikes("lost reply"):
                raise StoreError("the store's reply was lost.")
            self._travel(thread)
        return result

    def _travel(self, thread):
        thread.sleep(self._simulation.latency())
        while not thread.locks and (left := self._process.paused_until - self._simulation.now()) > 0:
            thread.sleep(left)
        if self._process.dead:
            thread.freeze()

    def _outlast_an_outage(self, thread):
        if (left := self._process.cut_off_until - self._simulation.now()) > 0:
            thread.sleep(min(left, TIMEOUT))
            if left > TIMEOUT:
                raise StoreError("the store is away.")

    def _check_on_the_loop(self, name):
        process, simulation = self._process, self._simulation
        if (may_wait() or not self.nonblocking) and not process.dead:
            simulation.blocked_the_loop.add(name)
        elif name in WRITES - {"acquire_lease"}:
            unavailable = max(process.cut_off_until, process.paused_until) > simulation.now()
            if unavailable or simulation.chance.random() < 0.3:
                raise Busy

    def is_fresh(self, owner):
        """A process learns that its lease has lapsed only from a write that is refused."""
        return self.nonblocking or not self._process.doubts_its_lease

    def wait(self, version, seconds):
        simulation, thread = self._simulation, current_thread()
        if simulation.changes == version:
            simulation.sleep_until_change(thread, seconds)
        self._travel(thread)
        return simulation.changes

    def release_lease(self, owner):
        if owner in self._process.owners and not self._process.dead:
            self._process.owners.remove(owner)
            self._simulation.lapse(owner)

    def close(self):
        pass


def _forwarded(name):
    return lambda self, *args, **kwargs: self._call(name, *args, **kwargs)


for _name in Store.__abstractmethods__ - set(vars(Connection)):
    setattr(Connection, _name, _forwarded(_name))
Connection.__abstractmethods__ = frozenset()
