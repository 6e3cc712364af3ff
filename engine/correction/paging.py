"""Handing a run to a person, with what was tried, why it failed, how to answer and by when."""

from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import anyio

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.log import Log
from stateward.engine.core.rounds import Round
from stateward.engine.core.run import Run
from stateward.engine.correction.notifiers import LogNotifier, Notice, Notifier, deliver, require_notifier
from stateward.engine.correction.run_internals import RunInternals, internals
from stateward.engine.hooks.notes import clipped

_RETRY_DELAYS = (1.0, 4.0, None)
_MAX_SHOWN = 20


def page(
    *notifiers: Notifier, why: Callable[[Log, Any], str] | None = None
) -> Callable[[Run[Any], Event], Awaitable[None]]:
    """Make an `on_enter` hook that tells a person that a run is waiting for them.

    The `Notice` says why, and lists the run's last 20 failures and its last 20 attempts at refined work. It also
    says which events answer the run and by when, which it takes from the state's own rows.

    Each notifier gets three tries, and each try is logged as `Notified`. If none gets through, the notice goes to
    the log, and the run waits all the same. After a crash a notice may be sent again, with the same `key`.

    Args:
        *notifiers: Functions of a `Notice`, such as a `WebhookNotifier`. With none, the notice goes to the log.
        why: A function of `(log, event)` that returns the notice's first line. By default that line describes the
            event which led to the state.

    Raises:
        TypeError: A notifier is not a function of one argument.

    Example:
        ::

            from stateward.engine import Agent, Event, Failed, Failure, Final, Machine, State, state
            from stateward.engine.correction import page

            class Order(Event): ...

            class Shipped(Event): ...

            @state
            async def ship(run, order: Order) -> Shipped:
                raise Failure("permanent", "no van is free")

            notices = []
            ask, done = State("ask"), Final("done")
            ask.on_enter(page(notices.append))
            rows = [ship.on(Shipped).to(done), ship.on(Failed).to(ask), ask.on(Shipped).to(done)]
            Agent(Machine("shipping", rows, initial=ship)).run(Order())
            assert notices[0].body.startswith("no van is free") and notices[0].takes == ("Shipped",)
    """
    targets = [require_notifier(one) for one in notifiers] or [LogNotifier()]

    async def page(run: Run[Any], cause: Event) -> None:
        notice, left = _notice(internals(run), (why or _why)(run.log, cause)), targets
        for wait in _RETRY_DELAYS:
            left = [one for one in left if not await deliver(internals(run), one, notice)]
            if not left or wait is None:
                break
            await anyio.sleep(wait)
        if len(left) == len(targets):
            await deliver(internals(run), LogNotifier(), notice)

    return page


def _why(log: Log, cause: Event) -> str:
    return cause.message if isinstance(cause, Failed) else repr(cause)


def _notice(run: RunInternals, why: str) -> Notice:
    takes, due = run.awaited
    deadline = None if due is None else datetime.fromtimestamp(due, UTC)
    shown = min(_MAX_SHOWN, run.log._keep or _MAX_SHOWN)
    tried = tuple(map(_line, run.log.all(Failed, last=shown)))
    lines = [why[:1000]]
    checked = [line for each in run.rounds.values() if not each.is_inherited for line in _attempts(each)]
    if checked:
        lines += ["", "What was checked:", *(f"- {line}" for line in checked)]
    if tried:
        earlier = run.log.count(Failed) - len(tried)
        lines += ["", f"What was tried{f', after {earlier:,} earlier' if earlier else ''}:"]
        lines += [f"- {line}" for line in tried]
    if takes:
        by = f" by {deadline:%Y-%m-%d %H:%M:%S} UTC" if deadline else ""
        lines += ["", f"Send run {run.id!r} {' or '.join(takes)}{by}."]
    subject = f"{run.machine} needs a person: run {run.id!r} is in {run.state!r}"
    body, tried = "\n".join(lines), (*checked, *tried)
    return Notice(
        subject=subject, body=body, key=run.key, run=run.id, tried=tried, takes=takes, deadline=deadline
    )


def _attempts(of: Round) -> Iterator[str]:
    """A line for each of the last attempts, and for the best however early it was."""
    best = of.attempts[-1].verdict.best if of.attempts else None
    for result, verdict in of.attempts:
        if verdict.attempt == best or verdict.attempt > len(of.attempts) - _MAX_SHOWN:
            found = "passed" if verdict.ok else "did not pass"
            found += "" if verdict.score is None else f", score {verdict.score:g}"
            found += ", the best" if verdict.attempt == best else ""
            feedback = f": {_one_line(verdict.feedback)}" if verdict.feedback else ""
            yield f"{verdict.state}, attempt {verdict.attempt}: {_one_line(repr(result))} {found}{feedback}"


def _one_line(text: str) -> str:
    """The end is kept too, since that is where a traceback or a test run says what went wrong."""
    return " ".join(clipped(" ".join(text.split()), 500).split())


def _line(failure: Failed) -> str:
    message = " ".join(failure.message.split())[:300]
    evidence = f" ({failure.evidence})" if failure.evidence and failure.evidence not in message else ""
    return f"{failure.state}, try {failure.attempt}: {failure.kind}: {message}{evidence}"
