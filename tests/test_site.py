"""The manual as a site, in a browser. `.ci/run` builds it too, with warnings as errors."""

import subprocess
import sys

import pytest

from tests.diagrams.browser import browser_page
from tests.test_docs import ROOT

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]


def test_the_site_can_be_searched_offline_and_shows_pictures_in_the_readers_theme(tmp_path):
    pytest.importorskip("sphinx", reason="needs the docs dependency group")
    subprocess.run([sys.executable, "-m", "sphinx", "-q", ROOT / "docs", tmp_path], check=True)
    with browser_page() as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((tmp_path / "index.html").as_uri())
        page.get_by_placeholder("Search").fill("recover")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="stateward.engine.recover", exact=True).click()
        entry = page.locator('dl:has(> dt[id="stateward.engine.recover"])').inner_text().lower()
        assert all(word in entry for word in ("parameters", "degraded", "example"))

        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            page.goto((tmp_path / "gallery.html").as_uri())
            shown = [image.get_attribute("src") for image in page.locator("article img:visible").all()]
            assert shown and {"-dark" in source for source in shown} == {theme == "dark"}
    assert [url for url in requested if not url.startswith(("file:", "data:"))] == []
