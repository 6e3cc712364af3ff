"""Every HTTPS client trusts the same certificates."""

import os
import ssl
from types import SimpleNamespace

import httpx
import pytest

from stateward.engine import Failure, StatewardError, tls
from stateward.engine.correction import Notice, WebhookNotifier
from stateward.engine.tools import MCPServer
from stateward.machines.web import ApiClient
from tests.engine.models.cases import ask
from tests.support.loopback import private_tls
from tests.support.providers import FakeProvider

pytestmark = pytest.mark.anyio
VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server whose authority nobody trusts yet. Its certificate is in the file `authority`."""
    authority, context = private_tls()
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    tls._context.cache_clear()
    with FakeProvider(default="Hi", tls=context) as fake:
        fake.authority = str(tmp_path / "authority.pem")
        authority.cert_pem.write_to_path(fake.authority)
        yield fake
    os.unsetenv("SSL_CERT_FILE")
    tls._context.cache_clear()


def install_on_the_system(server):
    # This changes where OpenSSL finds the system's bundle, and leaves no trace in os.environ.
    os.putenv("SSL_CERT_FILE", server.authority)


async def by_model(server):
    await ask(server.model())


async def by_notifier(server):
    notice = Notice.model_construct(key="k", subject="s", body="b")
    try:
        await WebhookNotifier(f"{server.url}/hook")(notice)
    except Failure as failure:
        if "404" not in failure.message:  # the server has no such path, but it was reached
            raise


async def by_an_agents_client(server):
    client = ApiClient(None, None)
    async with client.anonymous:
        await client.request("POST", f"{server.url}/posts", json={})


every_client = pytest.mark.parametrize("reach", [by_model, by_notifier, by_an_agents_client])


@every_client
async def test_an_unknown_authority_is_refused_until_ssl_cert_file_names_it(server, reach, monkeypatch):
    with pytest.raises((Failure, httpx.ConnectError)):
        await reach(server)
    monkeypatch.setenv("SSL_CERT_FILE", server.authority)
    await reach(server)


@every_client
async def test_an_authority_that_the_system_trusts_is_trusted(server, reach):
    install_on_the_system(server)
    await reach(server)


@pytest.mark.parametrize("anyio_backend", ["trio", "asyncio"])
async def test_where_openssl_cannot_read_the_systems_certificates_truststore_does(server, monkeypatch):
    monkeypatch.setattr(tls, "sys", SimpleNamespace(platform="darwin"))
    assert type(tls.ssl_context()).__module__.startswith("truststore")
    with pytest.raises(Failure, match="not trusted"):
        await by_model(server)
    install_on_the_system(server)
    await by_model(server)


def test_an_mcp_server_is_trusted_alike(server):
    def refusal():
        with pytest.raises((Failure, StatewardError)) as caught, MCPServer(f"{server.url}/mcp") as mcp:
            mcp.tools()
        return str(caught.value).lower()

    assert "certificate" in refusal()
    install_on_the_system(server)
    tls._context.cache_clear()
    assert "404" in refusal()  # it was reached, and is no MCP server


def test_a_system_with_no_certificates_still_trusts_certifis(server):
    install_on_the_system(server)  # as its only one
    assert len(tls.ssl_context().get_ca_certs()) > 50


def test_ssl_cert_file_is_trusted_alone(server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", server.authority)
    context = tls.ssl_context()
    assert (len(context.get_ca_certs()), context.verify_mode, context.check_hostname) == (
        1,
        ssl.CERT_REQUIRED,
        True,
    )
