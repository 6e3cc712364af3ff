"""A shop's assistant with one of everything, for tests of `evaluate`. `effects` lists what its tools really did."""

import anyio

from stateward.engine import (
    Approve,
    Failure,
    Question,
    Retry,
    Run,
    UserQueryReceived,
    at_most_once,
    only_after,
    tool,
)
from stateward.engine.testing import ScriptedModel, evaluate, tool_call
from stateward.machines import assistant


class NoModel:
    """Stands where the model did, and fails the test if it is asked."""

    def __init__(self, name="scripted:model"):
        self.name, self.asked = name, 0

    async def complete(self, request, on_chunk=None):
        self.asked += 1
        raise AssertionError("the model was asked")


def usual_rules(get_order, refund, note):
    return [only_after(refund, get_order), at_most_once(refund, per="order")]


def shop(model, effects, *, system="Be brief.", look_up="Look up an order.", rules=usual_rules, **options):
    @tool(repeatable=True)
    async def get_order(order: str) -> dict:
        effects.append(("get_order", order))
        await anyio.sleep(3 if order == "slow" else 0)
        if order == "missing":
            raise Failure("permanent", "there is no such order.", code="no_order")
        return {"order": order, "total": 12}

    get_order.schema = get_order.schema.model_copy(update={"description": look_up})

    @tool(approval=True)
    async def refund(run: Run, order: str) -> str:
        """Refund an order."""
        effects.append(("refund", order))
        await run.memory.write("refunds", order, run.key)
        return f"refunded {order}"

    @tool
    def ask_size() -> Question[int]:
        """Ask for a size."""
        return Question[int](text="Which size?")

    @tool
    def note(text: str) -> str:
        """Leave a note."""
        effects.append(("note", text))
        return "noted"

    helper = assistant(
        model, tools=[get_order], system="You help.", name="helper", chat=False, retry=Retry(wait=1)
    )
    return assistant(
        model,
        tools=[get_order, refund, ask_size, note, tool(helper)],
        system=system,
        require=rules(get_order, refund, note),
        retry=Retry(wait=2),
        **options,
    )


STEPS = {
    "look": [tool_call("get_order", order="slow"), tool_call("get_order", order="7")],
    "missing": tool_call("get_order", order="missing"),
    "refund": tool_call("refund", order="7"),
    "refund both": [tool_call("refund", order="7"), tool_call("refund", order="8")],
    "size": tool_call("ask_size"),
    "note": tool_call("note", text="hello"),
    "delegate": tool_call("helper", content="missing"),
}


def clerk(name="scripted:model", answer="Done.", **steps):
    """A model that makes the calls which the user's last message names, and then answers."""

    def step(request):
        last = request.messages[-1]
        return (STEPS | steps).get(last.content, answer) if last.role == "user" else answer

    return ScriptedModel(default=step, name=name)


def say(agent, id, *queries, approve=True):
    for query in queries:
        outcome = agent.send(id, UserQueryReceived(content=query), start=True, actor="ann")
        while approve and (calls := [run for run in outcome.pending if "Approve" in run.takes]):
            outcome = agent.send(id, Approve(call=calls[0].id), actor="boss")
    return outcome


def unchanged(machine, store, *args, **options):
    """Also checks that each replay took the stored run's path, so that a pass is not one of doing nothing."""
    evaluation = evaluate(machine, store, *args, **options)
    assert evaluation, str(evaluation)
    for run in evaluation.runs:
        stored, replayed = evaluation.pair(run.id)
        assert replayed.path[: len(stored.path)] == stored.path
    return evaluation
