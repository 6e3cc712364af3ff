"""The console in a real JupyterLab."""

import pytest

from tests.diagrams.browser import browser_page
from tests.notebooks.lab import jupyterlab

pytestmark = [pytest.mark.browser, pytest.mark.timeout(400)]

CELLS = [
    """\
from stateward.engine import Archive, UserQueryReceived
from tests.support.shop_chats import Shop, morning
morning("runs.db", chats=4)
agent = Shop().agent(store="runs.db")
await agent.arun(UserQueryReceived(content="Hello"), id="hello")  # so the agent lives on the kernel's loop
agent.explore(actor="sam", height=520)""",
    """\
print("approved by", *(r.actor for r in agent.get("chat-101").children[0].records if r.type == "Approve"))
Archive("runs.db")""",
]


def test_the_console_acts_follows_the_theme_and_notices_a_restart_in_jupyterlab(tmp_path):
    with jupyterlab(tmp_path, CELLS) as address, browser_page() as page:
        page.set_default_timeout(90_000)
        page.set_viewport_size({"width": 1366, "height": 768})
        page.goto(address)
        page.get_by_text("| Idle").wait_for()

        def command(name, **arguments):
            page.evaluate("([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments])

        command("notebook:run-cell")
        console = page.locator(".console").first
        page.locator(".stateward-console").scroll_into_view_if_needed()
        console.get_by_role("button", name="approvals: 1 run").wait_for()
        console.get_by_role("link", name="Inbox").click()
        console.locator(".entry").click()
        # The notebook has its own uses for these keys, such as adding and deleting cells.
        console.get_by_label("Reason").press_sequentially("add a bad day")
        assert page.locator(".jp-Cell").count() == len(CELLS)
        console.get_by_role("button", name="Approve", exact=True).click()
        console.get_by_text("Approve was sent").wait_for()

        command("apputils:change-theme", theme="JupyterLab Dark")
        page.locator('.console[style*="color-scheme: dark"]').wait_for()
        console.get_by_role("link", name="Try it").click()
        console.get_by_label("Message").fill("Where is order A-7?")
        page.keyboard.press("Enter")
        console.get_by_text("Here is what I found").wait_for()

        command("notebook:move-cursor-down")
        command("notebook:run-cell")
        page.get_by_text("approved by sam").wait_for()
        page.locator(".stateward-console").nth(1).scroll_into_view_if_needed()
        archive = page.locator(".console", has_text="read only")
        archive.get_by_role("link", name="chat-101").click()
        archive.locator(".who code", has_text="chat-101").wait_for()
        assert page.url.split("?")[0] == address.split("?")[0] and "#" not in page.url

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        archive.get_by_text("The kernel does not answer").wait_for()
        assert not archive.get_by_text("live", exact=True).count()
