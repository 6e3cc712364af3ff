import contextlib
import logging
import re
import socket

import anyio
import httpx
import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Mount, Route

from stateward.engine import Agent, StoreError
from stateward.engine.web import Identity, WebLimits, app, web_app
from tests.support.desk import desk
from tests.support.kit import until
from tests.support.web import client, headers, identify, served

TOKEN = {"authorization": "Bearer s3cret"}


async def who(request):
    return JSONResponse([request.state.identity.actor, len(await request.body())])


async def endless(request):
    async def pieces():
        yield "begun"
        await anyio.sleep_forever()

    return StreamingResponse(pieces())


async def broken(request):
    raise {"bug": RuntimeError, "store": StoreError}[request.path_params["how"]]("swordfish")


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes an app whose only routes are those above."""
    routes = [
        Route("/", who, methods=["GET", "POST"]),
        Route("/endless", endless),
        Route("/broken/{how}", broken),
    ]
    monkeypatch.setattr(app, "_chat_routes", lambda chats: routes)
    monkeypatch.setenv("STATEWARD_TOKEN", "s3cret")
    with desk(tmp_path, store=None) as agent:
        yield lambda **options: web_app(agent, **options)


def direct(app, peer="127.0.0.1"):
    """A client with no socket, so that it can say where it is."""
    return httpx.AsyncClient(
        transport=httpx.ASGITransport(app, client=(peer, 1)), base_url="http://localhost:8000"
    )


@pytest.mark.anyio
async def test_with_no_identify_only_the_token_on_this_machine_gets_in(make):
    mounted = Starlette(routes=[Mount("/agent", make())])
    cases = [
        (200, "127.0.0.1", TOKEN),
        (200, "::1", TOKEN | {"host": "[::1]:8000"}),
        (200, "::ffff:127.0.0.1", TOKEN | {"host": "127.0.0.1", "origin": "http://127.0.0.1"}),
        (401, "127.0.0.1", {}),
        *[
            (401, "127.0.0.1", {"authorization": wrong})
            for wrong in ("Bearer", "Bearer s3cre", "s3cret", b"Bearer \xe9")
        ],
        (403, "192.0.2.7", TOKEN),
        (403, "127.0.0.1", TOKEN | {"x-forwarded-for": "192.0.2.7"}),
        *[
            (403, "127.0.0.1", TOKEN | {"host": h})
            for h in ("shop.example", "localhost.example:80", "a@localhost", "")
        ],
        *[
            (403, "127.0.0.1", TOKEN | {"origin": o})
            for o in ("http://localhost:9", "https://shop.example", "null")
        ],
    ]
    for status, peer, sent in cases:
        assert (await direct(mounted, peer).get("/agent/", headers=sent)).status_code == status, (peer, sent)
    assert (await direct(mounted, "192.0.2.7").get("/agent/?token=s3cret")).status_code == 403


def test_the_token_in_an_address_becomes_a_cookie_and_leaves_the_address(make, monkeypatch, capsys):
    monkeypatch.delenv("STATEWARD_TOKEN")
    mounted = Starlette(routes=[Mount("/agent", make())])
    [token] = re.findall(r"\?token=(\S{32}) ", capsys.readouterr().err)
    with served(mounted) as url, client(url, follow_redirects=True) as browser:
        assert browser.get("/agent/?token=wrong").status_code == 401
        page = browser.get(f"/agent?token={token}&view=inbox")
        assert (page.json(), str(page.url)) == (["operator", 0], f"{url}/agent/?view=inbox")
        cookie = page.history[-1].headers["set-cookie"]
        assert "HttpOnly" in cookie and "Path=/agent;" in cookie and token not in cookie
        assert browser.post("/agent/", json={}, headers={"origin": url}).status_code == 200
        assert browser.post("/agent/", json={}, headers={"origin": "http://127.0.0.1:9"}).status_code == 403


@pytest.mark.anyio
async def test_signing_in_never_leads_to_another_host(make):
    response = await direct(make()).get("http://localhost//shop.example/%5Cx?token=s3cret")
    assert response.headers["location"] == "/shop.example/%5Cx"


@pytest.mark.anyio
async def test_another_site_cannot_post_with_a_users_cookie(make):
    browser = direct(make(identify=identify, origins=["https://shop.example"]), "192.0.2.7")
    browser.cookies["user"] = "ana"
    for status, sent in [
        (200, {}),
        (200, {"origin": "http://localhost:8000"}),
        (200, {"origin": "https://behind-a-proxy.example", "sec-fetch-site": "same-origin"}),
        (200, {"origin": "https://shop.example", "sec-fetch-site": "cross-site"}),
        (403, {"origin": "https://other.example"}),
        (403, {"origin": "https://localhost:8000", "sec-fetch-site": "cross-site"}),
        (403, {"sec-fetch-site": "same-site"}),
        (415, {"content-type": "text/plain"}),
        (415, {"content-type": "application/x-www-form-urlencoded"}),
    ]:
        assert (await browser.post("/", json={}, headers=sent)).status_code == status, sent
    assert (await browser.get("/", headers={"sec-fetch-site": "cross-site"})).status_code == 200  # a link
    for origin, allowed in [
        ("https://shop.example", "https://shop.example"),
        ("https://other.example", None),
    ]:
        asked = await browser.options(
            "/", headers={"origin": origin, "access-control-request-method": "POST"}
        )
        assert asked.headers.get("access-control-allow-origin") == allowed


@pytest.mark.anyio
async def test_an_identify_that_goes_wrong_lets_nobody_in(make):
    def expired(request):
        raise HTTPException(401, "Expired.")

    for status, function in [
        (200, lambda request: Identity("ana")),
        (401, lambda request: None),
        (401, expired),
        (500, lambda request: "ana"),
        (500, lambda request: Identity("ana", operator="false")),
        (500, lambda request: Identity("")),
    ]:
        assert (await direct(make(identify=function)).get("/")).status_code == status


@pytest.mark.anyio
async def test_an_exception_goes_to_the_log_and_not_to_the_client_or_the_hosts_debug_page(make, caplog):
    browser = direct(Starlette(debug=True, routes=[Mount("/", make(identify=identify))]))
    for how, status in [("bug", 500), ("store", 503)]:
        response = await browser.get(f"/broken/{how}", headers=headers("ana"))
        assert response.status_code == status and "swordfish" not in response.text
    assert [str(record.exc_info[1]) for record in caplog.records if record.exc_info] == ["swordfish"] * 2


def test_a_large_body_is_refused_before_it_has_been_sent(make):
    with served(make(identify=identify, limits=WebLimits(body=1_000))) as url, client(url, "ana") as ana:
        assert ana.post("/", json="x" * 998).json() == ["ana", 1_000]
        start = "POST / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ana\r\n"
        for rest in (
            "Content-Length: 1001\r\n\r\n",
            f"Transfer-Encoding: chunked\r\n\r\n3e9\r\n{'x' * 1001}\r\n",
        ):
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 10) as connection:
                connection.sendall((start + rest).encode())
                assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.anyio
async def test_a_body_that_never_ends_is_given_up_on(make, monkeypatch):
    async def dripping():
        yield b"{"
        await anyio.sleep_forever()

    monkeypatch.setattr("stateward.engine.web.limits.BODY_SECONDS", 0.01)
    assert (await direct(make()).post("/", content=dripping(), headers=TOKEN)).status_code == 408


def test_open_streams_are_limited_and_closing_one_frees_its_place(make, caplog):
    limits = WebLimits(requests=3, requests_per_user=2)
    with (
        served(make(identify=identify, limits=limits)) as url,
        client(url) as http,
        contextlib.ExitStack() as stack,
    ):

        def opened(name):
            return stack.enter_context(http.stream("GET", "/endless", headers=headers(name)))

        streams = [opened(name) for name in ("ana", "ana", "ana", "ben", "ben", *["olga"] * 4)]
        assert [stream.status_code for stream in streams] == [200, 200, 429, 200, 503, 200, 200, 200, 503]
        streams[0].close()
        until(lambda: http.get("/", headers=headers("ana")).status_code == 200, 10)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_wrong_arguments_name_the_fix(make, monkeypatch):
    for error, words, options in [
        (TypeError, "one argument", {"identify": lambda: None}),
        (TypeError, "needs a list", {"origins": "https://shop.example"}),
        (ValueError, "no path or wildcard", {"origins": ["*"]}),
        (ValueError, "no path or wildcard", {"origins": ["https://shop.example/"]}),
        (TypeError, "needs a WebLimits", {"limits": 5}),
    ]:
        with pytest.raises(error, match=words):
            make(**options)
    with pytest.raises(TypeError, match="needs an Agent"):
        web_app(Agent)
    with pytest.raises(ValueError, match="above 0"):
        WebLimits(requests=0)
    monkeypatch.setenv("STATEWARD_TOKEN", "two words")
    with pytest.raises(ValueError, match="no spaces"):
        make()
