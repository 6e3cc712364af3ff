"""Questions and approvals in steps, from a click in Chromium to the run that takes it."""

import pytest

from stateward.diagrams.explorer.page import script
from stateward.engine import Agent, Approve, Question, tool
from stateward.engine.explorer.follower import Follower
from stateward.engine.testing import tool_call
from tests.diagrams.browser import browser_page
from tests.diagrams.explorer.test_actions import MOUNT
from tests.machines.assistants.test_approvers import CUSTOMER, SUPERVISOR
from tests.machines.assistants.test_questions import GO, book
from tests.machines.assistants.test_subagents import calling, refund, task

pytest.importorskip("anywidget")
pytestmark = pytest.mark.browser


def test_the_explorer_shows_what_is_asked_inside_a_sub_agent_and_answers_it():
    def code() -> Question[str]:
        return Question(text="Which <b>code</b>?", choices=["007", "42"])

    calls = [tool_call(code), tool_call(book, flight="A"), tool_call(refund, amount=9)]
    desk = calling(calls, [code, book, tool(refund.function, approval=[CUSTOMER, SUPERVISOR])], name="desk")
    agent = Agent(calling([task("desk")], [desk], chat=False), deps=[])
    refunding = agent.run(GO, id="chat", actor="ben").pending[2].id
    agent.send(refunding, Approve(arguments={"amount": 7}), actor="ben")
    follower = Follower(agent._store, "chat", agent, "sam", None, 400)
    state = {
        name: getattr(follower.viewer, name) for name in ("base", "tail", "live", "acts", "theme", "height")
    }
    with browser_page() as page:
        page.clock.install()
        page.set_content('<div id="cell"></div>')
        page.evaluate(MOUNT, [script("widget.js"), state])
        choosing, typing, approving = page.locator(".ask").all()
        assert "Which <b>code</b>?" in choosing.inner_text()
        assert "Approved by ben as customer\nWaits for supervisor (sam or sue)" in approving.inner_text()
        choosing.get_by_label("Answer", exact=True).select_option(label="42")
        typing.get_by_role("button", name="Answer…").click()
        typing.get_by_label("Row").fill("3")
        for card, name in ((choosing, "Answer"), (typing, "Answer"), (approving, "Approve")):
            page.clock.run_for(1_000)
            card.get_by_role("button", name=name, exact=True).click()
        requests = page.evaluate("sent")
    for request in requests:
        del request["ticket"]
        follower._act(request)
    follower.viewer.close()
    answer, seat, refunded = agent.get("chat").event.content.split(" | ")
    assert (answer[-14:], seat, refunded[-6:]) == ('"answer":"42"}', "row 3", "paid 7")
