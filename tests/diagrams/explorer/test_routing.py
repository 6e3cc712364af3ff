"""The explorer shows choices and the rows of `anywhere`, in Chromium."""

import pytest

from stateward.engine import Agent
from tests.diagrams.browser import browser_page
from tests.support.routed import Ticket, Withdrawn, desk

pytestmark = pytest.mark.browser


def test_a_choice_passes_on_its_input_and_a_row_of_anywhere_is_named():
    agent = Agent(desk(), deps=[])
    agent.run(Ticket(size=20), id="t")
    with browser_page() as page:
        page.set_content(agent.send("t", Withdrawn()).to_html())
        assert "a row of anywhere" in page.locator(".explorer").inner_text()
        passed = page.locator(".record", has_text="Ticket, passed on")
        assert passed.count() == 2
        passed.first.click()
        page.get_by_text("refused by its guard").wait_for()
        assert page.locator("svg .state.choice").count() == 4
