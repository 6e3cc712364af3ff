"""The explorer shows each attempt's verdict, in Chromium."""

import pytest

from stateward.engine import Agent
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel
from tests.diagrams.browser import browser_page
from tests.support.drafts import Task, refined, writer

pytestmark = pytest.mark.browser


def test_a_verdict_shows_its_attempt_its_feedback_as_text_and_why_the_work_stopped():
    with (
        Agent(refined(writer(ScriptedModel("<b>a 0.5", "b", "b")), attempts=5)) as agent,
        browser_page() as page,
    ):
        page.set_content(agent.run(Task()).to_html())
        assert (
            "score 0.5 · <b>a is wrong"
            in page.locator(".record", has_text="Attempt 1 did not pass").inner_text()
        )
        page.locator(".record", has_text="Attempt 3 did not pass").click()
        page.locator(".detail").get_by_text("Stopped: same result. The best was attempt 1.").wait_for()
        assert page.locator("footer").get_by_text("Verdicts").count() == 1


class Marked(Verdict):
    tree: str


def test_a_subclass_is_shown_as_a_verdict_with_its_own_fields():
    machine = refined(writer(ScriptedModel("a")), check=lambda run, draft: Marked(ok=True, tree="4b825dc"))
    with Agent(machine) as agent, browser_page() as page:
        page.set_content(agent.run(Task()).to_html())
        page.locator(".record", has_text="Attempt 1 passed").click()
        page.locator(".detail").get_by_text("4b825dc").first.wait_for()
        assert page.locator("footer").get_by_text("Verdicts").count() == 1
