"""A turn, or a whole assistant, inside another machine."""

from stateward.engine import (
    Agent,
    Approve,
    Each,
    Event,
    Failed,
    Final,
    FinalResponseReady,
    Joined,
    Machine,
    Run,
    UserQueryReceived,
    state,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Turn, transcript


def test_two_turns_serve_in_a_machine_of_ones_own(shop):
    class Billing(Event):
        pass

    class Other(Event):
        pass

    @state
    async def triage(run: Run, query: UserQueryReceived) -> Billing | Other:
        return await run.choose(model, query.content)

    model = ScriptedModel({"choice": {"event": "Billing", "data": {}}})
    model.add(tool_call("refund", order="7", amount=250), "Refunded.")
    billing, other = Turn(model, tools=shop.tools, name="billing"), Turn(model, name="other")
    done, failed = Final("done"), Final("failed", status="failed")
    machine = Machine(
        "support",
        triage.on(Billing).to(billing),
        triage.on(Other).to(other),
        triage.on(Failed).to(failed),
        *(turn.rows(answered=done, handed_over=failed, failed=failed) for turn in (billing, other)),
        initial=triage,
    )
    assert machine.check(strict=True)
    agent = Agent(machine)
    [call] = agent.run(UserQueryReceived(content="Refund 7"), id="r").pending
    outcome = agent.send("r", Approve(call=call.id))
    assert (outcome.status, outcome.path[:2]) == ("done", ["triage", "billing.think"])
    assert [message.role for message in transcript(outcome)] == ["user", "assistant", "tool", "assistant"]


def test_assistants_work_as_children():
    team = [assistant(ScriptedModel(f"From {name}."), chat=False, name=name) for name in ("north", "south")]
    ask = Each("ask", team)
    outcome = Agent(Machine("team", ask.on(Joined).to(Final("done")), initial=ask)).run(
        UserQueryReceived(content="Report")
    )
    assert [answer.content for answer in outcome.event.results(FinalResponseReady)] == [
        "From north.",
        "From south.",
    ]
