"""The console's two routes: its page, and the requests that the page makes. app.py keeps them for operators."""

import json

import anyio.lowlevel
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from stateward.diagrams.console.page import page
from stateward.engine.console.protocols import Operator
from stateward.engine.console.service import Console
from stateward.engine.loop import threads
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.archive import Archive
from stateward.engine.web.limits import read_json


def routes(archive: Archive) -> list[Route]:
    agent = archive if isinstance(archive, Agent) else None
    console = Console(archive, agent)

    async def show(request: Request) -> Response:
        html, policy = await threads.in_thread(page)
        return HTMLResponse(html, headers={"Content-Security-Policy": policy, "X-Frame-Options": "DENY"})

    async def answer(request: Request) -> Response:
        asked, who = await read_json(request), request.state.identity
        if agent is not None:  # an unused agent takes this loop, as a blocking call would give it another
            await agent._portal.enter(anyio.lowlevel.checkpoint)
        operator = Operator(who.actor, who.metadata)
        text = await threads.in_thread(lambda: json.dumps(console.reply(asked, operator)))
        return Response(text, media_type="application/json")

    return [Route("/", show), Route("/console", answer, methods=["POST"])]
