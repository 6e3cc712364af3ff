"""The states and table of one device's run.

Time windows use the readings' own timestamps, so last week's file gives the same result as a live stream.
Rows are tried in order, so calling a technician takes precedence over a power cycle.
"""

from datetime import UTC, datetime, timedelta
from typing import TypeVar

from pydantic import BaseModel

from stateward.engine import Failed, Group, Log, Machine, Retry, Run, State, fold, recover, state, tool
from stateward.engine.correction import Notifier, page
from stateward.machines.durations import seconds
from stateward.machines.fleets.actions import Action, Kind, Webhooks
from stateward.machines.fleets.events import (
    Acted,
    Alerted,
    Missed,
    Offline,
    Online,
    PowerCycled,
    Reading,
    Repaired,
    TechnicianCalled,
)

A = TypeVar("A", bound=Acted)
Device = Run[Webhooks | None]


class Tally(BaseModel):
    """`unsent` counts the actions that had no webhook, and `late` the readings that followed a newer one."""

    unsent: dict[str, int] = {}
    late: int = 0
    newest: datetime = datetime.min.replace(tzinfo=UTC)


@fold(Reading, Acted, start=Tally())
def tally(so_far: Tally, event: Reading | Acted) -> Tally:
    if isinstance(event, Reading):
        so_far.late += event.at < so_far.newest
        so_far.newest = max(so_far.newest, event.at)
    elif not event.sent:
        so_far.unsent[type(event).__name__] = so_far.unsent.get(type(event).__name__, 0) + 1
    return so_far


@tool(repeatable=True)
async def tell(run: Run[Webhooks], action: Action) -> None:
    await run.deps._post(action)


@tool
async def switch(run: Run[Webhooks], action: Action) -> None:
    await run.deps._post(action)


async def _act(run: Device, kind: Kind, verb: str, why: str, result: type[A]) -> A:
    reading = run.log.last(Offline)
    text = f"{reading.device} {why} at {reading.at:%Y-%m-%d %H:%M:%S} UTC"
    if run.deps is None or kind not in run.deps._urls:
        return result(summary=f"would {verb}: {text}", at=reading.at, sent=False)
    action = Action(action=kind, device=reading.device, at=reading.at, text=text)
    await run.call(switch if kind == "power_cycle" else tell, action)
    return result(summary=text, at=reading.at, sent=True)


def _exceeds(log: Log, most: int, window: float) -> bool:
    try:
        return log.count(Offline, within=window) + 1 > most  # the current reading is not in the log yet
    except LookupError:  # the window holds more readings than the log keeps
        return True


def _rule(most: int, window: float) -> str:
    size, unit = next(((n, unit) for n, unit in ((3600, "h"), (60, "min")) if window % n == 0), (1, "s"))
    return f"more than {most} in {window / size:g} {unit}"


