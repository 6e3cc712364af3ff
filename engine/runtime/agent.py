"""`Agent`: a machine with its store, deps and hooks. Each blocking method runs its async twin."""

import contextlib
import functools
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import anyio

from stateward.engine.core import linking
from stateward.engine.core.arguments import check_id, listed, takes
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import EventRefused, NotStorable, StoreError
from stateward.engine.core.events import Cancelled, Event, Started
from stateward.engine.core.limits import MAX_METADATA, Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record, Sender
from stateward.engine.core.run import Memory
from stateward.engine.hooks.chain import resolve_hooks
from stateward.engine.hooks.hook import Hook, Point
from stateward.engine.journal import Location, calls, open_store
from stateward.engine.loop import forking
from stateward.engine.loop.loops import AsyncLibrary
from stateward.engine.runtime import forks, pending, sending
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.backend import Backend, Mode, StartRequest
from stateward.engine.runtime.bus import GRACE, DeadLetter, Subscription
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.local import LocalBackend
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.portal import Portal
from stateward.engine.runtime.services import DepsFor, Services
from stateward.engine.tools.tool import Tool

if TYPE_CHECKING:
    from stateward.diagrams.themes import ThemeName
    from stateward.engine.console.notebook import ConsoleCell
    from stateward.engine.runtime.applying import Action, Applied, Counted

E = TypeVar("E", bound=Event)
Metadata = Mapping[str, Any] | None


