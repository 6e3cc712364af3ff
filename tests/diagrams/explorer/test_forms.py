"""Forms made from schemas, from the keys in Chromium to the event that the run takes."""

from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from stateward.diagrams.explorer.page import script
from stateward.engine import Agent, Event, Failure, Machine, State, tool
from stateward.engine.explorer.actions import Actions
from stateward.engine.explorer.changes import changes_since
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.explored import QUERY
from tests.support.kit import Go, Note, Ok, done, single

pytestmark = pytest.mark.browser

# The viewer with no widget: `perform` and `changes` are Python's.
MOUNT_VIEWER = """async (source) => {
  const { mount } = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  const refresh = async () => { const text = await changes(); if (text) viewer.update(text); };
  window.refresh = refresh;
  const viewer = mount(document.querySelector("#host"), async (request) => {
    const { problem, fork } = await perform(request);
    await refresh();
    if (problem) throw new Error(problem);
    if (fork) viewer.open(fork);
  });
  await refresh();
}"""


class Address(BaseModel):
    city: str
    floor: int = 0
    care_of: "Address | None" = None


class Booking(Event):
    name: str = Field(description="As in the <b>passport</b>.")
    seats: int = Field(gt=0)
    serial: int = 12345678901234567891
    day: date
    window: bool = False
    meal: Literal["fish", "none"] | None = "fish"
    note: str | None = None
    address: Address
    bags: list[float] = []  # noqa: RUF012
    extra: dict[str, int] | None = None


def show(page, agent, id):
    actions, roots, cursor = Actions(agent), [id], None

    def changes():
        nonlocal cursor
        found = changes_since(agent._store, roots, cursor, actions)
        cursor = found.cursor
        return found.text

    def perform(request):
        try:
            fork = actions.perform(request, actor="ana", metadata={"desk": 4}, before_fork=roots.append)
        except Exception as error:
            return {"problem": str(error)}
        return {"fork": fork}

    page.set_default_timeout(10_000)
    page.expose_function("changes", changes)
    page.expose_function("perform", perform)
    page.set_content('<body style="margin: 0"><div id="host" style="height: 100vh"></div>')
    page.evaluate(MOUNT_VIEWER, script("viewer.js"))
    return page


@pytest.fixture
def page(tab):
    page = tab.context.browser.new_page()
    yield page
    page.close()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def ready(page, name):
    button(page, name).and_(page.locator("[aria-disabled=false]")).wait_for()


def booking_desk():
    ask = State("ask")
    agent = Agent(Machine("desk", ask.on(Booking).to(done), ask.on(Note).stay(), initial=ask))
    agent.run(id="desk")
    return agent


def test_any_event_is_sent_by_its_form_and_a_refusal_or_a_new_record_loses_nothing_typed(page):
    show(page, agent := booking_desk(), "desk")
    button(page, "Booking…").click()
    page.keyboard.type("Zoë\n<i>")
    assert page.get_by_text("As in the <b>passport</b>.").is_visible()
    for label, text in {"Seats": "0", "Day": "2030-01-31", "City": "Oslo", "Extra": '{"a": 1}'}.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Window").select_option("Yes")
    page.get_by_label("Meal").select_option("None")
    page.get_by_label("Care of").check()
    page.get_by_label("City").last.fill("Bergen")
    for weight in ("1", "2.5"):
        button(page, "Add to Bags").click()
        page.keyboard.type(weight)
    button(page, "Remove Bags 1").click()
    button(page, "Send Booking").click()
    page.get_by_role("form", name="Send Booking").get_by_text(
        "seats: Input should be greater than 0"
    ).wait_for()

    page.get_by_label("Seats").clear()
    agent.send("desk", Note())
    page.evaluate("refresh()")
    page.keyboard.type("2")
    ready(page, "Send Booking")
    page.keyboard.press("Enter")
    page.locator(".who .chip", has_text="done").wait_for()
    outcome, address = agent.get("desk"), Address(city="Oslo", care_of=Address(city="Bergen"))
    assert outcome.event == Booking(
        name="Zoë\n<i>", seats=2, day="2030-01-31", window=True, meal=None, address=address, bags=[2.5], extra={"a": 1}
    )  # fmt: skip
    assert (outcome.records[-1].actor, outcome.records[-1].metadata) == ("ana", {"desk": 4})
    assert page.locator(".explorer:focus").count() == 1


def test_an_edit_changes_only_what_was_edited_and_enter_in_the_reason_rejects(page):
    paid = []

    @tool(approval=True)
    async def pay(account: int, letter: str, amount: float, rush: bool = False) -> str:
        paid.append((account, letter, amount, rush))
        return "Paid."

    calls = [tool_call(pay, account=10**19 + 1, letter="Dear\r\nSam", amount=n) for n in (249, 9)]
    agent = Agent(
        assistant(ScriptedModel(*calls, default=lambda r: r.messages[-1].content), tools=[pay], chat=False)
    )
    agent.run(QUERY, id="chat")
    show(page, agent, "chat")
    button(page, "Edit").click()
    assert not button(page, "Approve").is_visible()
    page.get_by_label("Amount").fill("100")
    button(page, "Approve as edited").click()
    ready(page, "Approve")
    page.get_by_label("Reason").fill("not twice")
    page.keyboard.press("Enter")
    page.locator(".who .chip", has_text="done").wait_for()
    assert paid == [(10**19 + 1, "Dear\r\nSam", 100, False)]
    assert agent.get("chat").event.content.endswith("not twice")


def test_a_fork_at_a_failure_does_the_work_again_and_says_who_made_it(page):
    async def work(run, go):
        if run.id == "job":
            raise Failure("permanent", "the disk is full")
        return Ok()

    agent = Agent(single(work))
    assert agent.run(Go(), id="job").status == "failed"
    show(page, agent, "job").get_by_role("button", name="Fork").click()
    button(page, "Resume").click()
    page.locator(".who .chip", has_text="done").wait_for()
    assert "by ana" in page.get_by_role("option").filter(has_text="Forked").inner_text()
