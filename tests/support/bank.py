"""Tools for the tests of rules, and a machine that calls whatever a test tells it to."""

import anyio

from stateward.engine import (
    Each,
    Event,
    Failed,
    Joined,
    Machine,
    Run,
    State,
    ToolCallSucceeded,
    state,
    tool,
)
from tests.support.kit import Ok, done


class Bank:
    """`done` lists the calls that were really made. `errors` are raised by the next refunds, after their effect."""

    def __init__(self, pause=0, repeatable=False):
        self.done, self.errors = [], []

        @tool(repeatable=True)
        async def sign_in(customer: str) -> str:
            """Sign a customer in."""
            await anyio.sleep(pause)
            if customer == "nobody":
                raise LookupError("there is no such customer")
            self.done.append(("sign_in", customer))
            return customer

        @tool(name="refund", repeatable=repeatable)
        async def pay_back(order: int = 7, amount: float = 1) -> str:
            """Pay an order back."""
            await anyio.sleep(pause)
            self.done.append(("refund", order))
            if self.errors:
                raise self.errors.pop(0)
            return "paid"

        @tool
        async def cancel(order: str) -> str:
            """Cancel an order."""
            self.done.append(("cancel", order))
            return "cancelled"

        self.sign_in, self.refund, self.cancel = sign_in, pay_back, cancel
        self.tools = [sign_in, pay_back, cancel]


def customers(log):
    return [call.result for call in log.all(ToolCallSucceeded) if call.name == "sign_in"]


def one_customer(log, arguments):
    return set(customers(log)) <= {arguments["customer"]} or "Another customer is signed in."


class Do(Event, tag="BankDo"):
    """Names a step of a test."""

    step: int


class Spread(Event, tag="BankSpread"):
    """Starts a child for each of these steps."""

    steps: tuple[int, ...]


class Teller:
    """Machines whose activity is whichever function of the run a test gives."""

    def __init__(self):
        self.steps, self.results = [], []

    def step(self, function):
        self.steps.append(function)
        return len(self.steps) - 1

    def work(self):
        @state(repeatable=True)
        async def work(run: Run, event: Do) -> Ok:
            self.results.append(await tried(run, self.steps[event.step](run)))
            return Ok()

        return work

    def child(self, depth=1, *, share_log=False, waits_for=None, **options):
        """A machine that does its step `depth - 1` levels further down."""
        if depth > 1:
            below = self.child(depth - 1, share_log=share_log, waits_for=waits_for, **options)
            each = Each("down", below, share_log=share_log)
            return Machine(f"level {depth}", each.on(Joined).to(done), initial=each)
        work = self.work()
        if waits_for is None:
            return Machine("leaf", work.on(Ok).to(done), initial=work, **options)

        @state(repeatable=True)
        async def recall(run, event) -> Do:
            return run.log.last(Do)

        wait = State("wait")
        rows = [wait.on(waits_for).to(recall), recall.on(Do).to(work), work.on(Ok).to(done)]
        return Machine("leaf", rows, initial=wait, **options)

    def machine(self, *require, child=None, share_log=False, takes=(), rows=None, **options):
        idle, work = State("idle"), self.work()
        table = [idle.on(Do).to(work), work.on(Ok).to(idle), work.on(Failed).to(idle)]
        if child is not None:
            each = Each("each", child, over=lambda log, e: [Do(step=n) for n in e.steps], share_log=share_log)
            table += [idle.on(Spread).to(each), each.on(Joined).to(idle), each.on(Ok).to(idle)]
        table += [idle.on(kind).stay() for kind in takes]
        return Machine("teller", rows(work) if rows else [], table, initial=idle, require=require, **options)

    def do(self, agent, function, id="chat"):
        """What the function returned, or the `Failed` of what it raised."""
        agent.send(id, Do(step=self.step(function)))
        return self.results.pop()

    def spread(self, agent, *functions, id="chat"):
        """The kinds of failure, or results, of a child for each function, in the order that they ended."""
        self.results.clear()
        agent.send(id, Spread(steps=tuple(map(self.step, functions))))
        return [said(result) for result in self.results]


async def tried(run, call):
    try:
        return await call
    except Exception as error:
        return run.failure_of(error)


async def together(run, *calls):
    results = []

    async def make(call):
        results.append(said(await tried(run, call)))

    async with anyio.create_task_group() as group:
        for call in calls:
            group.start_soon(make, call)
    return sorted(results)


def said(result):
    return result.kind if isinstance(result, Failed) else result
