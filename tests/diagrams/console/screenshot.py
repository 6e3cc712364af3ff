"""Makes docs/images/console.png from a morning of made-up chats, on a model of a few rules."""

import tempfile
from pathlib import Path

from tests.diagrams.browser import browser_page
from tests.support.shop_chats import Shop, morning
from tests.support.web import served_agent


def main():
    with tempfile.TemporaryDirectory() as folder, browser_page(scale=1.5) as page:
        morning(store := Path(folder, "runs.db"), outage=range(53, 57))
        with served_agent(Shop().agent(store=store)) as url:
            page.context.add_cookies([{"name": "user", "value": "sam", "url": url}])
            page.set_viewport_size({"width": 1366, "height": 768})
            page.goto(url)
            page.get_by_role("button", name="handed_over: 4 runs").wait_for()
            page.get_by_role("link", name="chat-159").wait_for()
            page.screenshot(path=Path(__file__).parents[3] / "docs/images/console.png")


if __name__ == "__main__":
    main()
