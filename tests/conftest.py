import pytest


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    """Every async test runs on both loops."""
    return request.param
