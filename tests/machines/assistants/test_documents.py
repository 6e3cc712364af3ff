"""Documents in a chat, from the query or the tool to the provider's socket."""

import random

import pytest

from stateward.engine import Agent, Document, FinalResponseReady, Limits, NotStorable, UserQueryReceived
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from stateward.machines.assistants import HandedOver
from tests.support.providers import Answer, FakeProvider


def pdf(size=100):
    return Document.from_bytes(b"%PDF-1.7\n" + random.Random(1).randbytes(size), name="scan.pdf")


def test_a_chat_keeps_its_documents_when_it_is_opened_again(location):
    documents = (pdf(), Document.from_bytes("Grüße".encode("utf-16")))
    model = ScriptedModel("Read.", "Still there.")
    for query in (UserQueryReceived(content="Read", documents=documents), UserQueryReceived(content="And?")):
        with Agent(assistant(model), store=location) as agent:
            agent.send("chat", query, start=True)
    assert [request.messages[0].documents for request in model.requests] == [documents] * 2


def test_a_pdf_that_the_model_cannot_take_hands_over_one_turn_and_no_more():
    with FakeProvider("Hello.") as fake, Agent(assistant(fake.model("ollama"))) as agent:
        refused = agent.send("chat", UserQueryReceived(content="Read", documents=[pdf()]), start=True).event
        assert isinstance(refused, HandedOver) and refused.code == "unsupported_document"
        assert "scan.pdf" in refused.reason and not fake.requests
        assert agent.send("chat", UserQueryReceived(content="Hi")).event == FinalResponseReady(
            content="Hello."
        )


def test_a_pdf_that_the_model_cannot_take_goes_to_its_fallback():
    fallback = ScriptedModel("Read.")
    with FakeProvider() as fake, Agent(assistant(fake.model("ollama"), fallback=fallback)) as agent:
        assert agent.run(UserQueryReceived(content="Read", documents=[pdf()])).event.content == "Read."
    assert fallback.requests[0].messages[0].documents == (pdf(),)


def test_a_model_is_told_of_a_tools_pdf_that_it_cannot_take():
    def fetch() -> Document:
        return pdf()

    fake = FakeProvider(Answer(calls=[("fetch", {})]), "I cannot read it.")
    with fake, Agent(assistant(fake.model("ollama"), tools=[fetch])) as agent:
        assert agent.run(UserQueryReceived(content="Fetch it")).event.content == "I cannot read it."
    assert (
        "scan.pdf" in fake.requests[1].messages[-1].content
        and "left out" in fake.requests[1].messages[-1].content
    )


@pytest.mark.slow
def test_the_default_limit_takes_a_pdf_of_eleven_megabytes():
    model = ScriptedModel("Read.")
    with Agent(assistant(model)) as agent:
        assert (
            agent.run(UserQueryReceived(content="Read", documents=[pdf(11_000_000)])).event.content == "Read."
        )


def test_a_file_over_the_limit_is_refused_with_the_fix_and_the_chat_goes_on():
    with Agent(assistant(ScriptedModel("One.", "Two.")), limits=Limits(payload=50_000)) as agent:
        agent.send("chat", UserQueryReceived(content="Hi"), start=True)
        with pytest.raises(
            NotStorable, match=r"smaller one, or its https: address, or raise Limits\(payload="
        ):
            agent.send("chat", UserQueryReceived(content="Read", documents=[pdf(40_000)]))
        assert agent.send("chat", UserQueryReceived(content="Hi")).event.content == "Two."
