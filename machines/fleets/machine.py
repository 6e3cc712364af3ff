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
    """One endless run for each device: `agent.send(device, reading, start=True)`. `deps` is a `Webhooks`.

    After a technician is called, it takes no action until `Repaired`, or for `patience`. `notify` hears of the
    actions that could not be delivered to their webhook.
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
