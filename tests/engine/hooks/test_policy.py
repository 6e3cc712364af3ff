import pytest

from stateward.engine import Agent, Each, Joined, Machine, UserQueryReceived, hook
from stateward.engine.hooks import Policy, PolicyDecided
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.calls import failure_of
from tests.support.kit import done


def test_each_hand_off_tool_call_and_output_is_decided_and_audited():
    paid, decided = [], []

    async def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    async def small_sums(call):
        return call.point != "tool" or call.input["amount"] <= 100 or "over the limit of 100"

    model = ScriptedModel([tool_call("pay", amount=5), tool_call("pay", amount=500)], "Done.")
    each = Each("delegate", assistant(model, tools=[pay], chat=False))
    agent = Agent(Machine("top", each.on(Joined).to(done), initial=each), hooks=[Policy(small_sums)])
    agent.subscribe(PolicyDecided, decided.append)
    assert agent.run(UserQueryReceived(content="Pay"), actor="ana").event.ok
    assert paid == [5] and "over the limit of 100" in model.requests[1].messages[-1].content
    assert sorted((d.point, d.allowed) for d in decided) == [
        ("handoff", True), ("output", True), ("output", True), ("tool", False), ("tool", True),
    ]  # fmt: skip
    assert {(d.policy, d.actor) for d in decided} == {("small_sums", "ana")}


@pytest.mark.parametrize(
    ("decide", "kind"),
    [
        (lambda call: None, "denied"),
        (lambda call: 1, "denied"),
        (lambda call: "", "denied"),
        (lambda call: 1 / 0, "bug"),
    ],
)
def test_only_true_allows(decide, kind):
    made = []
    failure, outcome = failure_of(lambda run: run.call(lambda: made.append(1)), Policy(decide))
    assert (failure.kind, failure.name, made) == (kind, "Policy", [])
    assert [decision.allowed for decision in outcome.log.all(PolicyDecided)] == [False]


def test_it_judges_the_arguments_as_other_hooks_left_them():
    policy, inflate = (
        Policy(lambda call: call.input["n"] < 10),
        hook("before", "tool")(lambda call: {"n": 99}),
    )
    assert failure_of(lambda run: run.call(lambda n: n, 1), policy, inflate)[0].kind == "denied"
