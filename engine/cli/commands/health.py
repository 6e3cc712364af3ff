"""`stateward health`."""

from pathlib import Path
from typing import Annotated

import typer

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.stores import open_archive
from stateward.engine.correction import Health, Monitor

_STYLES = {"closed": "green", "open": "bold red", "probing": "yellow"}
_HEADER = ("DEPENDENCY", "BREAKER", "CALLS", "FAILED", "RATE", "MOVING RATE", "MEAN", "MOVING MEAN", "P95")


def command(
    within: Annotated[str, typer.Option(metavar="TIME", help="How far back to look, up to 7d.")] = "10min",
    reset: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Close this breaker first. May be repeated.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Also draw that period as a chart.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show how each dependency is doing, or reset its breaker.

    Exits with 1 if any breaker is not closed.
    """
    window = options.duration(within)
    with open_archive(store) as archive:
        monitor = Monitor(archive)
        for name in reset or ():
            result = "closed its breaker" if monitor.reset(name) else "its breaker was not open"
            terminal.warn(f"{name}: {result}.")
        found = list(monitor.health(within=window).values())
        if plot is not None:
            monitor.plot(within=window).save(plot)
            terminal.warn(f"Wrote {plot}.")
    down = [health for health in found if health.breaker != "closed"]
    if as_json:
        with terminal.json_lines() as emit:
            for health in found:
                emit(health.model_dump(mode="json"))
    elif found:
        terminal.table(_HEADER, map(_row, found))
        for health in down:
            _explain(health, store)
    else:
        terminal.warn('No dependency has been called. Name one with @state(dependency="...").')
    raise typer.Exit(1 if down else 0)


def _row(health: Health) -> list[terminal.Part]:
    rates = (
        f"{rate:.0%}" if health.calls else "-" for rate in (health.failure_rate, health.moving_failure_rate)
    )
    times = map(_latency, (health.latency, health.moving_latency, health.p95))
    state = (health.breaker, _STYLES[health.breaker])
    return [health.dependency, state, f"{health.calls:,}", f"{health.failures:,}", *rates, *times]


def _latency(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _explain(health: Health, store: str | None) -> None:
    since = formatting.local_time(health.opened or 0)
    probe = formatting.local_time(health.next_probe or 0, "%H:%M:%S")
    terminal.say()
    terminal.say(f"{health.dependency} has been paused since {since}: {health.evidence}.")
    by_hand = formatting.command("health", store=store, options=(f"--reset={health.dependency}",))
    terminal.say(f"The first call from {probe} on is the probe. To close it now: ", (by_hand, "bold"))
