"""The console's routes, mounted under a prefix. test_routes.py has who is refused."""

import base64
import hashlib
import re

import anyio
import httpx
import pytest
from starlette.routing import Mount, Router

from stateward.engine.web import web_app
from tests.support.shop_chats import Shop
from tests.support.web import headers, identify

pytestmark = pytest.mark.anyio


def client(agent):
    app = Router([Mount("/agent", web_app(agent, identify=identify))])
    transport = httpx.ASGITransport(app)
    return httpx.AsyncClient(transport=transport, base_url="http://shop/agent/", headers=headers("sam"))


async def test_the_page_may_run_only_its_own_script_and_ask_only_its_own_server():
    async with Shop().agent() as agent, client(agent) as http:
        response = await http.get("")
    policy = dict(part.split(" ", 1) for part in response.headers["content-security-policy"].split("; "))
    (script,) = re.findall(r"<script[^>]*>(.*?)</script>", response.text, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert policy["script-src"] == f"'sha256-{digest}'"
    assert [policy[name] for name in ("default-src", "frame-ancestors", "connect-src")] == ["'none'"] * 2 + [
        "'self'"
    ]


async def test_a_run_that_the_console_starts_is_the_operators_and_works_on_the_servers_loop():
    async with Shop().agent() as agent, client(agent) as http:
        said = {"id": "try", "key": "k", "event": "UserQueryReceived", "data": '{"content": "Hello"}'}
        assert "error" not in (await http.post("console", json={"ask": "say", **said})).json()
        assert agent._portal.loop.is_current()
        run = await (await agent.aresume("try")).aload()
        assert (run.actor, run.metadata) == ("sam", {"role": "supervisor"})
        with anyio.fail_after(10):
            chat = (await http.post("console", json={"ask": "chat", "id": "try"})).json()
    assert chat["updates"][-1]["text"].startswith("Yes, we ship")
    assert chat["path"][-1]["state"] == "s_answered"
