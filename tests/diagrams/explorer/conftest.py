"""Opening the explorer's file in Chromium."""

import pytest

from stateward.engine import Approve, Archive
from tests.diagrams.browser import browser_page
from tests.support.explored import QUERY, support


@pytest.fixture(scope="module")
def refunded(tmp_path_factory):
    """Opened from its store, with no machine."""
    store = tmp_path_factory.mktemp("store") / "runs.db"
    with support(store=store) as agent:
        waiting = agent.run(QUERY, id="ticket")
        agent.send("ticket", Approve(call=waiting.pending[0].id), actor="ana")
    return Archive(store).get("ticket")


@pytest.fixture(scope="module")
def tab():
    with browser_page() as page:
        yield page


@pytest.fixture
def explore(tab, tmp_path):
    """Opens an outcome's page, and fails the test if that raises, breaks its policy or asks for anything."""
    troubles = []
    listeners = {
        "pageerror": lambda error: troubles.append(error),
        "console": lambda message: troubles.append(message.text),
        "request": lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open(outcome, **options):
        (tmp_path / "run.html").write_text(outcome.to_html(**options), encoding="utf-8")
        tab.goto((tmp_path / "run.html").as_uri())
        return tab

    yield open
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert troubles == []
