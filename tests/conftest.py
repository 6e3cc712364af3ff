import pytest

pytest_plugins = ["tests.support.stores"]


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    """Every async test runs on both loops."""
    return request.param
