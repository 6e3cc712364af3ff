"""A chat whose prompt the provider rejects, for a reason that is not understood, takes its next query."""

import pytest

from stateward.engine import Document, Failure, Image, Message, Reply, UserQueryReceived, hook
from stateward.engine.hooks import estimate_tokens
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines.assistants import transcript
from tests.support.providers import PROTOCOLS, Answer, Error, FakeProvider

GOOD, BAD = Image(url="https://example.com/good.png"), Image(url="https://example.com/bad.png")
BAD_FILE = Document(url="https://example.com/bad.pdf")
REJECTED = Failure("permanent", "HTTP 400: no", code="http_400")
REFUSED = Reply(message=Message(role="assistant"), finish="refusal")


def rejecting(is_bad, *steps, failure=REJECTED):
    steps = list(steps)
    return ScriptedModel(
        default=lambda request: failure if is_bad(request.messages) else steps.pop(0) if steps else "Noted."
    )


def has_poison(messages):
    return any("poison" in m.content or BAD in m.images or BAD_FILE in m.documents for m in messages)


def say(agent, content, **more):
    return agent.send("chat", UserQueryReceived(content=content, **more))


def sent(model):
    return [message.content for message in model.requests[-1].messages]


@pytest.mark.parametrize(("code", "lost"), [("http_400", 0), ("http_422", 0), (None, 1)])
def test_a_prompt_that_is_too_long_in_unknown_words_is_shortened(start, code, lost):
    failure = Failure(
        "permanent", "The input (980 tokens) is longer than the model's context length", code=code
    )
    model = rejecting(lambda messages: estimate_tokens(messages) > 900, failure=failure)
    agent, _ = start(model)
    states = [say(agent, f"{number} " + "word " * 100).state for number in range(10)]
    assert states.count("handed_over") <= 2 * lost and states[-2:] != ["handed_over"] * 2
    assert len(sent(model)) > 3 and len(transcript(agent.get("chat"))) == 22 - states.count("handed_over")


@pytest.mark.parametrize(
    ("query", "failure", "kept"),
    [
        ({"content": "Look", "images": (BAD,)}, REJECTED, True),
        ({"content": "Look", "documents": (BAD_FILE,)}, REJECTED, True),
        ({"content": "Look", "images": (BAD,)}, Failure("transient", "no projector", code="http_500"), True),
        ({"content": "Look", "images": (BAD,)}, Failure("permanent", "no route", code="http_404"), True),
        ({"content": "Look, poison"}, REJECTED, False),
        ({"content": "Look, poison"}, REFUSED, False),
        ({"content": "Look, poison"}, Failure("permanent", "blocked"), False),
    ],
)
def test_a_rejected_query_is_handed_over_and_the_chat_goes_on_with_all_else(start, query, failure, kept):
    model = rejecting(has_poison, failure=failure)
    agent, _ = start(model, "I am Ana")
    say(agent, "This is me", images=(GOOD,))
    assert say(agent, **query).state == "handed_over"
    assert say(agent, "Who am I?").state == "answered"
    assert sent(model)[0] == "I am Ana" and model.requests[-1].messages[2].images == (GOOD,)
    assert sent(model)[4].startswith("Look") == kept

    before = len(model.requests)
    assert say(agent, "Thanks").state == "answered" and len(model.requests) == before + 1
    assert transcript(agent.get("chat"))[4] == Message(role="user", **query)


def test_a_message_that_a_hook_denies_does_not_stop_later_ones(start):
    @hook("before", "model")
    def guard(call):
        if has_poison(call.input.messages):
            raise Failure("denied", "not that")

    agent, outcome = start(ScriptedModel(default="Noted."), "poison", agent_hooks=[guard])
    assert [outcome.state, say(agent, "Sorry").state] == ["handed_over", "answered"]
    assert say(agent, "poison").state == "handed_over"


