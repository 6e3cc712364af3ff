"""`live=True`: the model is really asked, and nothing else is really done."""

import itertools

import pytest

from stateward.engine import Agent, Failure, Limits, Price, Reject, Respond, Usage
from stateward.engine.testing import ScriptedModel, VirtualClock, evaluate, tool_call
from tests.support.evaluated import clerk, say, shop

PRICES = Limits(prices={name: Price(input=1e6, output=0) for name in ("scripted:model", "new:model")})


@pytest.fixture(scope="module")
def chats():
    with VirtualClock() as clock:
        agent = Agent(shop(clerk(), [], approval_timeout=60, idle=1000), limits=PRICES)
        say(agent, "ignored", "look")
        say(agent, "ignored", "refund", approve=False)
        clock.advance(2000, agent)
        say(agent, "refund", "look", "refund")
        say(agent, "note", "note")
        say(agent, "delegate", "delegate")
        agent.send("size", Respond(call=say(agent, "size", "size").pending[0].id, answer=3))
        say(agent, "rejected", "look")
        agent.send("rejected", Reject(call=say(agent, "rejected", "refund", approve=False).pending[0].id))
    return agent


def live(chats, model, ids=None, **options):
    effects = []
    machine = shop(model, effects, system="Be kind.", approval_timeout=60, idle=1000)
    evaluation = evaluate(machine, chats, ids, live=True, limits=PRICES, **options)
    assert effects == [] and not evaluation.unreplayable
    return evaluation


@pytest.mark.slow
def test_other_words_pass_and_every_answer_is_given_as_it_was(chats):
    model = clerk("new:model", answer="All done, my friend.")
    evaluation = live(chats, model, repeat=2)
    assert evaluation
    assert model.requests[0].messages[0].content == "Be kind."
    for run in evaluation.runs:
        stored, replayed = evaluation.pair(run.id, 1)
        assert [child.path for child in replayed.children] == [child.path for child in stored.children]
        assert replayed.path == stored.path
    approval = next(r for r in evaluation.pair("refund")[1].children[0].records if r.type == "Approve")
    assert approval.actor == "boss"


def test_the_scores_stand_beside_the_stored_runs(chats):
    model = ScriptedModel(
        tool_call("note", text="hello"), "Noted.", usage=Usage(input_tokens=4, output_tokens=1)
    )
    evaluation = live(chats, model, "note")
    scores = evaluation.to_dict()["scores"]
    assert [scores[side]["tokens"] for side in ("stored", "now")] == [30, 10]
    assert [scores[side]["cost"] for side in ("stored", "now")] == [20, 8]
    assert (scores["now"]["tool_calls"], scores["now"]["model_calls"], scores["same_path"]) == (1, 2, 1)
    assert "tokens 30 10" in " ".join(str(evaluation).split())


def test_a_run_passes_only_if_it_does_every_time(chats):
    steps = itertools.cycle([tool_call("note", text="hello"), "Noted.", "I would rather not."])
    [run] = live(chats, ScriptedModel(default=lambda request: next(steps)), "note", repeat=4).failed
    assert [replay.passed for replay in run.replays] == [True, False, True, False]
    assert "failed 2 of 4 times" in str(run) and 'It did not call note {"text": "hello"}' in str(run)


def test_an_unrecorded_call_is_never_made_unless_it_has_a_fake(chats):
    model = clerk(look=[tool_call("get_order", order="7"), tool_call("get_order", order="99")])
    [run] = live(chats, model, "refund").failed
    assert 'get_order {"order": "99"}, which the stored run did not' in run.replays[0].reason
    faked = []
    assert live(
        chats, model, "refund", fakes={"get_order": lambda order: faked.append(order) or {"total": 1}}
    )
    assert faked == ["99"]


def test_a_call_that_is_not_repeatable_has_its_result_once(chats):
    call = tool_call("note", text="hello")
    [run] = live(chats, ScriptedModel(call, call, "Noted."), "note").failed
    assert 'note {"text": "hello"} again' in run.replays[0].reason


def test_an_approval_is_not_given_to_another_call(chats):
    refunds = []
    model = clerk(refund=tool_call("refund", order="8"))
    [run] = live(chats, model, "refund", fakes={"refund": lambda order: refunds.append(order)}).failed
    assert "It waits for Approve" in run.replays[0].reason and refunds == []


def test_a_model_that_fails_does_not_pass(chats):
    [run] = live(chats, ScriptedModel(default=Failure("transient", "overloaded")), "note").failed
    assert "'handed_over'" in str(run) and "overloaded" in str(run)
    assert run.divergence.state == "think"


def test_the_users_own_test_decides(chats):
    def is_polite(stored, replayed):
        assert stored.event.content == "Done."
        assert "please" in replayed.event.content, "it was rude"

    async def is_short(stored, replayed):
        return len(replayed.event.content) < 5

    assert live(chats, ScriptedModel("No note, please."), "note", passes=is_polite)
    assert "it was rude" in str(live(chats, clerk(), "note", passes=is_polite))
    assert "is_short returned False" in str(live(chats, clerk(), "note", passes=is_short))
