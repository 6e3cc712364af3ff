import json

from stateward.engine import Agent, Event, Final, Group, Machine, Retry, Started, recover, state
from stateward.engine.testing import ScriptedModel


class Refund(Event):
    """Pay the customer back."""

    amount: int


class Search(Event):
    pass


class Abort(Event):
    pass


def pick(event, **data):
    return {"choice": {"event": event, "data": data}}


def offered(request):
    schema = json.dumps(request.output.json_schema)
    return [name for name in ("Refund", "Search", "Abort", "Failed") if f'"const": "{name}"' in schema]


def small(log, refund):
    return refund.amount <= 100


def deciding(model, annotated=True):
    async def decide(run, event):
        return await run.choose(model, "What now?", system="Be fair.")

    if annotated:
        decide.__annotations__["return"] = Refund | Search
    work, done = state(decide), Final("done")
    return Machine(
        "desk",
        work.on(Refund).when(small).to(done),
        work.on(Search).at_most(1).to(work),
        recover(work, retry=Retry(attempts=4, wait=0)),
        (work if annotated else Group("all", work)).on(Abort).to(done),
        initial=work,
    )


def test_a_model_is_offered_only_what_the_state_can_still_take():
    for annotated in (True, False):
        model = ScriptedModel(pick("Search"), pick("Refund", amount=5))
        outcome = Agent(deciding(model, annotated)).run(Started())
        assert (outcome.status, outcome.event) == ("done", Refund(amount=5))
        assert [offered(request) for request in model.requests] == [["Refund", "Search"], ["Refund"]]
    told = model.requests[0].messages[0].content
    assert told.startswith("Be fair.") and told.endswith("- Refund: Pay the customer back.\n- Search")


def test_a_choice_that_is_not_offered_or_fails_its_guard_is_refused_with_the_reason():
    model = ScriptedModel(pick("Abort"), pick("Refund", amount=500), pick("Refund", amount=50))
    assert Agent(deciding(model)).run().event == Refund(amount=50)
    assert "'Refund'" in model.requests[1].messages[-1].content
    assert "does not pass Refund [small]" in model.requests[2].messages[-1].content
