"""For `stateward demo`: the fleet agent against a practice site that misbehaves."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from stateward.engine import Agent, Outcome, Retry
from stateward.machines import fleet
from stateward.machines.fleets import Offline, Repaired
from stateward.machines.fleets.practice import ALERT, POWER, PracticeSite


def demo(out: Path) -> Iterator[str | Outcome]:
    """The fleet agent alerts, then power-cycles, and stops that for a person when it does not help."""
    machine, start = fleet(retry=Retry(wait=0.01)), datetime(2024, 3, 1, 9, tzinfo=UTC)
    with PracticeSite() as site, Agent(machine, deps=site.webhooks(), store=out / "runs.db") as agent:

        def offline(device: str, times: int) -> str:
            before = len(site.done)
            for n in range(times):
                reading = Offline(device=device, at=start + timedelta(minutes=5 * n))
                agent.send(f"fleet-{device}", reading, key=str(n), start=True)
            done = Counter(body["action"] for body in site.done[before:])
            return ", ".join(f"{action} {n}x" for action, n in done.items()) or "nothing is sent"

        site.fail(ALERT, 503, times=2)
        result = offline("camera", 1)
        yield f"A camera goes offline, and its alert takes {len(site.requests)} tries: {result}."
        yield f"A pump is offline 14 times, 5 minutes apart: {offline('pump', 14)}."
        yield f"The same readings come again: {offline('pump', 14)}."
        site.drop(POWER)
        yield f"A gate is offline 5 times, and the reply to its power cycle is lost: {offline('gate', 5)}."
        repaired = agent.send("fleet-pump", Repaired(note="loose cable"), actor="demo")
        yield f"The technician mends the pump: {repaired.state}."
        yield repaired
