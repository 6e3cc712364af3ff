"""`Agent`: a machine with its store, deps and hooks. Each blocking method runs its async twin."""

import contextlib
import functools
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import anyio

from stateward.engine.core import linking
from stateward.engine.core.arguments import check_event, check_id, listed, takes
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import NotStorable, StoreError
from stateward.engine.core.events import Cancelled, Event, Started
from stateward.engine.core.limits import MAX_METADATA, Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record, Sender
from stateward.engine.core.refusals import refuse_if_internal
from stateward.engine.core.run import Memory
from stateward.engine.hooks.chain import resolve_hooks
from stateward.engine.hooks.hook import Hook, Point
from stateward.engine.journal import Location, calls, open_store
from stateward.engine.loop import forking
from stateward.engine.loop.loops import AsyncLibrary
from stateward.engine.runtime import forks, pending, sending
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.backend import Backend, Mode, StartRequest
from stateward.engine.runtime.bus import CATCH_UP_SECONDS, DeadLetter, Subscription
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
    """Runs a machine. It starts runs, sends them events, and keeps their journals in a store.

    Each method that blocks has an async form, named with a leading "a", which works on trio and on asyncio. An
    agent belongs to the event loop that first uses it. Close it when you have finished, or use it in a `with` or
    `async with` block. It also has every method of `Archive`, for reading runs.

    Args:
        machine: The machine to run.
        deps: Anything that activities need, such as clients. They get it as `run.deps`. It is never stored.
        deps_for: A function of `(run_id, actor)` that makes the `deps` of each run, in place of `deps`.
        store: Where runs are kept: the path of a SQLite file, a PostgreSQL URL, or a store. Without one they are
            kept in memory, and last only as long as the agent.
        hooks: Hooks that apply to every run.
        limits: How much each run may use. By default, `Limits()`.
        memory: What runs get as `run.memory`. By default, that is kept in the store.
        loop: The library of the background event loop that blocking calls run on. Pass "asyncio" if your activities
            need it.

    Raises:
        DefinitionError: If a child machine that was given as a function cannot be used.
        StoreError: If the store cannot be opened.

    Example:
        ::

            from stateward.engine import Agent, Approve, Event, Final, Machine, Run, State, state

            class Draft(Event):
                text: str

            @state
            async def tidy(run: Run, draft: Draft) -> Draft:
                return Draft(text=draft.text.strip())

            review, done = State("review"), Final("done")
            machine = Machine("notes", tidy.on(Draft).to(review), review.on(Approve).to(done), initial=tidy)

            with Agent(machine, store="runs.db") as agent:
                assert agent.run(Draft(text=" Hello "), id="note-1").status == "waiting"

            with Agent(machine, store="runs.db") as agent:  # later, perhaps in another process
                assert agent.send("note-1", Approve(), actor="ana").status == "done"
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
        """The memory that runs share, to read or write from outside a run. No hooks apply to it here."""
        return self._services.memory

    async def arun(
        self,
        event: Event | None = None,
        *,
        id: str | None = None,
        actor: str | None = None,
        metadata: Metadata = None,
    ) -> Outcome:
        """The async form of `run`."""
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
        """Start a run, and return when it has ended or waits for an outside event.

        A failure inside the run is not raised, so look at the outcome's `status`. If this call is interrupted or
        cancelled, the run is left as a crash would leave it.

        Args:
            event: The first event, which is the input of the initial state. By default, `Started()`.
            id: The run's id. By default, a random one. If a run has this id already, no second one is started: this
                call waits for that run, carries it on after a crash, or just returns its outcome.
            actor: Who asks for the work. It is recorded, and activities get it as `run.actor`.
            metadata: JSON data to keep with the run, up to 256,000 bytes. `runs` can filter by it.

        Raises:
            EventRefused: If a run with this id began with a different event.
            NotStorable: If the event or the metadata cannot be stored.
            MachineChanged: If a run with this id cannot continue on this machine.
            StoreError: If the store fails.
        """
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
        """The async form of `send`."""
        refuse_if_internal(_checked(event))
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
        """Send a run an outside event, and return when it has ended or waits for the next one.

        It works from any process that shares the store. If the run has no row for the event and exactly one of its
        descendants has, the event goes to that one.

        Args:
            id: The run's id.
            event: The event.
            key: An idempotency key. If the run has already recorded an event with this key, this one is ignored.
            actor: Who sends it. It is recorded with the event.
            metadata: JSON data to add to the run's metadata.
            start: Whether to start the run if it does not exist. With True, `event` is its first event if the
                initial state does work, and follows `Started()` if that state waits. Or pass the event to start it
                with.
            wait: With False, return as soon as the event is stored, and let the work go on in the background.

        Raises:
            EventRefused: If the run does not take the event in its present state, or has ended.
            RunNotFound: If there is no such run, and `start` is False.
            NotStorable: If the event or the metadata cannot be stored.
            MachineChanged: If the run cannot continue on this machine.
            StoreError: If the store fails. The run may or may not have taken the event, so send it again with the
                same `key`.
        """
        return self._portal.block(
            lambda: self.asend(id, event, key=key, actor=actor, metadata=metadata, start=start, wait=wait),
            "send",
        )

    async def aresume(self, id: str) -> Outcome:
        """The async form of `resume`."""
        return await self._enter(lambda: self._carry_on(check_id(id)))

    def resume(self, id: str) -> Outcome:
        """Carry a run on after a crash, an overdue timer or a held fork, and return when it has ended or waits.

        A run that has nothing to do is left as it is.

        Args:
            id: The run's id.

        Raises:
            RunNotFound: If there is no such run.
            MachineChanged: If the run cannot continue on this machine.
        """
        return self._portal.block(lambda: self.aresume(id), "resume")

    async def acancel(self, id: str, *, reason: str = "", actor: str | None = None) -> Outcome:
        """The async form of `cancel`."""
        event = Cancelled(reason=reason)
        envelope = Envelope.of(event, self._services.limits.payload, _sender(actor, None, None))
        return await self._enter(
            lambda: sending.send(self._services, self._backend, check_id(id), envelope, None, True)
        )

    def cancel(self, id: str, *, reason: str = "", actor: str | None = None) -> Outcome:
        """End a run and its children as "cancelled", and stop their work. A run that has ended is left as it is.

        Args:
            id: The run's id.
            reason: Why, for the `Cancelled` event.
            actor: Who cancels it. It is recorded with the event.

        Raises:
            RunNotFound: If there is no such run.
        """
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
        """The async form of `apply`."""
        from stateward.engine.runtime import applying

        seen, event = applying.as_seen(runs, shown), applying.event_of(action, reason)
        sender, services = _sender(actor, None, metadata), self._services

        async def work() -> list["Applied"]:
            results = await applying.apply(services, self._backend, seen, event, sender, wait)
            await services.bus.catch_up(CATCH_UP_SECONDS)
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
        """Send one event to many runs, or resume or cancel them all.

        List the runs, confirm that they are the ones that you mean, and pass that same list. A run that has a new
        record since it was listed is left alone, so repeating the call does nothing more. One run's refusal or
        error does not stop the others.

        Some runs need a person to read them first, and are left out:

        - for an `Approve`, a call whose user has written since, or that warns that it may repeat an effect;
        - for any action but "cancel", a held fork that may repeat an effect.

        Once a person has read such a run, pass it alone, with `shown`.

        Args:
            runs: What `runs` or `inbox` returned, or a dict of each run's `seq` by its id.
            action: An event to send, or "resume" or "cancel". An `Approve`, `Reject` or `Respond` needs no `call`.
            actor: Who acts. It is recorded with each action.
            metadata: JSON data to send with each action.
            reason: For "cancel": why.
            shown: For one run that a person has read: the `newer_queries` that they saw with it, or `[]`.
            wait: With False, return once each action is stored, and let the work go on in the background.

        Returns:
            What was done with each run, in the order given.

        Raises:
            TypeError: If `runs` or `action` is none of those things, or `shown` is given with several runs.
            EventRefused: If the event is an internal one.

        Example:
            ::

                from stateward.engine import Agent, Approve, Final, Machine, State

                review = State("review")
                agent = Agent(Machine("reviews", review.on(Approve).to(Final("done")), initial=review))
                agent.run(), agent.run()

                waiting = agent.runs(state="review")
                assert [each.result for each in agent.apply(waiting, Approve(), actor="ana")] == ["done", "done"]
                assert [each.result for each in agent.apply(waiting, Approve(), actor="ana")] == ["moved", "moved"]
        """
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
        """The async form of `fork`."""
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
        """Copy a run up to one of its records, and carry the copy on from there as a new run.

        Use it to see what would have happened with another reply, result or event. The original is not changed.

        A held fork does no work until you `resume` it, or `send` it an event that it takes. A fork is held if you
        ask for that. It is also held if it has work or a timer, and the original had effects after the fork's
        point. The outcome's `repeats` lists those effects.

        Args:
            id: The id of the run to copy.
            at: The `seq` of the last record to copy. By default, the whole run is copied.
            new_id: The fork's id. By default, one is made from the original's.
            replace: What takes the place of record `at`. For a model's reply, give text, tool calls or a `Reply`.
                For a tool's result, give a value. For an outside event or an activity's result, give an event. An
                exception makes the call or the activity fail. If the run is a child, such as an approval, then its
                ancestors are forked with it, and the outcome is that of the topmost.
            hold: Whether to hold the fork even if it would repeat no effect.
            actor: Who forks it. It is also the sender of an outside event in `replace`.
            metadata: JSON data to send with such an event.

        Raises:
            RunNotFound: If there is no such run.
            ValueError: If the run has no record `at`.
            EventRefused: If `new_id` is taken, or the replacement does not fit the record. Nothing is written.
        """
        return self._portal.block(
            lambda: self.afork(
                id, at=at, new_id=new_id, replace=replace, hold=hold, actor=actor, metadata=metadata
            ),
            "fork",
        )

    @contextlib.asynccontextmanager
    async def serving(self, *, concurrency: int = 1_000, grace: Duration = 30.0) -> AsyncIterator[Self]:
        """Look after the runs that no caller is waiting for, during an `async with` block.

        It fires their timers, resumes those that crashed, and delivers events that other processes have sent.
        Without it, a run moves only during a call such as `run`, `send` or `resume`. Several processes may serve
        one store.

        Args:
            concurrency: The most runs to work on at once.
            grace: When the block ends, how long activities under way get to finish, in seconds or as a `timedelta`.
                Their runs are then left for the next process to carry on.

        Yields:
            This agent.

        Raises:
            ValueError: If `concurrency` is under 1.

        Example:
            ::

                import anyio

                from stateward.engine import Agent, Approve, Final, Machine, State

                review = State("review")
                machine = Machine("reviews", review.on(Approve).to(Final("done")), initial=review)

                async def main() -> None:
                    async with Agent(machine, store="runs.db") as agent, agent.serving():
                        await agent.asend("review-1", Approve(), start=True, wait=False)
                        assert [record.type async for record in agent.watch("review-1")] == ["Started", "Approve"]

                anyio.run(main)
        """
        if not (isinstance(concurrency, int | float) and concurrency >= 1):
            raise ValueError(f"serving(concurrency={concurrency!r}) needs a whole number from 1.")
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
        """Have a function told of events in this agent's runs, once they are stored.

        Each subscriber has its own queue, and gets events in order. It cannot change or break a run. If it raises
        or falls too far behind, the record becomes one of the `dead_letters`. A killed process loses its queues, so
        a reader that must miss nothing should use `watch`.

        Args:
            event: The type of event, with its subclasses. Pass `Event` for all events, or `Transition` for moves
                between states.
            handler: A plain or async function of `(event)` or `(event, record)`.
            name: The name that its dead letters are kept under. By default, the function's.

        Returns:
            The subscription, which has `close` to end it.

        Example:
            ::

                from stateward.engine import Agent, Approve, Final, Machine, State, Transition

                review = State("review")
                entered = []
                with Agent(Machine("reviews", review.on(Approve).to(Final("done")), initial=review)) as agent:
                    agent.subscribe(Transition, lambda move: entered.append(move.target))
                    agent.send("review-1", Approve(), start=True)
                assert entered == ["review", "done"]
        """
        return self._services.bus.subscribe(event, handler, name)

    def dead_letters(self) -> list[DeadLetter]:
        """List the records that a subscriber failed on, or had no room or time for. They are kept in the store."""
        return self._services.bus.dead.all()

    async def adead_letters(self) -> list[DeadLetter]:
        """The async form of `dead_letters`."""
        return await calls.write(self._store, self.dead_letters)

    async def aredeliver(self) -> int:
        """The async form of `redeliver`."""
        return await self._portal.enter(
            lambda: self._services.bus.redeliver(self._services.definitions.decode)
        )

    def redeliver(self) -> int:
        """Give each dead letter to the subscriber of the same name again, and remove those that it handles.

        Returns:
            How many were handled.
        """
        return self._portal.block(self.aredeliver, "redeliver")

    def explore(
        self,
        *,
        actor: str | None = None,
        metadata: Metadata = None,
        theme: "ThemeName | None" = None,
        height: int = 640,
    ) -> "ConsoleCell":
        """Make the console, for a notebook cell to show.

        It has the runs, the inbox, failures, and a chat in which to try the machine.

        Args:
            actor: Whose name each action is recorded with.
            metadata: JSON data to send with each action, such as the role that an `Approver` asks for.
            theme: "light" or "dark". By default, the notebook's.
            height: Its height in pixels.

        Raises:
            ValueError: If there is no such theme, or the height is under 400.
            NotStorable: If `metadata` is not plain JSON data.
        """
        from stateward.engine.console.notebook import ConsoleCell

        by = _sender(actor, None, metadata)
        return ConsoleCell(self, self, theme, height, by.actor, by.metadata)

    def chain(
        self, point: Point, *, state: str | None = None, tool: Tool[..., Any] | None = None
    ) -> list[Hook]:
        """List the hooks that apply to a kind of call, outermost first.

        Args:
            point: The point at which hooks act, such as "model" or "tool".
            state: The name of the state that makes the call, to include its hooks.
            tool: The tool that is called, to include its hooks and leave out those that are only for other tools.

        Raises:
            ValueError: If there is no such state.
        """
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
        """The async form of `close`."""
        if self._portal.loop is not None:
            await self._portal.enter(lambda: self._portal.finish(in_seconds(grace, "grace")))
        await super().aclose()

    def close(self, *, grace: Duration = 30.0) -> None:
        """Let work under way and subscribers finish, then close the store.

        No new activity starts. Unfinished runs stay in the store, for another agent to carry on.

        Args:
            grace: How long to wait, in seconds or as a `timedelta`. Background work that takes longer is cut short,
                as if by a crash.
        """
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
                await self._services.bus.catch_up(CATCH_UP_SECONDS)
            return outcome

        return self._portal.enter(work_and_catch_up)


def _checked(event: Event) -> Event:
    return check_event(event, "For a query, pass UserQueryReceived(content=...).")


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
