"""The machines that are simulated. Each effect that is not repeatable has a name that occurs once in its run."""

import json

import anyio

from stateward.engine import (
    ChildEnded,
    Choice,
    Each,
    Failed,
    Failure,
    Group,
    Hook,
    Joined,
    Machine,
    Message,
    Reply,
    Retry,
    Run,
    Spawn,
    Spawned,
    State,
    Timeout,
    ToolCall,
    ToolCallRequested,
    anywhere,
    at_most_once,
    recover,
    state,
    tool,
)
from stateward.machines import assistant
from tests.simulation import messages, refining
from tests.simulation.parts import No, Open, Remark, Worked, Yes, done, gave_up
from tests.support import ruled_chat


async def effect(run, name, owner=None):
    """A request to the outside world. It may be refused before it lands, or lose its reply afterwards."""
    process = run.deps()
    simulation = process.simulation
    await process.go_on()
    if simulation.strikes("refused call"):
        raise Failure("transient", "refused")
    simulation.effects.append((owner or run.id, name, run.key))
    await anyio.sleep(simulation.latency() * 3)
    await process.go_on()
    if simulation.strikes("unanswered call"):
        raise Failure("unknown", "no reply")


def vote():
    """Only waits, so that each write takes the run and lets go of it at once."""
    ask, reconsider = State("ask"), State("reconsider")
    return Machine(
        "vote",
        ask.on(Yes).to(done),
        ask.on(No).to(reconsider),
        reconsider.on(No).to(ask),
        Group("open", ask, reconsider).on(Remark).stay(),
        initial=ask,
    )


def review():
    """A wait with a hook and a timer. One answer ends the run, and the other makes it work and wait again."""
    ask, reminded = State("ask"), State("reminded")

    @ask.on_enter
    async def page(run, event):
        await anyio.sleep(run.deps().simulation.latency())

    @state
    async def rework(run, event) -> Worked:
        await effect(run, f"rework {run.log.count(No)}")
        return Worked()

    waiting = Group("waiting", ask, reminded)
    return Machine(
        "review",
        waiting.on(Yes).to(done),
        waiting.on(No).to(rework),
        ask.on(Remark).stay(),
        ask.after(0.7).to(reminded),
        rework.on(Worked).to(reminded),
        rework.on(Failed).to(ask),
        rework.defer(Remark),
        reminded.on(Remark).to(ask),
        initial=ask,
    )


def rounds():
    """A job on a schedule, in a group whose own schedule stays. After three rounds it comes to rest."""
    ask, reminded = State("ask"), State("reminded")

    @state
    async def report(run, event) -> Worked:
        await effect(run, f"report {event.scheduled}")
        return Worked()

    each_second, on_duty = ask.at("* * * * * *", tz="Asia/Kolkata"), Group("on duty", ask, report)
    return Machine(
        "rounds",
        each_second.at_most(3).to(report),
        each_second.to(reminded),
        ask.on(No).to(ask),
        report.on(Worked).to(ask),
        report.on(Failed).to(ask),
        on_duty.at("*/2 * * * * *").stay(),
        on_duty.on(Remark).stay(),
        reminded.on(Yes).to(done),
        initial=ask,
    )


def triage():
    """Choices at the start, after an answer, a timer and a failure, one with a hook, and rows of `anywhere`."""
    route, answered, failed = Choice("route"), Choice("answered"), Choice("failed")
    ask, reminded = State("ask"), State("reminded")

    @answered.on_enter
    async def page(run, event):
        await anyio.sleep(run.deps().simulation.latency())

    @state
    async def rework(run, event) -> Worked:
        await effect(run, f"rework {run.log.count(No)}")
        return Worked()

    return Machine(
        "triage",
        route.on(Open).to(ask),
        route.on(Timeout).to(reminded),
        ask.after(0.7).to(answered),
        answered.on(Timeout).to(route),
        answered.on(Yes).to(done),
        answered.on(No).at_most(4, otherwise=gave_up).to(rework),
        rework.on(Worked).to(reminded),
        rework.defer(No),
        failed.on(Failed).when(lambda log, failure: failure.kind == "unknown").to(reminded),
        failed.on(Failed).to(ask),
        anywhere.on(Yes).to(answered),
        anywhere.on(No).to(answered),
        anywhere.on(Remark).stay(),
        anywhere.on(Failed).to(failed),
        initial=route,
    )


