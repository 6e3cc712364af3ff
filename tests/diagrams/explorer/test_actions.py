"""The explorer's buttons in Chromium: they send only what the reader saw and meant.

The page is the real widget with a real run's state. The test stands in for the kernel, and so sees each request.
"""

import pytest

from stateward.diagrams.explorer.page import script
from stateward.engine import Agent, Approve
from stateward.engine.explorer.follower import Follower
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.diagrams.browser import browser_page
from tests.support.explored import QUERY, refund

pytest.importorskip("anywidget")
pytestmark = pytest.mark.browser

MOUNT = """async ([source, state]) => {
  const listeners = {};
  const widget = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  window.sent = [];
  window.tell = (name, message) => listeners[name].forEach((listener) => listener(message));
  window.refuse = (problem) => tell("msg:custom", { ticket: sent.at(-1)?.ticket, done: true, problem });
  window.change = (next) => (Object.assign(state, next), tell("change:tail"));
  const model = {
    get: (name) => state[name],
    on: (name, listener) => (listeners[name] ??= []).push(listener),
    send: (request) => (sent.push(request), tell("msg:custom", { ticket: request.ticket })),
  };
  widget.default.render({ model, el: document.querySelector("#cell") });
}"""


@pytest.fixture(scope="module")
def story():
    """The widget's state with three refunds waiting, then with two, and the ids of the calls in the page's order."""
    calls = [tool_call(refund, order=str(n), amount=n) for n in (20, 500, 900)]
    agent = Agent(assistant(ScriptedModel(calls, "Done."), tools=[refund], chat=False))
    waiting = agent.run(QUERY, id="ticket")
    follower = Follower(agent._store, "ticket", agent, "ana", None, 400)
    names = ("base", "tail", "live", "acts", "theme", "height")
    before, ids = {name: getattr(follower.viewer, name) for name in names}, [c.id for c in waiting.pending]
    agent.send("ticket", Approve(call=ids[0]))
    follower._refresh()
    yield before, {"tail": follower.viewer.tail}, ids
    follower.viewer.close()


@pytest.fixture(scope="module")
def tab():
    with browser_page() as page:
        page.clock.install()
        page.clock.pause_at("2099-01-01")
        yield page


class Explorer:
    def __init__(self, page, story):
        self.page, self.mouse, self.keys = page, page.mouse, page.keyboard
        before, self._after, self.calls = story
        page.goto("about:blank")
        page.set_content('<div id="above"></div><div id="cell"></div>')
        page.evaluate(MOUNT, [script("widget.js"), before])
        self.wait(1)

    def wait(self, seconds):
        self.page.clock.run_for(int(1000 * seconds))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def point_at(self, name):
        box = self.button(name).bounding_box()
        self.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def click(self, count=1):
        self.mouse.down(click_count=count)
        self.mouse.up(click_count=count)

    def first_call_goes(self):
        self.page.evaluate("change", self._after)

    @property
    def sent(self):
        return [
            (request.get("event", request["action"]).lower(), request["run"])
            for request in self.page.evaluate("sent")
        ]


@pytest.fixture
def explorer(tab, story):
    return Explorer(tab, story)


@pytest.mark.parametrize("name", ["Approve", "Reject"])
@pytest.mark.parametrize(("gap", "count"), [(0.01, 2), (0.3, 1), (0.9, 2)])
def test_a_double_click_leaves_the_call_that_slides_under_the_pointer(explorer, name, gap, count):
    explorer.point_at(name)
    explorer.click()
    explorer.first_call_goes()
    explorer.wait(gap)
    explorer.click(count)
    assert explorer.sent == [(name.lower(), explorer.calls[0])]
    explorer.wait(1)
    explorer.click()
    assert explorer.sent[1:] == [(name.lower(), explorer.calls[1])]


def test_a_long_run_of_clicks_answers_one_call(explorer):
    explorer.point_at("Approve")
    explorer.click()
    explorer.first_call_goes()
    for _ in range(5):
        explorer.wait(0.4)
        explorer.click()
    assert explorer.sent == [("approve", explorer.calls[0])]


def test_a_press_as_someone_else_answers_the_call_does_nothing_however_long_it_is_held(explorer):
    explorer.point_at("Approve")
    explorer.first_call_goes()
    explorer.mouse.down()
    explorer.wait(1)
    explorer.mouse.up()
    assert explorer.sent == []


def test_a_click_just_after_the_notebook_has_moved_the_explorer_does_nothing(explorer):
    explorer.page.evaluate("document.querySelector('#above').style.height = '60px'")
    explorer.point_at("Approve")
    explorer.click()
    assert explorer.sent == []


@pytest.mark.parametrize("key", ["Enter", " "])
@pytest.mark.parametrize("name", ["Approve", "Fork"])
def test_a_held_key_acts_once_even_if_the_first_try_is_refused(explorer, name, key):
    explorer.button(name).focus()
    for _ in range(4):
        explorer.keys.down(key)
        explorer.page.evaluate("refuse('refused')")
        explorer.wait(1)
    explorer.keys.up(key)
    assert len(explorer.sent) == 1


@pytest.mark.parametrize(("first", "second"), [("Fork", "Fork"), ("Approve", "Reject")])
def test_a_slow_kernel_gets_one_request_until_it_reports_a_problem(explorer, first, second):
    for name in (first, second):
        explorer.point_at(name)
        explorer.click()
        explorer.wait(5)
    assert [action for action, _ in explorer.sent] == [first.lower()]
    explorer.page.evaluate("refuse('the store is away')")
    explorer.wait(1)
    explorer.point_at(second)
    explorer.click()
    assert [action for action, _ in explorer.sent] == [first.lower(), second.lower()]


def test_the_buttons_work_after_the_notebook_has_taken_the_cell_away_and_put_it_back(explorer):
    explorer.page.evaluate("(window.cell = document.querySelector('#cell')).remove()")
    explorer.wait(1)
    explorer.page.evaluate("document.body.append(cell)")
    explorer.wait(1)
    explorer.point_at("Approve")
    explorer.click()
    assert explorer.sent == [("approve", explorer.calls[0])]


def test_a_card_that_replaces_another_can_be_answered(explorer):
    explorer.page.get_by_role("button", name="Open").last.click(force=True)
    explorer.wait(1)
    explorer.point_at("Approve")
    explorer.click()
    assert explorer.sent == [("approve", explorer.calls[2])]
    explorer.button("ticket").click()
    explorer.wait(1)
    assert explorer.button("Approve").get_attribute("aria-disabled") == "false"  # a card that has come back


def test_a_call_that_the_reader_scrolls_to_can_be_answered_at_once(explorer):
    explorer.page.evaluate("document.body.style.height = '200vh', scrollTo(0, 40)")
    explorer.page.get_by_role("button", name="Approve").last.click(force=True)
    assert explorer.sent == [("approve", explorer.calls[2])]


def test_replace_sends_what_was_typed_and_nothing_while_the_box_is_empty(explorer):
    page = explorer.page
    page.get_by_role("option").first.click()
    assert explorer.button("Replace").is_disabled()
    page.get_by_label("Replacement").fill('{"content": "Hi"}')
    page.get_by_label("Hold").check()
    explorer.wait(1)
    explorer.button("Replace").click()
    [request] = page.evaluate("sent")
    del request["ticket"], request["created"]
    assert request == {
        "action": "fork",
        "run": "ticket",
        "at": 1,
        "replace": '{"content": "Hi"}',
        "hold": True,
    }
