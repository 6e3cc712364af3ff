"""The explorer shows an approver what the user has written since, in Chromium."""

import pytest

from stateward.engine import Agent, Approve, UserQueryReceived
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.diagrams.browser import browser_page
from tests.support.explored import QUERY, refund

pytestmark = pytest.mark.browser


def test_a_waiting_call_shows_the_queries_that_are_still_unread():
    call = tool_call(refund, order="7", amount=500)
    agent = Agent(assistant(ScriptedModel(call, "Done.", call), tools=[refund]))
    outcomes = [agent.run(QUERY, id="chat")]
    pages = [outcomes[0].to_html()]
    for text in ("Hello?", "No, <i>wait</i>!"):
        agent.send("chat", UserQueryReceived(content=text))
    pages.append(agent.get("chat").to_html())
    pages.append(agent.send("chat", Approve(call=outcomes[0].pending[0].id)).to_html())
    with browser_page() as page:
        shown = []
        for html in pages:
            page.goto("about:blank")
            page.set_content(html)
            page.locator(".ask").wait_for()
            shown.append(
                [text.partition("since: ")[2] for text in page.locator(".ask .newer li").all_inner_texts()]
            )
    assert shown == [[], ["Hello?", "No, <i>wait</i>!"], ["No, <i>wait</i>!"]]


def test_the_page_of_a_call_alone_shows_the_queries_of_its_chat(explore):
    agent = Agent(assistant(ScriptedModel(tool_call(refund, order="7", amount=500)), tools=[refund]))
    [call] = agent.run(QUERY, id="chat").pending
    agent.send("chat", UserQueryReceived(content="No, wait!"))
    page = explore(agent.get(call.id))
    page.locator(".ask").wait_for()
    assert page.locator(".ask .newer li").all_inner_texts() == ["The user has written since: No, wait!"]
