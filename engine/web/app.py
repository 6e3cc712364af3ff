"""`web_app`: the routes of each protocol and of the console, behind the gate."""

import os
import re
import secrets
import sys
from collections.abc import Collection

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from stateward.engine.core.arguments import takes
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.archive import Archive
from stateward.engine.web import ag_ui, ai_sdk, console, mcp
from stateward.engine.web.access import Identify, Identity, TokenAccess
from stateward.engine.web.chats import Chats
from stateward.engine.web.errors import Refused
from stateward.engine.web.gate import Gate
from stateward.engine.web.limits import WebLimits

TOKEN_VARIABLE = "STATEWARD_TOKEN"


def _chat_routes(chats: Chats) -> list[Route]:
    """For anybody who is signed in."""
    return [*ag_ui.routes(chats), *ai_sdk.routes(chats), *mcp.routes(chats)]


def web_app(
    agent: Agent | Archive,
    *,
    identify: Identify | None = None,
    origins: Collection[str] = (),
    limits: WebLimits | None = None,
) -> ASGIApp:
    """Make an ASGI app that serves an agent to chat front ends and MCP clients, with the console for operators.

    Give it to any ASGI server, or mount it under any prefix. Its routes are `/ag-ui` and `/ai-sdk` for chat front
    ends, `/mcp` for other agents, and `/` for the console. A user reaches only their own chats. The app fires no
    timers itself, so keep `agent.serving()` open beside it, or run a worker on the same store.

    Args:
        agent: The agent to serve. For an `Archive` there is only the console, which can then only read.
        identify: A function of Starlette's request, plain or async, that returns the sender's `Identity`, or None
            to refuse them. It cannot read the request's body. Without it, the app answers only requests from its
            own machine that carry the token in `STATEWARD_TOKEN`, and treats them as an operator's. If that
            variable is not set, a random token is printed.
        origins: Other origins whose pages may call the app with their users' cookies, such as
            "https://shop.example".
        limits: Limits on bodies, messages and open requests. The default is `WebLimits()`.

    Raises:
        TypeError: If an argument is of the wrong kind.
        ValueError: If one of `origins` is not an origin, or `STATEWARD_TOKEN` cannot be sent in a header.

    Example:
        ::

            from starlette.applications import Starlette

            from stateward.engine import Agent
            from stateward.engine.testing import ScriptedModel
            from stateward.engine.web import Identity, web_app
            from stateward.machines import assistant

            sessions = {"ana-session": Identity("ana")}  # stands for your sign-in

            def identify(request):
                return sessions.get(request.cookies.get("session"))

            agent = Agent(assistant(ScriptedModel("Hello.")))
            app = Starlette()
            app.mount("/agent", web_app(agent, identify=identify))
    """
    if not isinstance(agent, Archive):
        raise TypeError(
            f"web_app needs an Agent, not {repr(agent)[:60]}. For a machine, pass Agent(machine)."
        )
    if limits is not None and not isinstance(limits, WebLimits):
        raise TypeError(f"limits={limits!r} needs a WebLimits, such as WebLimits(requests=100).")
    if identify is not None:
        if not takes(identify, 1):
            raise TypeError("identify= must be a function of one argument, the request.")
        return WebApp(agent, identify, origins, limits)
    token, is_random = find_token()
    app = WebApp(agent, TokenAccess(token, Identity("operator", operator=True)), origins, limits)
    if is_random:
        print(f"stateward: to open the console, add ?token={token} to its address.", file=sys.stderr)
    return app


def find_token() -> tuple[str, bool]:
    """The token, and whether it was made up here, so that its holder has yet to be told it."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise ValueError(f"{TOKEN_VARIABLE} goes in a header, so it must be ASCII with no spaces.")
    return (token, False) if token else (secrets.token_urlsafe(24), True)


class WebApp:
    """What `web_app` returns."""

    def __init__(
        self,
        agent: Archive,
        access: Identify | TokenAccess,
        origins: Collection[str] = (),
        limits: WebLimits | None = None,
    ) -> None:
        limits, origins = limits or WebLimits(), _checked(origins)
        self.user_routes = _chat_routes(Chats(agent, limits)) if isinstance(agent, Agent) else []
        self.operator_routes = console.routes(agent)
        for route in self.operator_routes:
            route.app = _for_operators(route.app)
        router = Router([*self.user_routes, *self.operator_routes])
        self._app: ASGIApp = Gate(router, access, origins, limits)
        if origins:
            self._app = CORSMiddleware(
                self._app, origins, allow_methods=["*"], allow_headers=["*"], allow_credentials=True
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


def _for_operators(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["state"]["identity"].operator:
            raise Refused(403, "only an operator may use the console.")
        await app(scope, receive, send)

    return guarded


def _checked(origins: Collection[str]) -> list[str]:
    if isinstance(origins, str):
        raise TypeError(f"origins= needs a list. Write origins=[{origins!r}].")
    for origin in origins:
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\sA-Z]+", origin):
            raise ValueError(
                f"{origin!r} is not an origin. Write it in lower case, with no path or wildcard, "
                "like 'https://shop.example' or 'http://localhost:3000'."
            )
    return list(origins)
