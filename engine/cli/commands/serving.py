"""The commands that execute an agent's runs until a signal arrives: `serve` and `worker`."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import typer

from stateward.engine.cli import formatting, options, stores, terminal
from stateward.engine.cli.agents import OpenAgent, open_agent
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.reporting import show_transitions
from stateward.engine.cli.targets import Target
from stateward.engine.cli.withholding import Withholding
from stateward.engine.core.durations import roughly
from stateward.engine.core.events import Failed
from stateward.engine.core.records import Record
from stateward.engine.loop.loops import Waker
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.archive import Archive

if TYPE_CHECKING:
    from stateward.engine.cli.listening import Listener

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="TARGET",
            help=f"The machine: {options.TARGET_FORMS}. Without one, --http only shows the store's runs.",
        ),
    ] = None,
    *,
    settings: options.Settings,
    store: options.Store = None,
    http: Annotated[
        int | None,
        typer.Option(
            min=0, max=65_535, metavar="PORT", help="Also serve the console, chats and MCP, at 127.0.0.1."
        ),
    ] = None,
    actor: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --http: who holds the token, for the journal.")
    ] = None,
    metadata: options.Metadata = None,
    jobs: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many stored runs to work on at once.")
    ] = 1_000,
    grace: options.Grace = "30s",
    quiet: options.Quiet = False,
) -> None:
    """Fire timers, resume crashed runs and bring in new work.

    SIGTERM or Ctrl-C lets the activities under way finish, starts no more, and exits 0. A second one exits at once.
    """
    grace_period = options.duration(grace)
    if http is None and (actor is not None or metadata is not None):
        raise UsageError("--actor and --metadata describe the holder of the token, so they need --http PORT.")
    with contextlib.ExitStack() as stack:
        listener = None
        if http is not None:
            from stateward.engine.cli.listening import Listener

            listener = Listener(http, actor, options.metadata(metadata))
            stack.callback(listener.close)
        if target is not None:
            opened = stack.enter_context(open_agent(Target(target, settings.parse()), store))
            _serve_until_stopped(opened, opened.app.feed, jobs, grace_period, quiet, listener)
        elif listener is not None:
            _show_until_stopped(stack.enter_context(stores.open_archive(store)), listener)
        else:
            raise UsageError("name the TARGET to serve. To only look at a store's runs, give --http PORT.")


def worker(
    target: options.Target,
    temporal: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", envvar="STATEWARD_TEMPORAL", help="The Temporal server, as HOST:PORT."
        ),
    ],
    *,
    settings: options.Settings,
    store: options.Store = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's namespace.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The task queue. Default: stateward.MACHINE.")
    ] = None,
    lease: Annotated[
        str, typer.Option(metavar="TIME", help="How long a worker may be silent before it counts as lost.")
    ] = "30s",
    jobs: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many activities to run at once.")
    ] = 1_000,
    grace: options.Grace = "30s",
    quiet: options.Quiet = False,
) -> None:
    """Do the work of runs that Temporal drives.

    Start as many as you need, all with the same store. SIGTERM or Ctrl-C lets the activities under way finish.
    """
    from stateward.engine.temporal.agent import attach

    lease_time, grace_period = options.duration(lease), options.duration(grace)
    with open_agent(Target(target, settings.parse()), store) as opened:
        attach(opened.agent, temporal, namespace=namespace, queue=queue, lease=lease_time)
        _serve_until_stopped(opened, None, jobs, grace_period, quiet)


def _show_until_stopped(archive: Archive, listener: "Listener") -> None:
    stopping = threading.Event()
    with _on_signal(stopping.set), contextlib.closing(listener):
        terminal.warn("Showing the store's runs. To act on them too, name their TARGET. Ctrl-C stops it.")
        listener.start(archive)
        stopping.wait()
    terminal.warn("Stopped.")


def _serve_until_stopped(
    opened: OpenAgent,
    feed: Callable[[Agent], Any] | None,
    jobs: int,
    grace: timedelta,
    quiet: bool,
    listener: "Listener | None" = None,
) -> None:
    """Serve until SIGINT or SIGTERM, or until the feed fails."""
    agent, stopping = opened.agent, threading.Event()
    failures: list[Exception] = []
    waker = opened.block(_waker)

    def stop() -> None:
        stopping.set()
        waker.wake()

    async def run_feed(feed: Callable[[Agent], Any]) -> None:
        try:
            await feed(agent)
        except Exception as error:
            if not stopping.is_set():
                failures.append(error)
                stop()

    async def work() -> None:
        async with anyio.create_task_group() as group:
            async with agent.serving(concurrency=jobs, grace=grace):
                terminal.warn(f"Serving {agent.machine.name}. Ctrl-C stops it.")
                if feed is not None:
                    group.start_soon(run_feed, feed)
                if listener is not None:
                    listener.start(agent)
                await waker.wait()
                if listener is not None:
                    listener.stop_listening()
                terminal.warn(f"Stopping. Work under way has {roughly(grace.total_seconds())} to finish.")
            # Cancel the feed only after the grace period, or it would cut short the runs that it waits for.
            group.cancel_scope.cancel()

    async def report_failed_run(failure: Failed, record: Record) -> None:
        if record.kind == "end":
            shown = Withholding.of_machine(agent, record.fingerprint).shown(record)
            reason = f" in {record.source}: {formatting.summary(shown, 500)}"
            terminal.say((_prefix(record), "dim"), formatting.status("failed"), reason)

    if not quiet:
        show_transitions(agent, _prefix)
    agent.subscribe(Failed, report_failed_run)
    # Streams stay open through the grace period, and are closed before the agent is.
    with _on_signal(stop), contextlib.closing(listener) if listener else contextlib.nullcontext():
        opened.block(work)
    if failures:
        raise failures[0]
    terminal.warn("Stopped.")


async def _waker() -> Waker:
    return Waker()


def _prefix(record: Record) -> str:
    return f"{formatting.local_time(record.time, '%H:%M:%S')} {terminal.one_line(record.run)} "


@contextlib.contextmanager
def _on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first SIGINT or SIGTERM. A second one kills the process."""

    def first(number: int, frame: object) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        stop()

    before = {each: signal.signal(each, first) for each in _STOP_SIGNALS}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