def fleet(
    *,
    cycle_over: int = 3,
    cycle_window: float | timedelta = timedelta(minutes=30),
    call_over: int = 10,
    call_window: float | timedelta = timedelta(hours=24),
    patience: float | timedelta = timedelta(hours=24),
    retry: Retry | None = None,
    notify: Notifier | None = None,
) -> Machine:
    """Make a machine that watches a device, and alerts, power-cycles or calls a technician when it is offline.

    Each device has one run, which never ends. Send it `Online` and `Offline` readings, and give the agent a
    `Webhooks` as `deps`. An offline reading leads to a call if it is over the limit for calls, or else to a power
    cycle if it is over that limit, or else to an alert. The windows go by the readings' own times. Durations are
    seconds or a `timedelta`.

    Args:
        cycle_over: Power-cycle when there are more offline readings than this within `cycle_window`.
        cycle_window: The period over which readings are counted for a power cycle.
        call_over: Call a technician when there are more offline readings than this within `call_window`.
        call_window: The period over which readings are counted for a call.
        patience: How long no action is taken after a call, unless `Repaired` comes first.
        retry: How a failed webhook is tried again. The default is `Retry(wait=1)`. A power cycle is tried again
            only if no connection was made.
        notify: Who is told of an alert or a call that could not be delivered. By default it is logged.

    Raises:
        ValueError: If a count is not from 0 to 10,000, or a duration is not above zero.

    Example:
        ::

            from datetime import datetime

            from stateward.engine import Agent
            from stateward.machines import fleet
            from stateward.machines.fleets import Alerted, Offline, PowerCycled, Webhooks

            with Agent(fleet(cycle_over=1), deps=Webhooks()) as agent:
                for minute in (0, 10):
                    reading = Offline(device="pump", at=datetime(2024, 3, 1, 9, minute))
                    outcome = agent.send("pump", reading, start=True)
                assert (outcome.log.count(Alerted), outcome.log.count(PowerCycled)) == (1, 1)
    """
    for name, most in {"cycle_over": cycle_over, "call_over": call_over}.items():
        if not isinstance(most, int) or not 0 <= most <= 10_000:
            raise ValueError(f"{name} counts offline readings, so it is from 0 to 10,000, not {most!r}.")
    short, long = seconds(cycle_window, "cycle_window"), seconds(call_window, "call_window")
    loan = timedelta(seconds=seconds(patience, "patience"))  # how long a device is left to the technician
    backoff, page_operator = retry or Retry(wait=1), page() if notify is None else page(notify)
    too_often, far_too_often = _rule(cycle_over, short), _rule(call_over, long)

    def flapping(log: Log, reading: Offline) -> bool:
        return _exceeds(log, cycle_over, short)

    def chronic(log: Log, reading: Offline) -> bool:
        return _exceeds(log, call_over, long)

    def already_called(log: Log, reading: Reading) -> bool:
        return reading.at < log.last(TechnicianCalled).at + loan

    @state(repeatable=True, dependency="alert")
    async def alert(run: Device, reading: Offline) -> Alerted:
        return await _act(run, "alert", "send an alert", "was offline", Alerted)

    @state(dependency="power_cycle")
    async def power_cycle(run: Device, reading: Offline) -> PowerCycled:
        """Tried again only if no connection was made."""
        return await _act(run, "power_cycle", "power-cycle", f"was offline ({too_often})", PowerCycled)

    @state(repeatable=True, dependency="call_technician")
    async def call_technician(run: Device, cause: Offline | Failed) -> TechnicianCalled:
        why = f"was offline ({far_too_often})"
        if isinstance(cause, Failed):
            verdict = "may have failed" if cause.kind == "unknown" else "failed"
            why = f"was offline, and its power cycle {verdict} ({cause.message.rstrip('.')}),"
        return await _act(run, "call_technician", "call a technician", why, TechnicianCalled)

    @state(repeatable=True)
    async def report_miss(run: Device, failure: Failed) -> Missed:
        if (failure.state, failure.code) != ("alert", "breaker_open"):  # the breaker sends its own notice
            await page_operator(run, failure)
        at = run.log.last(Offline).at
        return Missed(summary=f"{failure.state} for {at:%Y-%m-%d %H:%M:%S} UTC: {failure.message}")

    watching, with_technician = State("watching"), State("with_technician", role="escalate")
    listening = Group("listening", watching, with_technician)
    acting = Group("acting", alert, power_cycle, call_technician, report_miss)
    return Machine(
        "fleet",
        listening.on(Offline).when(chronic, far_too_often).to(call_technician),
        listening.on(Offline).when(flapping, too_often).to(power_cycle),
        listening.on(Offline).to(alert),
        watching.on(Online).stay(),
        acting.defer(Reading),
        alert.on(Alerted).to(watching),
        power_cycle.on(PowerCycled).to(watching),
        call_technician.on(TechnicianCalled).to(with_technician),
        with_technician.on(Offline).when(already_called).stay(),
        with_technician.on(Online).when(already_called).stay(),
        with_technician.on(Online).to(watching),
        with_technician.on(Repaired).to(watching),
        with_technician.after(loan).to(watching),
        recover(alert, retry=backoff, escalate=report_miss),
        recover(power_cycle, retry=backoff, escalate=call_technician),
        recover(call_technician, retry=backoff, escalate=report_miss),
        report_miss.on(Missed).to(watching),
        report_miss.on(Failed).to(watching),
        initial=watching,
        forever=True,
        folds=[tally],
    )
