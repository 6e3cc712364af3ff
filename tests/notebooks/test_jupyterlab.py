"""The explorer in a real JupyterLab, on loopback."""

import pytest

from tests.diagrams.browser import browser_page
from tests.notebooks.lab import jupyterlab

pytestmark = [pytest.mark.browser, pytest.mark.timeout(300)]

CELLS = [
    """\
from tests.support.explored import QUERY, support
agent = support()
waiting = await agent.arun(QUERY, id="ticket")  # so the agent lives on the kernel's loop
waiting.explore(agent, actor="ana")""",
    """\
import pathlib, time
from stateward.engine import Agent
from tests.support.kit import Answer, Note, asking
form = Agent(asking(lambda ask: ask.on(Note).stay()))
display(form.run(id="form"))
form.send("form", Note(text="while the cell is busy"))
while not pathlib.Path("seen").exists():
    time.sleep(0.02)
print(form.send("form", Answer()).status)""",
]


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook with these cells."""
    with jupyterlab(tmp_path, CELLS) as address:
        yield address


def test_a_run_is_stepped_through_approved_forked_and_followed_in_jupyterlab(lab, tmp_path):
    with browser_page() as page:
        page.set_default_timeout(30_000)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for(timeout=90_000)

        def command(name, **arguments):
            page.evaluate("([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments])

        def reaches(explorer, status):
            explorer.locator(".who .chip", has_text=status).wait_for()

        command("notebook:run-cell")
        ticket = page.locator(".explorer").first
        reaches(ticket, "waiting")
        assert "refund" in ticket.locator(".ask").inner_text()

        # The notebook has its own uses for these keys, such as moving to the next cell.
        ticket.get_by_role("option").last.click()
        for key in ("Home", "ArrowDown", "ArrowDown", "ArrowDown"):
            page.keyboard.press(key)
        assert ticket.get_by_role("slider").get_attribute("aria-valuenow") == "4"
        assert ticket.locator(".state.here text").first.text_content() == "think.retry"
        page.keyboard.press("End")

        ticket.get_by_role("button", name="Fork", exact=True).dblclick(delay=100)
        ticket.locator(".who code", has_text="ticket-fork-").wait_for()
        ticket.get_by_label("Reason").press_sequentially("add a bad day")
        ticket.get_by_role("button", name="Reject", exact=True).click()
        reaches(ticket, "done")
        assert "Their reason: add a bad day" in ticket.locator(".detail").inner_text()

        ticket.get_by_role("button", name="ticket", exact=True).click()
        assert ticket.locator(".crumb").count() == 1  # the double click made one fork
        ticket.get_by_role("button", name="Approve", exact=True).dblclick(delay=100)
        reaches(ticket, "done")
        assert "I was told: Refunded 249." in ticket.locator(".detail").inner_text()

        command("apputils:change-theme", theme="JupyterLab Dark")
        page.locator('.explorer[style*="color-scheme: dark"]').wait_for()

        command("notebook:move-cursor-down")
        command("notebook:run-cell")
        form = page.locator(".explorer", has_text="asking")
        form.locator(".detail", has_text="while the cell is busy").wait_for()
        (tmp_path / "seen").touch()
        reaches(form, "done")


def test_an_explorer_says_when_its_kernel_has_gone_and_a_saved_one_reopens_as_a_picture(lab):
    with browser_page() as page:
        page.set_default_timeout(30_000)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for(timeout=90_000)
        page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
        picture, live = page.get_by_role("img", name="The run's diagram"), page.locator(".explorer .live")
        live.wait_for()
        assert not picture.is_visible()

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        page.get_by_text("no kernel: run the cell again").wait_for()
        assert not live.is_visible()
        page.get_by_role("button", name="Approve", exact=True).click()
        page.locator(".ask").get_by_text("the cell again").wait_for()

        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        page.reload()
        picture.wait_for()
        assert not page.get_by_text("Error displaying widget").is_visible()
