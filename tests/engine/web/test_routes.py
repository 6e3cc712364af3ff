"""Who is refused at each route. The list of routes is the app's own, so a new one fails here until it has a case."""

import re

import httpx
import pytest

from stateward.engine import UserQueryReceived
from stateward.engine.web import WebLimits, web_app
from tests.support.desk import desk, paid
from tests.support.web import headers, identify

pytestmark = pytest.mark.anyio

MESSAGE = {"id": "m", "role": "user"}
MCP_CALL = {"name": "assistant", "arguments": {"message": "hello", "chat_id": "chat"}}
FOR_USERS = {
    "POST /ag-ui": {"threadId": "chat", "runId": "r", "messages": [MESSAGE | {"content": "hello"}]},
    "POST /ai-sdk": {"id": "chat", "messages": [MESSAGE | {"parts": [{"type": "text", "text": "hello"}]}]},
    "GET /ai-sdk/{id}": None,
    "GET /ai-sdk/{id}/stream": None,
    "POST /mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": MCP_CALL},
}
"""For each route, the body of a good request about Ana's chat."""
FOR_OPERATORS = {"GET /", "POST /console"}


def listed(routes):
    return {f"{method} {route.path}" for route in routes for method in route.methods - {"HEAD"}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def agent(tmp_path):
    async with desk(tmp_path, store=None) as agent:
        await agent.arun(UserQueryReceived(content="My address is 1 Elm Row"), id="chat", actor="ana")
        yield agent


async def ask(app, route, sent, *, chat="chat", peer="127.0.0.1"):
    method, path = route.split()
    transport = httpx.ASGITransport(app, client=(peer, 1))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        body = FOR_USERS.get(route, {}) if method == "POST" else None
        accept = {"accept": "application/json, text/event-stream"}
        return await http.request(method, re.sub(r"\{.*?\}", chat, path), json=body, headers=accept | sent)


async def test_every_route_has_a_case(agent):
    app = web_app(agent, identify=identify)
    assert (listed(app.user_routes), listed(app.operator_routes)) == (FOR_USERS.keys(), FOR_OPERATORS)


@pytest.mark.parametrize("route", sorted({*FOR_USERS, *FOR_OPERATORS}))
async def test_strangers_other_sites_and_other_machines_are_refused(agent, route, monkeypatch):
    monkeypatch.setenv("STATEWARD_TOKEN", "s3cret")
    before, token = agent.get("chat").records, headers("s3cret")
    signed_in, local = web_app(agent, identify=identify), web_app(agent)
    responses = [
        (401, await ask(signed_in, route, {})),
        (401, await ask(signed_in, route, token)),
        (403, await ask(signed_in, route, {"cookie": "user=olga", "origin": "https://other.example"})),
        (401, await ask(local, route, {})),
        (401, await ask(local, route, headers("olga"))),
        (403, await ask(local, route, token, peer="192.0.2.7")),
        (403, await ask(local, route, token | {"host": "other.example"})),
        (403, await ask(local, route, token | {"origin": "http://localhost:9"})),
    ]
    if route.startswith("POST"):
        small = web_app(agent, identify=identify, limits=WebLimits(body=1))
        responses.append((413, await ask(small, route, headers("olga"))))
        responses.append((415, await ask(local, route, token | {"content-type": "text/plain"})))
    assert [response.status_code for _, response in responses] == [status for status, _ in responses]
    assert agent.get("chat").records == before


@pytest.mark.parametrize("route", sorted(FOR_OPERATORS))
async def test_only_an_operator_reaches_the_console(agent, route):
    app = web_app(agent, identify=identify)
    assert (await ask(app, route, headers("ana"))).status_code == 403
    assert (await ask(app, route, headers("olga"))).status_code not in (401, 403, 404, 500)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("route", sorted(FOR_USERS))
async def test_a_chat_is_reached_by_its_owner_and_by_no_other_user(agent, route, tmp_path):
    app, before = web_app(agent, identify=identify), agent.get("chat").records
    others = await ask(app, route, headers("ben"))
    assert "Elm Row" not in others.text and agent.get("chat").records == before and paid(tmp_path) == []
    if route.startswith("GET"):
        missing = await ask(app, route, headers("ben"), chat="missing")
        assert (others.status_code, others.text) == (missing.status_code, missing.text)
    else:
        assert "you have no chat with that id" in others.text
    own = await ask(app, route, headers("ana"))
    assert own.is_success and "swordfish" not in own.text
    assert "said" in own.text or (route.endswith("/stream") and own.status_code == 204)