def parcel(name, patience):
    sign = State("sign")

    @state
    async def ship(run, event) -> Worked:
        await effect(run, "ship")
        return Worked()

    return Machine(
        name,
        sign.on(Yes).to(ship),
        sign.on(No).to(gave_up),
        [sign.after(patience).to(gave_up)] if patience else [],
        ship.on(Worked).to(done),
        ship.on(Failed).to(gave_up),
        initial=sign,
    )


def order(name, children, join):
    """A payment that is verified and retried, and then children that wait for a person."""

    async def charge(run: Run) -> None:
        await effect(run, "charge")

    @state(repeatable=True)
    async def pay(run, event) -> Worked:
        await run.call(charge)
        return Worked()

    async def was_charged(run, failure):
        simulation = run.deps().simulation
        await run.deps().go_on()
        # A lease cannot fence the outside world: a worker that has lost its lease may still make its call.
        if simulation.has_a_stale_worker():
            raise LookupError("the bank cannot tell yet")
        return Worked() if (run.id, "charge", failure.key) in simulation.effects else None

    pack = Each("pack", children, over=lambda log, event: [Open(), Open()], join=join)
    return Machine(
        name,
        Group("open", pay, pack).on(Remark).stay(),
        pay.on(Worked).to(pack),
        recover(pay, retry=Retry(attempts=4, wait=0.05), verify=was_charged, escalate=gave_up),
        pack.on(Joined).to(done),
        initial=pay,
    )


def release():
    """A group that is retried as a whole, with a call and children that must not be made again."""

    async def tag(run: Run) -> None:
        await effect(run, "tag")

    @state(repeatable=True)
    async def commit(run, event) -> Worked:
        await run.call(tag)
        return Worked()

    @state(repeatable=True)
    async def test(run, event) -> Worked:
        if run.log.count(Failed) < 2:
            raise Failure("transient", "a flaky test")
        return Worked()

    pack = Each("pack", parcel("parcel", None), over=lambda log, event: [Open()])
    steps = Group("steps", commit, pack, test)
    return Machine(
        "release",
        commit.on(Worked).to(pack),
        pack.on(Joined).to(test),
        test.on(Worked).to(done),
        steps.on(Remark).stay(),
        recover(steps, retry=Retry(attempts=4, wait=0.05), escalate=gave_up),
        initial=steps,
    )


def crate():
    pack = Each("pack", parcel("parcel", None), over=lambda log, event: [Open()])
    return Machine("crate", pack.on(Joined).to(done), initial=pack)


def nesting_doll():
    """A machine that contains itself. The innermost runs, which may go no deeper, wait for a person."""
    pack, sign = Each("pack", lambda: doll, over=lambda log, event: [Open()] * 2, depth=2), State("sign")

    @state
    async def ship(run, event) -> Worked:
        await effect(run, "ship")
        return Worked()

    doll = Machine(
        "doll",
        pack.on(Joined).to(done),
        pack.on(Failed).when(lambda log, failure: failure.code == "depth").to(sign),
        sign.on(Yes).to(ship),
        sign.on(No).to(gave_up),
        ship.on(Worked).to(done),
        ship.on(Failed).to(gave_up),
        initial=pack,
    )
    return doll


def raffle():
    """Cousins that share no log, of which a rule lets one make the call."""

    async def award(run: Run) -> None:
        await effect(run, "award", owner=run.root)

    @state(repeatable=True)
    async def claim(run, event) -> Worked:
        await run.call(award)
        return Worked()

    sign = State("sign")
    rows = [sign.on(Yes).to(claim), sign.on(No).to(gave_up), claim.on(Worked).to(done)]
    inner = Each("pack", Machine("ticket", rows, claim.on(Failed).to(gave_up), initial=sign))
    book = Machine("book", inner.on(Joined).to(done), initial=inner)
    pack = Each("pack", book, over=lambda log, event: [Open()] * 3)
    return Machine("raffle", pack.on(Joined).to(done), initial=pack, require=at_most_once(award))


def errand():
    """Works at once, with no need of the outside."""

    @state
    async def ship(run, event) -> Worked:
        await effect(run, "ship")
        return Worked()

    return Machine("errand", ship.on(Worked).to(done), ship.on(Failed).to(gave_up), initial=ship)


