"""What `serve` and `worker` share: keeping an agent at work until it is told to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import anyio

from stateward.engine.cli import formatting, terminal
from stateward.engine.cli.agents import OpenAgent
from stateward.engine.cli.narration import show_transitions
from stateward.engine.core.durations import roughly
from stateward.engine.core.events import Failed
from stateward.engine.core.records import Record
from stateward.engine.loop.loops import Waker
from stateward.engine.runtime.agent import Agent


def serve_until_stopped(
    opened: OpenAgent, feed: Callable[[Agent], Any] | None, jobs: int, grace_period: timedelta, quiet: bool
) -> None:
    """Until a signal comes, or the feed fails."""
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
            async with agent.serving(concurrency=jobs, grace=grace_period):
                terminal.warn(f"Serving {agent.machine.name}. Ctrl-C stops it.")
                if feed is not None:
                    group.start_soon(run_feed, feed)
                await waker.wait()
                terminal.warn(
                    f"Stopping. Work under way has {roughly(grace_period.total_seconds())} to finish."
                )
            # Only now, since cancelling the feed would cut short the runs that it is waiting for.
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
        terminal.say(
            (_prefix(record), "dim"),
            formatting.status("failed"),
            f" in {record.source}: {formatting.summary(record, 500)}",
        )


@contextlib.contextmanager
def _on_signal(stop: Callable[[], None]) -> Iterator[None]:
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
