"""Opens an agent for a target. Each run's target is saved in the store, so that later commands can rebuild it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import typer

from stateward.engine.cli import stores
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.targets import Target, as_app, has_own_store
from stateward.engine.core.app import App
from stateward.engine.core.records import Record
from stateward.engine.journal.store import Entry, Store
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.bus import Transition

T = TypeVar("T")

_TARGETS = "targets"


@dataclass(frozen=True)
class OpenAgent:
    """An agent and what it was built from. `store` is the --store, if any, that later commands must be given."""

    agent: Agent
    app: App
    target: Target
    store: str | None

    def block(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do async work on the agent's own loop. Ctrl-C cancels it."""
        return self.agent._portal.block(work, "run")

    def save_target(self, run: str) -> None:
        """Record that the run belongs to this target."""
        self.agent._store.put(_TARGETS, [Entry(run, json.dumps(dataclasses.asdict(self.target)), run=run)])

    @contextlib.contextmanager
    def starting(self, run: str) -> Iterator[None]:
        """Wrap code that may start a run. The target is saved first, so that a crash leaves no run without one."""
        store = self.agent._store
        if store.head(run) is None:
            self.save_target(run)
        try:
            yield
        except Exception:
            if store.head(run) is None:
                store.put(_TARGETS, [Entry(run, None)])
            raise


@contextlib.contextmanager
def open_agent(target: Target, store: str | None, built: App | Agent | None = None) -> Iterator[OpenAgent]:
    """An agent to start runs with. The store is created if missing; an `Agent` target keeps its own."""
    built = built or target.build()
    if has_own_store(built, store):
        path = getattr(built._store, "path", None)
        agent, store = built, os.path.relpath(path) if path else getattr(built._store, "url", None)
    else:
        agent = _agent(built, stores.location(store))
    opened = OpenAgent(agent, as_app(built), target, store)
    if address := os.environ.get("STATEWARD_TEMPORAL"):
        from stateward.engine.temporal.agent import attach

        attach(agent, address)

    async def on_transition(move: Transition, record: Record) -> None:
        """Save the target of each root run that a feed or a chat starts."""
        if move.source is None and saved_target(agent._store, record.run) is None:
            if agent.get(record.run).parent is None:
                opened.save_target(record.run)

    with _closing(agent):
        agent.subscribe(Transition, on_transition)
        yield opened


@contextlib.contextmanager
def reopen_agent(
    id: str, store: str | None, target: str | None, settings: Mapping[str, str], *, save_target: bool = True
) -> Iterator[OpenAgent]:
    """The agent that started a run, working in the folder that it was started in.

    Options given here override the saved ones, and with `save_target` they are saved for later commands.
    """
    given = Target(target or "", settings)
    with stores.open_archive(store) as archive:
        run = stores.root_of(archive, archive.get(id))
        known = saved_target(archive._store, run.id)
    if known is None and target is None:
        raise UsageError(
            f"run {id!r} was not started by this command, so the store does not say where its machine "
            f"{run.machine!r} is defined. Name it with --target."
        )
    if known is not None and target in (None, known.name):
        folder = known.folder if target is None and Path(known.folder).is_dir() else given.folder
        given = Target(known.name, {**known.settings, **settings}, folder)
    where = stores.absolute_location(store)
    with contextlib.chdir(given.folder):
        built = given.build()
        with _closing(_agent(built, where)) as agent:
            if agent._head(id).is_remote:
                from stateward.engine.temporal.agent import attach

                attach(agent, os.environ.get("STATEWARD_TEMPORAL"))
            opened = OpenAgent(agent, as_app(built), given, store)
            try:
                yield opened
            except typer.Exit:  # the command got as far as an outcome, so the target does fit the run
                if save_target and given != known:
                    opened.save_target(run.id)
                raise


def _agent(built: App | Agent, where: str) -> Agent:
    if isinstance(built, App):
        return Agent(built.machine, deps=built.deps, store=where, hooks=built.hooks, limits=built.limits)
    # Change the store in place, since the user's subscribers and tools may refer to this agent.
    built._use_store(where, built._services.bus.subscriptions)
    return built


@contextlib.contextmanager
def _closing(agent: Agent) -> Iterator[Agent]:
    try:
        yield agent
    except KeyboardInterrupt:
        agent.close(grace=1)
        raise
    finally:
        agent.close()


def saved_target(store: Store, run: str) -> Target | None:
    return next((Target(**json.loads(text)) for text in store.entries(_TARGETS, run).values()), None)