@pytest.mark.parametrize("code", ["http_400", "context_overflow", "unsupported_document"])
def test_a_tools_rejected_file_is_told_to_the_model_unless_a_fallback_can_read_it(start, code):
    failure = Failure("permanent", "no", code=code)

    def photo() -> Image:
        return BAD

    model = rejecting(has_poison, "Noted.", tool_call(photo), failure=failure)
    agent, _ = start(model, "I am Ana", tools=[photo])
    assert say(agent, "Look").state == "answered"
    assert sent(model)[0] == "I am Ana" and "is left out" in sent(model)[-1]

    other = ScriptedModel("A cat.")
    start(rejecting(has_poison, tool_call(photo), failure=failure), tools=[photo], fallback=other)
    assert other.requests[0].messages[-1].images == (BAD,)

    first, other = (
        rejecting(has_poison, tool_call(photo), failure=failure),
        rejecting(has_poison, failure=failure),
    )
    assert (
        start(first, tools=[photo], fallback=other)[1].state == "answered"
        and "is left out" in sent(other)[-1]
    )


def test_a_tools_rejected_text_is_left_out_of_the_next_turn_and_its_call_is_not(start):
    def read() -> str:
        return "poison"

    model = rejecting(has_poison, tool_call(read))
    agent, outcome = start(model, tools=[read])
    assert [outcome.state, say(agent, "Well?").state] == ["handed_over", "answered"]
    assert model.requests[-1].messages[1].tool_calls and "The call succeeded" in sent(model)[2]


def test_an_image_whose_address_has_expired_is_left_out(start):
    expired = []
    model = rejecting(lambda messages: expired and has_poison(messages))
    agent, _ = start(model, "I am Ana")
    say(agent, "Look", images=(BAD,))
    expired.append(True)
    assert say(agent, "Thanks").state == "answered" and sent(model)[0] == "I am Ana"


def test_a_system_message_in_a_later_history_moves_to_the_start_if_it_must(start):
    model = rejecting(lambda messages: any(each.role == "system" for each in messages[1:]))
    agent, _ = start(model, system="Be brief.")
    assert say(agent, "More", history=(Message(role="system", content="Be kind."),)).state == "answered"
    assert sent(model) == ["Be brief.\n\nBe kind.", "Hello", "Noted.", "More"]


@pytest.mark.parametrize("fallback", [False, True])
def test_a_rejection_with_another_cause_costs_the_chat_nothing(start, fallback):
    broken, other = [], ScriptedModel(default="Other.")
    model = rejecting(lambda _: broken)
    agent, _ = start(model, fallback=other if fallback else None)
    for number in range(20):
        say(agent, f"Query {number}", images=(GOOD,))
    before, whole = len(model.requests), model.requests[-1].messages
    broken.append(True)
    outcome = say(agent, "Lost?")
    assert len(model.requests) - before <= 10
    if fallback:
        assert other.requests[0].messages[: len(whole)] == whole
    else:
        assert (outcome.event.code, outcome.event.reason) == ("http_400", "HTTP 400: no")
    broken.clear()
    say(agent, "Back")
    assert model.requests[-1].messages[: len(whole)] == whole and "Lost?" in sent(model)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_slips_and_a_rejection_break_no_rule_of_a_real_client(start, shop, protocol):
    as_text = '<tool_call>{"name": "lookup", "arguments": {"order": "1"}}</tool_call>'
    script = [
        as_text,
        Answer("<think>Hm.</think>", calls=[("lookup", {"order": "7"})]),
        "So.</think>It cost 250.",
    ]

    def within_context(seen):
        if sum(len(message.content) for message in seen.messages) > 1_000:
            return Error(400, "The input (980 tokens) is more than this deployment takes")
        return script.pop(0) if script else "Noted."

    with FakeProvider(default=within_context) as fake:
        agent, outcome = start(fake.model(protocol), system="Be brief.")
        assert (outcome.event.content, shop.done) == ("It cost 250.", [("lookup", "7")])
        states = [say(agent, "word " * words).state for words in (120, 120, 500, 1)]
    assert states == ["answered", "answered", "handed_over", "answered"]
