"""The commands that execute an agent's runs until a signal arrives: `serve` and `worker`."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Annotated, Any

import anyio
import typer

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.agents import OpenAgent, open_agent
from stateward.engine.cli.reporting import show_transitions
from stateward.engine.cli.targets import Target
from stateward.engine.cli.withholding import Withholding
from stateward.engine.core.durations import roughly
from stateward.engine.core.events import Failed
from stateward.engine.core.records import Record
from stateward.engine.loop.loops import Waker
from stateward.engine.runtime.agent import Agent

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(
    target: options.Target,
    *,
    settings: options.Settings,
    store: options.Store = None,
    jobs: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many stored runs it takes up at once.")
    ] = 1_000,
    grace: options.Grace = "30s",
    quiet: options.Quiet = False,
) -> None:
    """Fire timers, resume crashed runs and bring in new work.

    SIGTERM or Ctrl-C lets the activities under way finish, starts no more, and exits 0. A second one exits at once.
    """
    grace_period = options.duration(grace)
    with open_agent(Target(target, settings.parse()), store) as opened:
        _serve_until_stopped(opened, opened.app.feed, jobs, grace_period, quiet)


def worker(
    target: options.Target,
    temporal: Annotated[
        str, typer.Option(metavar="ADDRESS", envvar="STATEWARD_TEMPORAL", help="The server, as HOST:PORT.")
    ],
    *,
    settings: options.Settings,
    store: options.Store = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's namespace.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The task queue, if not stateward.MACHINE.")
    ] = None,
    lease: Annotated[
        str, typer.Option(metavar="TIME", help="How long a worker may be silent before it counts as lost.")
    ] = "30s",
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="How many activities at once.")] = 1_000,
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


def _serve_until_stopped(
    opened: OpenAgent, feed: Callable[[Agent], Any] | None, jobs: int, grace: timedelta, quiet: bool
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
                await waker.wait()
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
    with _on_signal(stop):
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
