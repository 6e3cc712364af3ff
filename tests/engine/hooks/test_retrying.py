import pytest

from stateward.engine import Agent, Approve, Failure, HookActed, Retry, Run, UserQueryReceived, hook, tool
from stateward.engine.hooks import RetryCalls, Validate
from stateward.engine.testing import ScriptedModel, VirtualClock, tool_call
from stateward.machines import assistant
from tests.support.calls import agent_for, doings, failure_of, result_of
from tests.support.kit import Go


@pytest.fixture(autouse=True)
def clock():
    with VirtualClock() as clock:
        yield clock


def flaky(*errors, **terms):
    left, keys = list(errors), []

    async def pay(run: Run) -> str:
        keys.append(run.key)
        if left:
            raise left.pop(0)
        return "paid"

    made = tool(pay, **terms)
    return (lambda run: run.call(made)), keys


def test_it_backs_off_keeps_the_key_and_leaves_a_record_of_each_failure(clock):
    body, keys = flaky(ConnectionError("one"), ConnectionError("two"))
    result, outcome = result_of(body, RetryCalls(Retry(attempts=3, wait=10, jitter=0)))
    assert result == "paid" and len(keys) == 3 and len(set(keys)) == 1 and clock.elapsed == pytest.approx(30)
    assert [acted.message for acted in outcome.log.all(HookActed)] == ["transient: one", "transient: two"]
    assert [record.type for record in outcome.records].count("ToolCallFailed") == 2


def test_the_last_failure_is_the_calls_own():
    body, keys = flaky(*(ConnectionError(str(n)) for n in range(5)))
    failure, _ = failure_of(body, RetryCalls(Retry(attempts=2)))
    assert (failure.message, failure.source, len(keys)) == ("1", "tool", 2)


@pytest.mark.parametrize("kind", ["unknown", "soft", "bug"])
@pytest.mark.parametrize("repeatable", [False, True])
def test_a_call_that_may_have_acted_is_repeated_only_if_repeatable(kind, repeatable):
    body, keys = flaky(Failure(kind, "lost"), repeatable=repeatable)
    outcome = agent_for(body, RetryCalls(kinds=["transient", kind])).run(Go())
    assert (len(keys), outcome.status) == ((2, "done") if repeatable else (1, "failed"))
    assert repeatable or outcome.event.kind == kind


def test_a_call_that_returned_is_not_repeated_for_a_later_hooks_sake():
    body, keys = flaky()
    failure, _ = failure_of(body, RetryCalls(kinds=["invalid"]), Validate(int, points=["tool"]))
    assert len(keys) == 1 and failure.kind == "soft"


def test_retry_after_is_obeyed_within_patience(clock):
    model = ScriptedModel(Failure("transient", "busy", retry_after=90), "hi")
    assert result_of(lambda run: run.ask(model, "?"), RetryCalls())[0].text == "hi"
    assert clock.elapsed == pytest.approx(90)
    model.add(Failure("transient", "come back tomorrow", retry_after=86_400))
    assert failure_of(lambda run: run.ask(model, "?"), RetryCalls())[0].retry_after == 86_400


def test_a_wait_for_approval_is_no_failure_to_retry():
    """Field case: an approval inside retry and fallback wrappers pauses the run once, and nothing goes on."""
    paid, model, fallback = [], ScriptedModel(tool_call("pay"), "Done."), ScriptedModel()
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    substitute = hook("error", "tool", "model", "state", "handoff")(lambda call, failure: "instead")
    agent = Agent(assistant(model, tools=[pay], fallback=fallback), hooks=[substitute, RetryCalls()])
    outcome = agent.run(UserQueryReceived(content="Pay"))
    assert (outcome.status, paid, len(model.requests), doings(outcome)) == ("waiting", [], 1, [])
    outcome = agent.send(outcome.id, Approve(call=outcome.pending[0].id))
    assert (outcome.event.content, paid, fallback.requests) == ("Done.", [1], [])


def test_a_fatal_error_is_never_retried_into_an_answer():
    """Field case: with retries for timeouts only, a TypeError from the model's adapter, or from a hook."""
    model = ScriptedModel(TypeError("adapter"), "hi")
    failure, outcome = failure_of(lambda run: run.ask(model, "?"), RetryCalls())
    assert (failure.kind, failure.error, len(model.requests), doings(outcome)) == ("bug", "TypeError", 1, [])
    faulty = hook("before", "model", id="faulty")(lambda call: len(5))
    failure, outcome = failure_of(lambda run: run.ask(model, "?"), RetryCalls(), faulty)
    assert (failure.kind, failure.source, doings(outcome)) == ("bug", "hook", [("faulty", "failed")])


@pytest.mark.parametrize("options", [{"kinds": ["denied"]}, {"kinds": "transient"}, {"points": ["state"]}])
def test_what_must_not_be_retried_cannot_be_asked_for(options):
    with pytest.raises(ValueError, match="RetryCalls"):
        RetryCalls(**options)
