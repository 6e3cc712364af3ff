"""Runs worth exploring."""

from stateward.engine import (
    Agent,
    Failure,
    Final,
    Limits,
    Machine,
    Retry,
    State,
    UserQueryReceived,
    hook,
    recover,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.kit import Go, done

QUERY = UserQueryReceived(content="Please refund order 7.")


@tool(repeatable=True)
async def find_order(order: str) -> dict[str, int]:
    """Look an order up."""
    return {"paid": 249, "serial": 12345678901234567891}


@tool(approval=True)
async def refund(order: str, amount: float) -> str:
    """Pay an order back."""
    return f"Refunded {amount:g}."


@hook("before", "tool")
def pad_order(call):
    return {**call.input, "order": call.input["order"].zfill(4)}


def support(**options):
    """A retried model call, a tool call that a hook changes, and a call that waits for approval."""
    model = ScriptedModel(
        Failure("transient", "the model is overloaded"),
        tool_call(find_order, order="7"),
        tool_call(refund, order="7", amount=249),
        default=lambda request: f"I was told: {request.messages[-1].content}",
    )
    machine = assistant(
        model, tools=[find_order, refund], system="Be brief.", chat=False, retry=Retry(wait=0.001)
    )
    return Agent(machine, hooks=[pad_order], **options)


def long_talk(rounds):
    """One conversation that grows by a tool call and its result in each round, of six records."""
    calls = [tool_call(find_order, order=str(n)) for n in range(rounds)]
    machine = assistant(ScriptedModel(*calls, "Done."), tools=[find_order], chat=False, rounds=2_000)
    return Agent(machine, limits=Limits(steps=10 * rounds)).run(QUERY)


def long_count(records):
    @state
    async def count(run, go: Go) -> Go:
        return Go(n=go.n + 1)

    again = count.on(Go).when(lambda log, go: go.n < records - 1, "more").to(count)
    machine = Machine("counter", again, count.on(Go).to(done), initial=count)
    return Agent(machine, limits=Limits(steps=records)).run(Go())


def long_chain(links, breaks_at=None):
    """A run of a machine with two states to a link, and three more. One link fails once, and is retried."""

    def link(number):
        @state(name=f"stage_{number}", repeatable=True)
        async def stage(run, go: Go) -> Go:
            if number == breaks_at and run.attempt == 1:
                raise Failure("transient", "the disk is busy")
            return Go()

        return stage

    stages, ask = [link(number) for number in range(links)], State("ask")
    rows = [one.on(Go).to(other) for one, other in zip(stages, [*stages[1:], done], strict=True)]
    rows += [recover(stage, retry=Retry(wait=0.001), escalate=ask) for stage in stages]
    rows.append(ask.on(Go).to(Final("abandoned", status="failed")))
    return Agent(Machine("chain", rows, initial=stages[0])).run(Go())
