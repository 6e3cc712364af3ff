"""The console in a real JupyterLab."""

import pytest

from tests.diagrams.browser import browser_page
from tests.notebooks.lab import jupyterlab

pytestmark = [pytest.mark.browser, pytest.mark.timeout(400)]

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 780}
CELLS = [
    """\
from stateward.engine import Archive, UserQueryReceived
from tests.support.shop_chats import Shop, morning
morning("runs.db", chats=6)
agent = Shop().agent(store="runs.db")
await agent.arun(UserQueryReceived(content="Hello"), id="hello")  # so the agent lives on the kernel's loop
agent.explore(actor="sam", height=520)""",
    """\
print("approved by", *(r.actor for r in agent.get("chat-101").children[0].records if r.type == "Approve"))
Archive("runs.db")""",
]


def test_the_console_in_jupyterlab_on_a_laptop_and_a_phone_and_after_its_kernel(tmp_path):
    """It leaves a picture of each size in each theme in `tmp_path`."""
    with jupyterlab(tmp_path, CELLS) as address, browser_page() as page:
        page.set_default_timeout(90_000)
        page.set_viewport_size(LAPTOP)
        page.goto(address)
        page.get_by_text("| Idle").wait_for()

        def command(name, **arguments):
            page.evaluate("([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments])

        def look(name):
            page.screenshot(path=tmp_path / f"{name}.png")
            assert console.evaluate("root => root.scrollWidth <= root.clientWidth")
            assert console.locator(".top h1").evaluate("title => title.scrollWidth <= title.clientWidth")
            box = console.bounding_box()
            assert box["x"] >= 0 and box["x"] + box["width"] <= page.viewport_size["width"]

        command("notebook:run-cell")
        console = page.locator(".console").first
        page.locator(".stateward-console").scroll_into_view_if_needed()
        console.get_by_role("button", name="approvals: 2 runs").wait_for()
        console.get_by_role("link", name="Inbox").click()
        console.locator(".entry", has_text="refund").click()
        # The notebook has its own uses for these keys, such as adding and deleting cells.
        console.get_by_label("Reason").press_sequentially("add a bad day")
        assert page.locator(".jp-Cell").count() == len(CELLS)
        console.get_by_role("button", name="Approve", exact=True).click()
        console.get_by_text("Approve was sent").wait_for()
        look("laptop-light")

        # The question is answered on a phone, by keyboard.
        page.evaluate("jupyterapp.shell.collapseLeft()")  # the command for this would take the focus
        page.set_viewport_size(PHONE)
        console.locator("a.back:visible").wait_for()  # JupyterLab resizes the cell a moment later
        console.locator("a.next").focus()
        page.keyboard.press("Escape")
        console.locator(".entry:focus").wait_for()
        (question := console.locator(".entry", has_text="Which day")).focus()
        for key, focused in [("Enter", ".card"), ("Escape", ".entry"), ("Enter", ".card")]:
            page.keyboard.press(key)
            console.locator(f"{focused}:focus", has_text="Which day").wait_for()
        assert not question.is_visible()
        look("phone-light")
        for key in ("Tab", "Tab"):
            page.keyboard.press(key)
        assert console.locator(".acts :focus").count() == 1
        console.get_by_label("Answer", exact=True).focus()
        page.keyboard.press("F")
        console.locator('button.primary[aria-disabled="false"]:visible').wait_for()
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        console.get_by_text("Respond was sent").wait_for()
        assert page.locator(".jp-Cell").count() == len(CELLS)

        command("apputils:change-theme", theme="JupyterLab Dark")
        page.locator('.console[style*="color-scheme: dark"]').wait_for()
        console.get_by_role("link", name="Try it").click()
        console.get_by_label("Message").fill("Where is order A-7?")
        page.keyboard.press("Enter")
        console.get_by_text("Here is what I found").wait_for()
        look("phone-dark")
        page.set_viewport_size(LAPTOP)
        look("laptop-dark")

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

        note = page.get_by_text("Run the cell again to open the console.", exact=True).first
        assert not note.is_visible()
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        page.reload()
        note.wait_for()
        page.screenshot(path=tmp_path / "saved.png")
        assert not page.get_by_text("Error displaying widget").locator("visible=true").count()