class Agent(Archive):
    """Runs a machine.

    `deps` is what activities get as `run.deps`; or `deps_for(run_id, actor)` makes that for each run. Neither
    is ever stored. `store` is a path or URL, and without one runs last only as long as the agent. Blocking
    calls run on a background trio loop; pass `loop="asyncio"` if your code needs that.
    """

    def __init__(
        self,
        machine: Machine,
        *,
        deps: Any = None,
        deps_for: DepsFor | None = None,
        store: Location = None,
        hooks: Sequence[Hook] = (),
        limits: Limits | None = None,
        memory: Memory | None = None,
        loop: AsyncLibrary = "trio",
    ) -> None:
        if not isinstance(machine, Machine):
            hint = " Call it first." if callable(machine) else ""
            raise TypeError(f"Agent needs a Machine, not {machine!r}.{hint}")
        if deps is not None and deps_for is not None:
            raise TypeError("pass deps= for all runs or deps_for= for each, not both.")
        if deps_for is not None and not takes(deps_for, 2):
            raise TypeError("deps_for= must be a function of two arguments. Write it as (run_id, actor).")
        if limits is not None and not isinstance(limits, Limits):
            raise TypeError(f"limits={limits!r} needs a Limits, such as Limits(steps=50).")
        if memory is not None and not all(hasattr(memory, name) for name in ("read", "write", "search")):
            raise TypeError("memory= needs read, write and search. Leave it out to keep memory in the store.")
        linking.link(machine._own_table)  # a fault is raised before a store is opened
        self.machine = machine
        self._make_services = functools.partial(
            Services,
            machine,
            deps=deps,
            deps_for=deps_for,
            hooks=listed(hooks, "hooks"),
            limits=limits or Limits(),
            memory=memory,
        )
        self._library = loop
        self._use_store(store)

    def _use_store(self, store: Location, subscriptions: Sequence[Subscription] = ()) -> None:
        """The command line calls this again, for an agent that is given another `--store`."""
        self._open(open_store(store), shared=store is not None)
        self._services = services = self._make_services(self._store, self._watcher)
        self._machines, self._root, self._scrub = services.machines, self.machine.name, services.scrub
        self._local = LocalBackend(services)
        self._backend: Backend = self._local
        self._portal = Portal(services, self._local, self._library)
        for part in (self._watcher, services, self._local, self._portal):
            forking.register(part)
        for old in subscriptions:
            services.bus.subscribe(old._event, old._handler, old.name)

    def _use_backend(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def memory(self) -> Memory:
        """What `run.memory` reads and writes, without the hooks."""
        return self._services.memory

    async def arun(
        self,
        event: Event | None = None,
        *,
        id: str | None = None,
        actor: str | None = None,
        metadata: Metadata = None,
    ) -> Outcome:
        """Start a run, and return when it has ended or waits for the outside.

        With an id that exists, nothing starts again: this waits for the run's owner, carries on after a
        crash, or just returns the outcome. Cancelling this leaves the run as a crash would.
        """
        first = Started() if event is None else _checked(event)
        request = StartRequest(
            first, _sender(actor, None, metadata), self.machine, is_new=id is None, must_match=id is not None
        )
        run = os.urandom(8).hex() if id is None else check_id(id)
        # Not a lambda, whose cells would last as long as the run and add to the garbage collector's work.
        return await self._enter(functools.partial(self._carry_on, run, request))

    def run(
        self,
        event: Event | None = None,
        *,
        id: str | None = None,
        actor: str | None = None,
        metadata: Metadata = None,
    ) -> Outcome:
        """`arun`, blocking."""
        return self._portal.block(lambda: self.arun(event, id=id, actor=actor, metadata=metadata), "run")

    async def asend(
        self,
        id: str,
        event: Event,
        *,
        key: str | None = None,
        actor: str | None = None,
        metadata: Metadata = None,
        start: bool | Event = False,
        wait: bool = True,
    ) -> Outcome:
        """Give a run an outside event, from any process, or raise `EventRefused`.

        An event with a `key` that the run has seen is ignored. `start=True` starts the run if there is none;
        an event as `start` is the one to start it with. With `wait=False` this returns as soon as the event
        is durable, and the work goes on in the background.
        """
        if _checked(event).__internal__:
            raise EventRefused(f"only the engine or the run's own work may produce {type(event).__name__}.")
        envelope = Envelope.of(event, self._services.limits.payload, _sender(actor, key, metadata))
        request = None
        if start is True and self.machine._table.first.kind != "waiting":
            request = StartRequest(event, envelope.sender, self.machine, envelope=envelope)
        elif start is not False:
            request = StartRequest(
                Started() if start is True else _checked(start), _sender(actor, None, metadata), self.machine
            )
        return await self._enter(
            lambda: sending.send(self._services, self._backend, check_id(id), envelope, request, wait)
        )

    def send(
        self,
        id: str,
        event: Event,
        *,
        key: str | None = None,
        actor: str | None = None,
        metadata: Metadata = None,
        start: bool | Event = False,
        wait: bool = True,
    ) -> Outcome:
        """`asend`, blocking."""
        return self._portal.block(
            lambda: self.asend(id, event, key=key, actor=actor, metadata=metadata, start=start, wait=wait),
            "send",
        )

    async def aresume(self, id: str) -> Outcome:
        """Carry a run on from wherever it is: after a crash, an overdue timer, or a fork."""
        return await self._enter(lambda: self._carry_on(check_id(id)))

    def resume(self, id: str) -> Outcome:
        """`aresume`, blocking."""
        return self._portal.block(lambda: self.aresume(id), "resume")

    async def acancel(self, id: str, *, reason: str = "", actor: str | None = None) -> Outcome:
        """End a run and its children as "cancelled", stopping their work. One that has ended is left so."""
        event = Cancelled(reason=reason)
        envelope = Envelope.of(event, self._services.limits.payload, _sender(actor, None, None))
        return await self._enter(
            lambda: sending.send(self._services, self._backend, check_id(id), envelope, None, True)
        )

    def cancel(self, id: str, *, reason: str = "", actor: str | None = None) -> Outcome:
        """`acancel`, blocking."""
        return self._portal.block(lambda: self.acancel(id, reason=reason, actor=actor), "cancel")

    async def aapply(
        self,
        runs: "Counted",
        action: "Action",
        *,
        actor: str | None = None,
        metadata: Metadata = None,
        reason: str = "",
        shown: Sequence[str] | None = None,
        wait: bool = True,
    ) -> list["Applied"]:
        """Send an event to each of many runs, or "resume" or "cancel" each. Returns their results, in order.

        `runs` is what `runs` or `inbox` returned, or a dict of each run's `seq` by its id. Count it, confirm, and
        pass it. A run that has a new record since then is left alone, so a repeat does nothing. An `Approve`,
        `Reject` or `Respond` needs no `call`. Each action is journalled with `actor` and `metadata`, and a
        cancellation with `reason`. With `wait=False`, the work that follows goes on in the background.

        An `Approve` leaves out a call whose user has written since, or that warns that it may repeat an effect. Any
        action but "cancel" leaves out a held fork that may repeat one. Once a person has read such a run, pass it
        alone, with `shown`: the newer queries that they read, or `[]`.

        One run's refusal or error does not stop the others. Raises `TypeError` for what is not runs or an action, and
        for `shown` with several runs.

            stuck = agent.inbox(state="handed_over", since=timedelta(hours=2))
            results = agent.apply(stuck, RetryTurn(), actor="operator")
        """
        from stateward.engine.runtime import applying

        seen, event = applying.as_seen(runs, shown), applying.event_of(action, reason)
        sender, services = _sender(actor, None, metadata), self._services

        async def work() -> list["Applied"]:
            results = await applying.apply(services, self._backend, seen, event, sender, wait)
            await services.bus.catch_up(GRACE)
            return results

        return await self._portal.enter(work)

    def apply(
        self,
        runs: "Counted",
        action: "Action",
        *,
        actor: str | None = None,
        metadata: Metadata = None,
        reason: str = "",
        shown: Sequence[str] | None = None,
        wait: bool = True,
    ) -> list["Applied"]:
        """`aapply`, blocking."""
        return self._portal.block(
            lambda: self.aapply(
                runs, action, actor=actor, metadata=metadata, reason=reason, shown=shown, wait=wait
            ),
            "apply",
        )

    async def afork(
        self,
        id: str,
        *,
        at: int | None = None,
        new_id: str | None = None,
        replace: object = forks.NOTHING,
        hold: bool = False,
        actor: str | None = None,
        metadata: Metadata = None,
    ) -> Outcome:
        """Copy a run up to the record numbered `at`, or whole, and carry on from there as a new run.

        `replace` takes the place of record `at`: text, tool calls or a `Reply` for a model's reply, a value for a
        tool's result, or an event for an outside event or an activity's result. An exception makes a call or an
        activity fail. If `id` is a child, such as an approval, its whole family is forked, and the top is returned.
        A replacement that does not fit raises `EventRefused`, and nothing is written.

        With `hold`, the fork does no work until you `resume` it or `send` it an event that it takes. It is also held
        if it has work or a timer, and the original had effects after that point, which `repeats` on the outcome lists.
        `actor` is journalled as the one who forked. It and `metadata` are the sender of an outside event in `replace`.
        """
        services, by = self._services, _sender(actor, None, metadata)
        check_id(id)

        async def work() -> Outcome:
            write = functools.partial(forks.fork, services, id, at, new_id, replace, hold, by)
            head = await calls.write(services.store, write)
            if head.phase == "held":
                return Outcome(services.store, head, services.machines)
            return await self._carry_on(head.id)

        return await self._enter(work)

    def fork(
        self,
        id: str,
        *,
        at: int | None = None,
        new_id: str | None = None,
        replace: object = forks.NOTHING,
        hold: bool = False,
        actor: str | None = None,
        metadata: Metadata = None,
    ) -> Outcome:
        """`afork`, blocking."""
        return self._portal.block(
            lambda: self.afork(
                id, at=at, new_id=new_id, replace=replace, hold=hold, actor=actor, metadata=metadata
            ),
            "fork",
        )

    @contextlib.asynccontextmanager
    async def serving(self, *, concurrency: int = 1_000, grace: Duration = 30.0) -> AsyncIterator[Self]:
        """While inside: fire timers, resume crashed runs and take posted events, up to `concurrency` at once.

        On leaving, activities under way get `grace` to finish. Their runs are left for their next owner.
        """
        seconds = in_seconds(grace, "grace")
        server = await self._portal.enter(lambda: self._backend.serve(concurrency))
        try:
            yield self
        finally:
            with anyio.CancelScope(shield=True):
                await self._portal.enter(lambda: server.stop(seconds))

    @overload
    def subscribe(
        self, event: type[E], handler: Callable[[E], object], *, name: str | None = None
    ) -> Subscription: ...
    @overload
    def subscribe(
        self, event: type[E], handler: Callable[[E, Record], object], *, name: str | None = None
    ) -> Subscription: ...
    def subscribe(
        self, event: type[Event], handler: Callable[..., object], *, name: str | None = None
    ) -> Subscription:
        """Tell `handler` of events of this type and its subclasses, once they are durable.

        Pass `Event` for all of them, or `Transition` for moves between states. A handler cannot change or
        break a run. Its `name` identifies its dead letters.
        """
        return self._services.bus.subscribe(event, handler, name)

    def dead_letters(self) -> list[DeadLetter]:
        """What subscribers failed on, or had no room or time for. They are kept in the store."""
        return self._services.bus.dead.all()

    async def adead_letters(self) -> list[DeadLetter]:
        """`dead_letters`, async."""
        return await calls.write(self._store, self.dead_letters)

    async def aredeliver(self) -> int:
        """Give each dead letter to the subscriber of that name again, and return how many were handled."""
        return await self._portal.enter(
            lambda: self._services.bus.redeliver(self._services.definitions.decode)
        )

    def redeliver(self) -> int:
        """`aredeliver`, blocking."""
        return self._portal.block(self.aredeliver, "redeliver")

    def explore(
        self,
        *,
        actor: str | None = None,
        metadata: Metadata = None,
        theme: "ThemeName | None" = None,
        height: int = 640,
    ) -> "ConsoleCell":
        """The console, for a notebook cell to show: its runs, the inbox, failures, and a chat to try the machine in.

            agent.explore(actor="sam", metadata={"role": "supervisor"})

        Args:
            actor: Whose name each action is journalled with.
            metadata: What goes with each action, such as the role that an `Approver` asks for.
            theme: "light" or "dark". Without one it follows the notebook's.
            height: In pixels.

        Raises:
            ValueError: if there is no such theme, or the height is under 400.
            NotStorable: if `metadata` is not plain JSON data.
        """
        from stateward.engine.console.notebook import ConsoleCell

        by = _sender(actor, None, metadata)
        return ConsoleCell(self, self, theme, height, by.actor, by.metadata)

    def chain(
        self, point: Point, *, state: str | None = None, tool: Tool[..., Any] | None = None
    ) -> list[Hook]:
        """The hooks in force for such a call, outermost first."""
        nodes = [m._table.nodes[state] for m in self._machines.values() if state in m._table.nodes]
        if state is not None and not nodes:
            raise ValueError(
                f"there is no state {state!r}. Its states are: {', '.join(self.machine._table.nodes)}."
            )
        hooks = resolve_hooks(
            point,
            self._services.hooks,
            nodes[0].state._call_hooks if nodes else (),
            tool.hooks if tool else (),
        )
        return [hook for hook in hooks if not tool or hook._covers(tool.name, tool.dependency)]

    async def aclose(self, *, grace: Duration = 30.0) -> None:
        """Give background work and subscribers `grace` to finish, then let go of the loop and the store."""
        if self._portal.loop is not None:
            await self._portal.enter(lambda: self._portal.finish(in_seconds(grace, "grace")))
        await super().aclose()

    def close(self, *, grace: Duration = 30.0) -> None:
        """`aclose`, blocking."""
        self._portal.close(in_seconds(grace, "grace"))
        super().close()

    def _carry_on(self, id: str, start: StartRequest | None = None) -> Awaitable[Outcome]:
        """Run a run, with all its descendants that need it, until it has ended or waits for the outside."""
        idle = self._backend.run_until_idle(id, start=start, mode=Mode.RECHECK)
        return self._settled(idle) if self.machine._table.spawns else idle

    async def _settled(self, idle: Awaitable[Outcome]) -> Outcome:
        return await sending.settled(self._services, self._backend, await idle)

    def _enter(self, work: Callable[[], Awaitable[Outcome]]) -> Awaitable[Outcome]:
        """Do work on the agent's loop. Then fix the outcome's `pending`, and let subscribers catch up."""
        if not self.machine._table.descendants and not self._services.bus.subscriptions:
            return self._portal.enter(work)

        async def work_and_catch_up() -> Outcome:
            outcome = await work()
            if outcome.status == "waiting":
                # The event was taken, so a failure to read must not make this call fail.
                with contextlib.suppress(StoreError):
                    await self._services.io(pending.pin, self._services, outcome)
            if self._services.bus.subscriptions:
                await self._services.bus.catch_up(GRACE)
            return outcome

        return self._portal.enter(work_and_catch_up)


def _checked(event: Event) -> Event:
    if not isinstance(event, Event):
        is_class = isinstance(event, type) and issubclass(event, Event)
        fix = (
            f"Write {event.__name__}(...)."
            if is_class
            else "For a query, pass UserQueryReceived(content=...)."
        )
        raise TypeError(f"{repr(event)[:60]} is not an event. {fix}")
    return event


def _sender(actor: str | None, key: str | None, metadata: Metadata) -> Sender:
    data = None
    if metadata:
        try:
            text = json.dumps(dict(metadata), allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise NotStorable(f"metadata must be plain JSON data: {error}.") from None
        if len(text) > MAX_METADATA:
            raise NotStorable(
                f"metadata is {len(text):,} bytes of JSON, and the limit is {MAX_METADATA:,}, since every record "
                "repeats it. Put large data in an event."
            )
        data = json.loads(text)
    return Sender(
        None if actor is None else check_id(actor, "actor"),
        None if key is None else check_id(key, "key"),
        data,
    )
