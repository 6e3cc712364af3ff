"""A machine for worker processes. Its effects are lines in a file, and other files hold it up."""

import os
import signal
from pathlib import Path

import anyio

from stateward.engine import Event, Failed, Final, Machine, State, state


class Order(Event):
    wait_in: str = ""


class Packed(Event):
    pass


class Charged(Event):
    pass


class Confirm(Event):
    pass


def effect(what: str, run: str) -> None:
    with open("effects", "a") as file:
        file.write(f"{what} {run} {os.getpid()}\n")


async def hold_up(run):
    wait_in = run.log.last(Order).wait_in
    if wait_in == run.state:
        effect("held", run.id)
        while not Path("go").exists():
            await anyio.sleep(0.2)
    elif wait_in == f"stopped {run.state}" and not Path("go").exists():
        effect("stopping", run.id)
        while not Path("stop").exists():
            await anyio.sleep(0.05)
        signal.raise_signal(signal.SIGSTOP)  # in this thread, so that it stops here and not inside a commit


@state(repeatable=True)
async def pack(run, order: Order) -> Packed:
    await run.call(effect, "reserve", run.id)
    await hold_up(run)
    await run.call(effect, "label", run.id)
    return Packed()


@state
async def charge(run, packed: Packed) -> Charged:
    effect("charge", run.id)
    await hold_up(run)
    try:
        await run.call(effect, "receipt", run.id)
    finally:
        effect("left", run.id)
    return Charged()


confirming, cooling, operator, done = State("confirming"), State("cooling"), State("operator"), Final("done")

machine = Machine(
    "shop",
    pack.on(Packed).to(charge),
    charge.on(Charged).when(lambda log, _: log.last(Order).wait_in == "confirming").to(confirming),
    charge.on(Charged).when(lambda log, _: log.last(Order).wait_in == "cooling").to(cooling),
    charge.on(Charged).to(done),
    charge.on(Failed).to(operator),
    confirming.on(Confirm).to(done),
    cooling.after(seconds=5).to(done),
    operator.on(Confirm).to(done),
    initial=pack,
)
