"""A checkout that charges and ships, with a choice of planted bugs, and the fake shop that it runs against."""

from stateward.engine import Event, Failed, Final, Machine, Retry, State, recover, state
from stateward.engine.testing import Scenario


class Order(Event):
    amount: int = 40


class Charged(Event):
    pass


class Shipped(Event):
    pass


class Resolved(Event):
    pass


class Shop:
    def __init__(self):
        self.charges, self.parcels = [], set()

    async def pay(self, amount: int) -> None:
        self.charges.append(amount)

    async def post(self, key: str) -> None:
        self.parcels.add(key)


def charged_once(outcome, shop):
    assert len(shop.charges) <= 1, f"the card was charged {len(shop.charges)} times"


def ships_what_is_paid(outcome, shop):
    return outcome.status != "done" or len(shop.charges) >= len(shop.parcels) >= 1


def checkout(bug=None):
    @state
    async def charge(run, order: Order) -> Charged:
        await run.call(run.deps.pay, order.amount)
        return Charged()

    @state(repeatable=True)
    async def ship(run, event) -> Shipped:
        await run.deps.post(run.id)
        return Shipped()

    @state
    async def courier(run, failure: Failed) -> Shipped:
        await run.deps.post(run.id if bug != "typo" else run.ident)
        return Shipped()

    async def look(run, failure):
        return Charged() if run.deps.charges else None

    ask, pause = State("ask"), State("pause")
    done, abandoned = Final("done"), Final("abandoned", status="failed")
    planted = {
        "double charge": [charge.on(Failed).at_most(2).to(charge, again=True)],
        "endless loop": [ship.on(Failed).to(pause), pause.after(60).to(ship, again=True)],
    }
    return Machine(
        "checkout",
        planted.get(bug, []),
        charge.on(Charged).to(ship),
        recover(charge, retry=Retry(), verify=look, escalate=ask),
        ship.on(Shipped).to(done),
        [] if bug == "endless loop" else [
            recover(ship, retry=Retry(attempts=2), degraded=courier),
            ship.on(Failed).to(ask),
            courier.on(Shipped).to(done),
            [] if bug == "unrouted failure" else courier.on(Failed).to(ask),
        ],
        ask.on(Resolved).to(abandoned),
        ask.on(Order).to(abandoned),
        ask.after(3600).to(abandoned),
        initial=charge,
    )  # fmt: skip


def scenario(bug: str | None = None):
    invariants = [charged_once, ships_what_is_paid]
    return Scenario(checkout(bug), Order(), deps=Shop, answers=[Resolved()], invariants=invariants)
