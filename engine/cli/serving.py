"""What `serve` and `worker` share: keeping an agent at work until it is told to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Annotated, Any

import anyio
import typer

from stateward.engine.cli import terminal, words
from stateward.engine.cli.agents import Opened
from stateward.engine.cli.narration import narrate
from stateward.engine.core.durations import roughly
from stateward.engine.core.events import Failed
from stateward.engine.core.records import Record
from stateward.engine.loop.loops import Waker
from stateward.engine.runtime.agent import Agent

GraceOption = Annotated[str, typer.Option(metavar="TIME", help="How long work may go on after a signal.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Do not show transitions.")]


def keep_serving(
    opened: Opened, feed: Callable[[Agent], Any] | None, jobs: int, patience: timedelta, quiet: bool
) -> None:
    """Until a signal comes, or the feed fails."""
    agent, stopping = opened.agent, threading.Event()
    failures: list[Exception] = []
    waker = opened.block(_waker)

    def stop() -> None:
        stopping.set()
        waker.wake()

    async def bring_work(feed: Callable[[Agent], Any]) -> None:
        try:
            await feed(agent)
        except Exception as error:
            if not stopping.is_set():
                failures.append(error)
                stop()

    async def serve() -> None:
        async with anyio.create_task_group() as group:
            async with agent.serving(concurrency=jobs, grace=patience):
                terminal.warn(f"Serving {agent.machine.name}. Ctrl-C stops it.")
                if feed is not None:
                    group.start_soon(bring_work, feed)
                await waker.wait()
                terminal.warn(f"Stopping. Work under way has {roughly(patience.total_seconds())} to finish.")
            # Only now, since cancelling the feed would cut short the runs that it is waiting for.
            group.cancel_scope.cancel()

    if not quiet:
        narrate(agent, _prefix)
    agent.subscribe(Failed, _tell_of_ending)
    with _on_signal(stop):
        opened.block(serve)
    if failures:
        raise failures[0]
    terminal.warn("Stopped.")


async def _waker() -> Waker:
    return Waker()


def _prefix(record: Record) -> str:
    return f"{words.when(record.time, '%H:%M:%S')} {terminal.one_line(record.run)} "


async def _tell_of_ending(failure: Failed, record: Record) -> None:
    if record.kind == "end":
        terminal.say(
            (_prefix(record), "dim"),
            words.status("failed"),
            f" in {record.source}: {words.gist(record, 500)}",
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
