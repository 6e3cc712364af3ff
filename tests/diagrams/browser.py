"""A page in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def browser_page(scale=1):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the browser dependency group")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 1440, "height": 900}, device_scale_factor=scale
        )
