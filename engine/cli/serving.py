"""Serves an agent's runs until a signal arrives, for the `serve` and `worker` commands."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import anyio

from stateward.engine.cli import formatting, terminal
from stateward.engine.cli.agents import OpenAgent
from stateward.engine.cli.reporting import show_transitions
from stateward.engine.core.durations import roughly
from stateward.engine.core.events import Failed
from stateward.engine.core.records import Record
from stateward.engine.loop.loops import Waker
from stateward.engine.runtime.agent import Agent


def serve_until_stopped(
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

    async def serve() -> None:
        async with anyio.create_task_group() as group:
            async with agent.serving(concurrency=jobs, grace=grace):
                terminal.warn(f"Serving {agent.machine.name}. Ctrl-C stops it.")
                if feed is not None:
                    group.start_soon(run_feed, feed)
                await waker.wait()
                terminal.warn(f"Stopping. Work under way has {roughly(grace.total_seconds())} to finish.")
            # Cancel the feed only after the grace period, or it would cut short the runs that it waits for.
            group.cancel_scope.cancel()

    if not quiet:
        show_transitions(agent, _prefix)
    agent.subscribe(Failed, _report_failed_run)
    with _on_signal(stop):
        opened.block(serve)
    if failures:
        raise failures[0]
    terminal.warn("Stopped.")


async def _waker() -> Waker:
    return Waker()


def _prefix(record: Record) -> str:
    return f"{formatting.local_time(record.time, '%H:%M:%S')} {terminal.one_line(record.run)} "


async def _report_failed_run(failure: Failed, record: Record) -> None:
    if record.kind == "end":
        reason = f" in {record.source}: {formatting.summary(record, 500)}"
        terminal.say((_prefix(record), "dim"), formatting.status("failed"), reason)


@contextlib.contextmanager
def _on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first SIGINT or SIGTERM. A second one kills the process."""

    def first(number: int, frame: object) -> None:
        for each in before:
            signal.signal(each, signal.SIG_DFL)
        stop()

    before = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    for each in before:
        signal.signal(each, first)
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
