"""The explorer shows both ends of a message, in Chromium."""

import pytest

from stateward.engine import Agent
from tests.diagrams.browser import browser_page
from tests.support.kit import Note, Ok
from tests.support.talk import Progress, Tell, peers

pytestmark = pytest.mark.browser


def test_a_message_names_its_receiver_its_sender_and_why_it_was_not_taken():
    async def work(run, event) -> Ok:
        await run.send(run.id, Progress(done=3))
        await run.send(run.id, Note(text="hello"))
        return Ok()

    with Agent(peers(work)) as agent, browser_page() as page:
        page.set_content(agent.send("<b>a", Tell(to=""), start=True).to_html())
        assert "to run <b>a" in page.locator(".record", has_text="Send Progress").inner_text()
        assert page.locator(".record", has_text="from run <b>a").count() == 2
        page.locator(".record", has_text="Send Progress").click()
        page.get_by_role("heading", name="Progress, to run <b>a").wait_for()
        page.locator(".record", has_text="Note, not taken").click()
        page.get_by_text("which does not take Note").wait_for()
        page.get_by_text("sent by run <b>a").wait_for()
