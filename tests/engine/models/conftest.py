import pytest

from stateward.engine.models.providers import PROVIDERS
from tests.support.providers import FakeProvider


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for provider in PROVIDERS.values():
        for name in (provider.url_variable, *provider.key_variables, "OLLAMA_HOST"):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def fake():
    with FakeProvider() as provider:
        yield provider