def regions(name, children):
    """Waits only for the children that it spawns, which queue, and does some work of its own after each end."""
    launch, collect = Spawn("launch", children, limit=1), State("collect")

    @state
    async def book(run, event) -> Worked:
        await effect(run, f"book {event.child.index}")
        return Worked()

    return Machine(
        name,
        launch.on(Spawned).to(collect),
        collect.on(ChildEnded).when(lambda log, ended: not ended.remaining).to(done),
        collect.on(ChildEnded).to(book),
        book.on(Worked).to(collect),
        book.on(Failed).to(collect),
        initial=launch,
    )


def counter():
    """Spawns for each remark and goes on taking events. A no, or a timer, leaves the group that the children are in."""
    ask, reminded = State("ask"), State("reminded")
    launch = Spawn("launch", [errand(), regions("inner", [parcel("parcel", None)])], limit=2)
    serving = Group("serving", launch, ask)

    @ask.on_enter
    async def page(run, event):
        await anyio.sleep(run.deps().simulation.latency())

    return Machine(
        "counter",
        launch.on(Spawned).to(ask),
        ask.on(Remark).to(launch),
        ask.on(ChildEnded).when(lambda log, ended: ended.child.status == "done").stay(),
        serving.on(No).to(reminded),
        serving.after(2.5).at_most(1).to(serving),
        reminded.on(Remark).to(serving),
        reminded.on(Yes).to(done),
        initial=serving,
    )


@tool(approval=lambda args: args.amount > 100)
async def refund(run: Run, order: str, amount: int) -> str:
    """Pay an order back."""
    await effect(run, f"refund {order}")
    return "Refunded."


class OneRefundAChat(Hook):
    points = ("tool",)

    def before(self, call):
        if call.run.log.count(ToolCallRequested):
            raise Failure("denied", "this chat has had its refund")


@tool(name="refund", approval=lambda args: args.amount > 100, hooks=[OneRefundAChat()])
async def only_refund(run: Run, order: str, amount: int) -> str:
    """Pay an order back."""
    await effect(run, "the refund", owner=run.id.partition("/")[0])
    return "Refunded."


class Clerk:
    """A model that asks for the refunds that a query lists, and then says so."""

    name = "simulated:clerk"

    async def complete(self, request, on_chunk=None):
        await anyio.sleep(0.01)
        last = request.messages[-1]
        if last.role != "user":
            return Reply(message=Message(role="assistant", content="Done."))
        token, *amounts = last.content.split()
        calls = [
            ToolCall(
                id=f"{n}",
                name="refund",
                arguments=json.dumps({"order": f"{token}-{n}", "amount": int(amount)}),
            )
            for n, amount in enumerate(amounts)
        ]
        return Reply(message=Message(role="assistant", tool_calls=calls), finish="tool_calls")


async def ruled_effect(run, name, subject):
    """As `effect`, for tools that a chat may call many times. Their own oracle says how many."""
    process = run.deps()
    simulation = process.simulation
    await process.go_on()
    if simulation.strikes("refused call"):
        raise Failure("transient", "refused")
    simulation.ruled_effects.append((run.root, name, subject, run.key))
    await anyio.sleep(simulation.latency() * 3)
    await process.go_on()
    if simulation.strikes("unanswered call"):
        raise Failure("unknown", "no reply")


MACHINES = {
    "vote": vote(),
    "review": review(),
    "rounds": rounds(),
    "triage": triage(),
    "order": order("order", parcel("parcel", None), "all"),
    "timed order": order("order", parcel("parcel", 0.9), "all"),
    "race": order("order", parcel("parcel", None), "first"),
    "nested order": order("order", crate(), "all"),
    "recursive": nesting_doll(),
    "release": release(),
    "raffle": raffle(),
    "regions": regions("regions", [(chore := errand()), parcel("parcel", None), chore]),
    "counter": counter(),
    "gossip": messages.gossip(),
    "reporters": messages.reporters(),
    "foreman": messages.foreman(),
    "redrafting": refining.redrafting(effect),
    "assistant": assistant(Clerk(), tools=[refund]),
    "careful assistant": assistant(Clerk(), tools=[only_refund]),
    "ruled assistant": ruled_chat.machine(ruled_effect),
}
