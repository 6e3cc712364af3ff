"""A user's module. The tests copy it into a folder of their own, where its effects go to ledger.txt."""

import sys
from pathlib import Path

import anyio

from stateward.engine import (
    App,
    Approve,
    Each,
    Event,
    Failure,
    Final,
    FinalResponseReady,
    Joined,
    Machine,
    Reject,
    Run,
    State,
    UserQueryReceived,
    state,
)
from stateward.engine.testing import ScriptedModel

LIMIT = 100


class Order(Event):
    item: str
    price: int = 1


class Priced(Event):
    price: int


class Shipped(Event):
    pass


class Discount(Event):
    percent: int
    why: str


@state
async def quote(run: Run, order: Order) -> Priced:
    if order.item == "anvil":
        raise Failure("permanent", "no anvils left")
    if order.item == "noisy":
        print("from an activity")
        await anyio.run_process([sys.executable, "-c", "print('from a program')"], stdout=None)
    return Priced(price=order.price)


@state
async def ship(run: Run, event: Event) -> Shipped:
    item = run.log.last(Order).item
    if item == "slow":
        Path("begun").touch()
        while not Path("go on").exists():
            await anyio.sleep(0.01)
    with open(run.deps or "ledger.txt", "a", encoding="utf-8") as ledger:
        print(item, file=ledger)
    return Shipped()


@state
async def thank(run: Run, event: Shipped) -> Shipped:
    return event


def costly(log, priced):
    return priced.price > LIMIT


approval = State("approval")
done, refused = Final("done"), Final("refused", status="failed")

machine = Machine(
    "shop",
    quote.on(Priced).when(costly).to(approval),
    quote.on(Priced).to(ship),
    approval.on(Approve).to(ship),
    approval.on(Discount).stay(),
    approval.on(Reject).to(refused),
    approval.after(seconds=3600).to(refused),
    ship.on(Shipped).to(thank),
    thank.on(Shipped).to(done),
    initial=quote,
)


def app(*, ledger: Path = Path("ledger.txt"), slow_feed: bool = False) -> App:
    async def feed(agent):
        await agent.arun(Order(item="slow"), id="fed")

    return App(machine, deps=ledger, feed=feed if slow_feed else None)


baskets = Each("baskets", machine, over=lambda log, order: [order, Order(item="bag")])
wholesale = Machine("wholesale", baskets.on(Joined).to(done), initial=baskets)


@state
async def answer(run: Run, query: UserQueryReceived) -> FinalResponseReady:
    model = ScriptedModel(f"You said: {query.content}")
    reply = await run.ask(model, query.content, system="Be brief.", temperature=0)
    return FinalResponseReady(content=reply.text)


echo = Machine("echo", answer.on(FinalResponseReady).to(done), initial=answer)
