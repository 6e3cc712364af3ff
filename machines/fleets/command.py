"""The fleet agent as the `stateward` command runs it."""

import os
from collections.abc import Iterator
from datetime import timedelta

from stateward.engine import App, Outcome, Retry
from stateward.engine.correction import Breaker, notifier
from stateward.machines.fleets.actions import Webhooks
from stateward.machines.fleets.events import Alerted, Missed, Offline, PowerCycled, Reading, TechnicianCalled
from stateward.machines.fleets.machine import fleet, tally
from stateward.machines.fleets.readings import read
from stateward.machines.notation import Dates, Notation, zone

_NOUNS = {Alerted: "alert", PowerCycled: "power cycle", TechnicianCalled: "technician call"}


def app(
    *,
    webhook: str = "",
    alert_webhook: str = "",
    power_webhook: str = "",
    call_webhook: str = "",
    cycle_over: int = 3,
    cycle_minutes: float = 30,
    call_over: int = 10,
    call_hours: float = 24,
    patience_hours: float = 24,
    attempts: int = 3,
    timezone: str = "UTC",
    dates: Dates | None = None,
    notify: str | None = None,
) -> App:
    """Watch devices. Each INPUT is a CSV or JSON Lines file of readings, or - for standard input."""
    spans = {"cycle_minutes": cycle_minutes, "call_hours": call_hours, "patience_hours": patience_hours}
    for name, span in spans.items():
        if not 0 < span <= 1_000_000:
            raise ValueError(f"{name} is a number above 0, up to 1,000,000, not {span:g}.")
    send_notice, local, shared = notifier(notify), zone(timezone), webhook or _secret("WEBHOOK")
    webhooks = Webhooks(
        alert=alert_webhook or _secret("ALERT_WEBHOOK") or shared,
        power_cycle=power_webhook or _secret("POWER_WEBHOOK") or shared,
        call_technician=call_webhook or _secret("CALL_WEBHOOK") or shared,
        token=_secret("TOKEN"),
    )
    machine = fleet(
        cycle_over=cycle_over,
        cycle_window=timedelta(minutes=cycle_minutes),
        call_over=call_over,
        call_window=timedelta(hours=call_hours),
        patience=timedelta(hours=patience_hours),
        retry=Retry(attempts=attempts, wait=1, patience=30),
        notify=send_notice,
    )
    return App(
        machine,
        deps=webhooks,
        hooks=[Breaker(notify=send_notice)],
        read=lambda source: read(source, Notation(local, dates)),
        describe=_describe,
    )


def _secret(name: str) -> str:
    return os.environ.get(f"STATEWARD_FLEET_{name}", "")


def _describe(outcome: Outcome) -> Iterator[str]:
    log = outcome.log
    totals = log.fold(tally)
    if readings := log.count(Reading):
        newest = f"{totals.newest:%Y-%m-%d %H:%M:%S} UTC"
        yield f"{_count(readings, 'reading')} up to {newest}, {log.count(Offline):,} offline."
    unsent = {kind: totals.unsent.get(kind.__name__, 0) for kind in _NOUNS}
    sent = {kind: log.count(kind) - unsent[kind] for kind in _NOUNS}
    for heading, counts in (("Sent", sent), ("With no webhook set, nothing went out for", unsent)):
        if listed := ", ".join(_count(n, _NOUNS[kind]) for kind, n in counts.items() if n):
            yield f"{heading} {listed}."
    if missed := log.count(Missed):
        yield f"Could not deliver {missed:,}. The last was {log.last(Missed).summary}"
    if totals.late:
        yield f"{_count(totals.late, 'reading')} came after a newer one. Only within a file are they sorted."
    if outcome.state == "with_technician":
        yield log.last(TechnicianCalled).summary


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
