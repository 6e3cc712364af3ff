"""The tests that are `slow` by rule, because of what they need. Others are marked where they stand."""

import pytest

SLOW_MARKERS = {"browser", "chat_clients", "corpus", "install", "mermaid", "postgres", "temporal"}

QUICK_ALL_THE_SAME = (
    "tests/diagrams/explorer/test_routing.py",
    "tests/engine/journal/test_contract.py",
    "tests/engine/temporal/test_shipped.py",
)
"""So that the quick tests still use a browser, PostgreSQL and Temporal. The rule passes over these files."""


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        is_slow = any(mark.name in SLOW_MARKERS for mark in item.iter_markers())
        if is_slow and not item.nodeid.startswith(QUICK_ALL_THE_SAME):
            item.add_marker(pytest.mark.slow)


def slow(*values):
    """Slow cases for `parametrize`, such as the further seeds in `[0, *slow(1, 2, 3)]`."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
