"""The manual's chat with a long job, in the cases that its sample does not play."""

import re
from pathlib import Path

import pytest

from stateward.engine import Agent, Failure, FinalResponseReady, UserQueryReceived
from stateward.engine.testing import VirtualClock

PAGE = Path(__file__).parents[3] / "docs/examples/patterns.md"


@pytest.fixture
def sample():
    return re.search(r"## A chat with a long job.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def test_it_is_under_sixty_lines(sample):
    assert sample.count("\n") < 60


def test_the_end_is_told_in_a_chat_that_was_handed_over_and_stays_so(sample):
    definitions, scope = (
        sample.partition("with VirtualClock()")[0],
        {"__name__": __name__, "Failure": Failure},
    )
    exec(definitions.replace('"At five."', 'Failure("permanent", "down"), "At five."'), scope)
    with VirtualClock() as clock, Agent(scope["accountant"]) as office:
        office.run(UserQueryReceived(content="Audit 2029."), id="chat")
        assert office.send("chat", UserQueryReceived(content="Well?")).state == "handed_over"
        clock.advance(3000, office)
        chat = office.get("chat")
        assert chat.log.last(FinalResponseReady).content == "The accounts of 2029 are in order."
        assert chat.state == "handed_over"
        assert (
            office.send("chat", UserQueryReceived(content="When do you close?")).event.content == "At five."
        )
