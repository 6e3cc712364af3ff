"""An order for servers, taken through an outage: retry, then another region, then a person."""

from collections.abc import Iterator
from pathlib import Path

import httpx

from stateward.engine import Agent, Event, Failed, Final, Machine, Outcome, Retry, Run, State, recover, state
from stateward.machines.practice import Service

__all__ = [
    "Order",
    "Provisioned",
    "Resolved",
    "abandoned",
    "ask_operator",
    "done",
    "other_region",
    "provision",
]

EU, US = "POST /eu/servers", "POST /us/servers"


# Starts a run: provision this many servers.
class Order(Event):
    servers: int
    """How many to order."""


# The servers were ordered in this region.
class Provisioned(Event):
    region: str
    """Where: "eu" or "us"."""


# The operator has dealt with the order. It is accepted only with a note.
class Resolved(Event):
    note: str
    """What they did. The event is refused if this is empty."""


# A docstring in one of these functions would change the fingerprint of each stored machine that has its state.
async def _order_in_eu(run: Run[httpx.AsyncClient], order: Order) -> Provisioned:
    (await run.deps.post("/eu/servers", json={"count": order.servers})).raise_for_status()
    return Provisioned(region="eu")


async def _order_in_us(run: Run[httpx.AsyncClient], failure: Failed) -> Provisioned:
    (await run.deps.post("/us/servers", json={"count": run.log.last(Order).servers})).raise_for_status()
    return Provisioned(region="us")


provision = state(name="provision")(_order_in_eu)
"""The state that orders the servers in the first region. Its `deps` is an `httpx.AsyncClient`."""
other_region = state(name="other_region")(_order_in_us)
"""The state that orders them in a second region, after a failure in the first."""
ask_operator = State("ask_operator")
"""The state that waits for a person. Entering it pages them."""
done = Final("done")
"""The final state of an order that was placed, or that the operator resolved."""
abandoned = Final("abandoned", status="failed")
"""The final state of an order that nobody resolved in time."""


@ask_operator.on_enter
async def page(run: Run[httpx.AsyncClient], cause: Failed) -> None:
    (await run.deps.post("/pages", json={"run": run.id, "cause": cause.message})).raise_for_status()


machine = Machine(
    "outage",
    provision.on(Provisioned).to(done),
    recover(provision, retry=Retry(attempts=3, wait=0.05), degraded=other_region, escalate=ask_operator),
    other_region.on(Provisioned).to(done),
    ask_operator.on(Resolved).when(lambda log, event: event.note != "", "has a note").to(done),
    ask_operator.after(seconds=3600).to(abandoned),
    initial=provision,
)
machine._assumed_in_evaluation = [provision.name, other_region.name, ask_operator.name]


def demo(out: Path) -> Iterator[str | Outcome]:
    """Orders for servers, while a loopback cloud service breaks down."""
    cloud = Service(dict.fromkeys((EU, US, "POST /pages"), lambda request: (201, request.body)))
    with cloud, Agent(machine, deps=cloud.client(), store=out / "runs.db") as agent:

        def order(id: str, trouble: str) -> Iterator[str | Outcome]:
            cloud.requests.clear()
            outcome = agent.run(Order(servers=2), id=id)
            answers = ", ".join(f"{r.path.split('/')[1]} {r.status or 'no reply'}" for r in cloud.requests)
            yield f"{trouble} ({answers}): {_ending(outcome)}."
            cloud.mend()
            if outcome.status == "waiting":
                outcome = agent.send(id, Resolved(note="Checked in the console."), actor="operator")
                yield f"  The operator answered: {_ending(outcome)}."
            yield outcome

        cloud.fail(EU, 503, times=2)
        yield from order("blip", "A blip")
        cloud.fail(EU, 503)
        yield from order("region-down", "A region down")
        cloud.drop(EU)
        yield from order("reply-lost", "A reply lost")


def _ending(outcome: Outcome) -> str:
    tries, event = outcome.path.count(provision.name), outcome.event
    if isinstance(event, Provisioned):
        degraded = ", marked degraded" if outcome.degraded else ""
        first = "on try" if event.region == "eu" else "after try"
        return f"{outcome.status} in {event.region} {first} {tries}{degraded}"
    if isinstance(event, Failed):
        return f"outcome {event.kind}, ordered {tries}x, {outcome.status} in {outcome.state}"
    return outcome.status
