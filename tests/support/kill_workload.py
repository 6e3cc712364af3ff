"""What the workers of the kill test do: orders, chats with approvals, and reviews that two processes race for.

Whatever a caller is told, and every effect, goes into a file in the test's folder, for `kill_audit` to compare with
the store. The folder is each run's `deps`.
"""

import contextlib
import os
import random
import time

import anyio

from stateward.engine import (
    Agent,
    Approve,
    Each,
    EventRefused,
    Failed,
    Final,
    Group,
    Joined,
    Machine,
    PostgresStore,
    Reject,
    Retry,
    Run,
    RunNotFound,
    State,
    UserQueryReceived,
    hook,
    recover,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.kit import Go, Note, Ok

LEASE = 0.5
"""On PostgreSQL. Some pauses are longer."""
ROUND = 0.1
"""Seconds between the races for a review."""


def log(folder, name, line):
    """One write to a file opened for appending: whole or absent, whenever the process dies."""
    with open(folder / name, "a") as file:
        file.write(line + "\n")


def lines(folder, name):
    return (folder / name).read_text().splitlines() if (folder / name).exists() else []


async def latency():
    await anyio.sleep(random.random() * 0.004)


async def effect(run, what):
    await latency()
    log(run.deps, "effects", f"{run.id} {what} {run.key}")
    await latency()


@tool
async def charge_card(run: Run) -> None:
    await latency()
    log(run.deps, f"bank/{run.key}", f"charge {run.attempt} {run.id}")
    await latency()


async def was_charged(run, failure):
    """A paused worker may wake and finish its call after this has looked, so the bank first voids that attempt."""
    log(run.deps, f"bank/{failure.key}", f"void {failure.attempt} {run.id}")
    return Ok() if charges(lines(run.deps, f"bank/{failure.key}")) else None


def charges(account):
    """The run's id for each charge that the bank honours: any that came before its attempt was voided."""
    voided, honoured = 0, []
    for what, attempt, run in map(str.split, account):
        if what == "void":
            voided = max(voided, int(attempt))
        elif int(attempt) > voided:
            honoured.append(run)
    return honoured


@tool(repeatable=True)
async def print_label(run: Run) -> None:
    await effect(run, "label")


@state
async def reserve(run, event) -> Ok:
    await effect(run, "reserve")
    return Ok()


@state(repeatable=True)
async def charge(run, event) -> Ok:
    await run.call(charge_card)
    await run.call(print_label)
    return Ok()


ask, person, done = State("ask"), State("person"), Final("done")
person.on_enter(lambda run, event: log(run.deps, "pages", run.id))
parcel = Machine("parcel", reserve.on(Ok).to(done), initial=reserve)
pack = Each("pack", parcel, over=lambda log, event: [Go(n=1), Go(n=2)])
orders = Machine(
    "order",
    Group("open", reserve, ask, charge, pack, person).on(Note).stay(),
    reserve.on(Ok).to(ask),
    ask.on(Approve).to(charge),
    charge.on(Ok).to(pack),
    pack.on(Joined).when(lambda log, joined: joined.ok).to(done),
    pack.on(Joined).to(person),
    recover(charge, retry=Retry(attempts=5, wait=0.002), verify=was_charged, escalate=person),
    reserve.on(Failed).to(person),
    person.on(Go).to(done),
    initial=reserve,
)


def slowly(log, event):
    """Holds the process after it has read the run and before it writes, so that its rival can write first."""
    time.sleep(random.random() * 0.01)
    return True


# Either answer is one record that lets go of the run, so the two histories have the same length and owner.
rework = State("rework")
reviews = Machine(
    "review",
    ask.on(Approve).when(slowly).to(done),
    ask.on(Reject).to(rework),
    rework.on(Go).to(done),
    initial=ask,
)


@tool(approval=True)
async def refund(run: Run, amount: int) -> str:
    """Pay money back."""
    await effect(run, f"refund-{amount}")
    return "Refunded."


def reply(request):
    if request.messages[-1].role == "tool":
        return "That is all."
    return [tool_call(refund, amount=1), tool_call(refund, amount=2)]


chats = assistant(ScriptedModel(default=reply), tools=[refund], chat=False)


@hook("before", "run")
async def dawdle(call):
    """Leaves time for another process to act between the loading of a run and its first write."""
    if random.random() < 0.2:
        await anyio.sleep(random.random() * 0.03)


def with_short_lease(store):
    return PostgresStore(store, lease=LEASE, connections=2) if "://" in str(store) else store


@contextlib.asynccontextmanager
async def serving(machines, folder, store, hooks=()):
    """An agent for each machine, all serving."""
    store = with_short_lease(store)
    async with contextlib.AsyncExitStack() as stack:
        agents = [Agent(machine, store=store, deps=folder, hooks=hooks) for machine in machines]
        for agent in agents:
            await stack.enter_async_context(agent)
            await stack.enter_async_context(agent.serving())
        yield agents


class Client:
    """Sends and cancels, and writes down what it was told."""

    def __init__(self, agent, folder, chance, receipts="acknowledged"):
        self.agent, self.folder, self.chance, self.receipts = agent, folder, chance, receipts

    async def send(self, run, event, key=None, **options):
        """With no `key` it makes one that nobody else uses, so that a refusal can be checked too."""
        used = key or f"once-{self.chance.getrandbits(64)}"
        try:
            outcome = await self.agent.asend(run, event, key=used, **options)
        except (EventRefused, RunNotFound):
            if key is None:
                log(self.folder, "refused", f"{run} {used}")
            return None
        log(self.folder, self.receipts, f"{run} {used}")
        return outcome

    async def cancel(self, run):
        with contextlib.suppress(RunNotFound):
            log(self.folder, "cancels", f"{run} {(await self.agent.acancel(run)).status}")

    def maybe(self, probability=0.5):
        return self.chance.random() < probability


async def place_order(client, number):
    run, note = f"order-{number}", f"note-{client.chance.getrandbits(64)}"
    for event, key in ((Note(), note), (Note(), note), (Approve(), "approve")):
        await client.send(run, event, key, start=Go(), wait=client.maybe())
    if client.maybe(0.1):
        await client.cancel(run)


async def ask_for_refunds(client, number):
    run = f"chat-{number}"
    outcome = await client.send(run, UserQueryReceived(content="Refund me."), "query", start=True)
    async with anyio.create_task_group() as group:
        if outcome and client.maybe():
            group.start_soon(client.agent.aresume, run)
        for call in outcome.pending if outcome else ():
            answer = Approve(call=call.id) if client.maybe(0.8) else Reject(call=call.id)
            to, wait = run if client.maybe() else call.id, client.maybe()
            group.start_soon(lambda to=to, answer=answer, wait=wait: client.send(to, answer, wait=wait))
        if client.maybe(0.1):
            await latency()
            await client.cancel(run)


async def race_for_reviews(client):
    """Both racers go by the host's clock, so they reach for the same review at the same moment."""
    while True:
        number = int(time.time() / ROUND) + 1
        run = f"review-{number}"
        await client.agent.arun(id=run)
        await anyio.sleep(max(number * ROUND - time.time(), 0))
        async with anyio.create_task_group() as group:
            if client.maybe():
                group.start_soon(client.send, run, Approve())
                if client.maybe(0.8):  # so that the cancel may come while the approval is being written
                    await anyio.sleep(client.chance.random() * 0.02)
                await client.cancel(run)
            else:
                group.start_soon(client.send, run, Reject())


async def keep_calling(errand, client, newest, spread):
    """Callers pick among the newest few runs, so those of two workers often meet. A caller may give up waiting."""
    while True:
        with anyio.move_on_after(client.chance.expovariate(1 / 0.2) if client.maybe(0.3) else None):
            await errand(client, client.chance.randrange(max(newest() - spread, 0), newest()))


async def die_with_parent():
    """A test that gives up must leave no worker behind."""
    parent = os.getppid()
    while os.getppid() == parent:
        await anyio.sleep(0.5)
    os._exit(1)


async def work(folder, store, seed, customers):
    def client(agent, name):
        return Client(agent, folder, random.Random(f"{seed} {name}"))

    def newest(bytes_for_each_run):
        return lambda: (folder / "acknowledged").stat().st_size // bytes_for_each_run + 2 * customers

    hooks = [dawdle] if random.Random(seed).random() < 0.5 else []
    async with (
        serving([orders, chats], folder, store, hooks) as (shop, chat),
        anyio.create_task_group() as group,
    ):
        for n in range(customers):
            group.start_soon(
                keep_calling, place_order, client(shop, f"order {n}"), newest(250), 2 * customers
            )
        for n in range(max(customers // 2, 1)):
            group.start_soon(keep_calling, ask_for_refunds, client(chat, f"chat {n}"), newest(400), customers)
        await die_with_parent()


async def race(folder, store, seed):
    """Racers are processes of their own, since a busy worker would come late to every race."""
    async with Agent(reviews, store=with_short_lease(store)) as agent, anyio.create_task_group() as group:
        group.start_soon(race_for_reviews, Client(agent, folder, random.Random(seed), receipts="reviewed"))
        await die_with_parent()
