import gc

import pytest

pytest_plugins = ["tests.support.stores"]


def pytest_collection_finish():
    """Every library and test is in memory by now, and each full collection would go through them all again."""
    gc.freeze()


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    """Every async test runs on both loops."""
    return request.param
