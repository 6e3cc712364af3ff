"""Serves a tool's call: sends its event, follows the chat's stream, and makes the result.

Nothing is kept between requests. `requestState` holds only the run's id and the call's key, and needs no signature,
since `Chats` judges each request by who sends it. So any process can take the next round of a call, on any day.
"""

import itertools
import json
from dataclasses import replace
from importlib import metadata
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import Receive, Scope, Send

from stateward.engine import updates as u
from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Failed
from stateward.engine.loop.loops import logger
from stateward.engine.web.access import Identity
from stateward.engine.web.chats import Chats, journalled_key
from stateward.engine.web.errors import Refused
from stateward.engine.web.gate import as_refusal
from stateward.engine.web.mcp.forms import answer_in, form_for
from stateward.engine.web.mcp.tools import Call, MachineTool, tools_of

Context = ServerRequestContext[Any]
Result = types.CallToolResult | types.InputRequiredResult

_NO_ANSWER = {
    "handed_over": "The agent could not finish, and handed the task over to a person.",
    "interrupted": "The agent was stopped before it had answered.",
    "failed": "The run failed.",
    "cancelled": "The run was cancelled.",
    "degraded": "The agent's result is incomplete, or did not pass its check.",
}


class Endpoint:
    """The ASGI app at /mcp."""

    def __init__(self, chats: Chats) -> None:
        self._chats, machine = chats, chats.agent.machine
        self._tools = tools_of(machine)
        self._server: Server[Any] = Server(
            machine.name,
            version=metadata.version("stateward"),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # One for each request, since a lasting one would need the lifespan events that a mounted app does not get.
        manager = StreamableHTTPSessionManager(
            self._server, stateless=True, max_request_body_size=self._chats.limits.body
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        tools = self._tools.values()
        return types.ListToolsResult(
            tools=[types.Tool(name=t.name, description=t.description, input_schema=t.schema) for t in tools]
        )

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Result:
        tool = self._tools.get(params.name)
        if tool is None:
            raise MCPError(
                types.INVALID_PARAMS, f"There is no such tool. There are: {', '.join(self._tools)}."
            )
        assert context.request is not None
        who: Identity = context.request.state.identity
        try:
            call = tool.read(who.actor, params.arguments or {})
            if params.request_state is not None:
                call = _carried_on(call, params.request_state)
        except Refused as refusal:
            return _result(refusal.message, {"status": "refused"}, is_error=True)
        return await _Round(self._chats, context, who, tool, call).serve(params)


class _Round:
    """One request of a call. A call has more if it stops to ask."""

    def __init__(self, chats: Chats, context: Context, who: Identity, tool: MachineTool, call: Call) -> None:
        self._chats, self._context, self._who, self._tool, self._call = chats, context, who, tool, call
        self._ids = {"chat_id" if tool.is_chat else "run_id": call.run, tool.id_argument: call.key}

    async def serve(self, params: types.CallToolRequestParams) -> Result:
        chats, who, call = self._chats, self._who, self._call
        try:
            with anyio.CancelScope(shield=True):  # the SDK cancels this if the client leaves
                if params.request_state is None:
                    await chats.say(
                        who, call.run, call.event, key=call.key, only_to_start=not self._tool.is_chat
                    )
                turn = await chats.turn_of(who, call.run, call.key)
                was_dismissed = await self._answer(params.input_responses or {}, turn)
            ending = await self._follow(turn)
            if isinstance(ending, u.Rested) and (waits := self._holding_up(ending)):
                return await self._ask(waits, was_dismissed)
            return await self._conclude(ending)
        except Exception as error:
            refusal = as_refusal(error)
            if refusal is not error:
                logger.error("an MCP call failed", exc_info=error)
            status = "refused" if refusal.status < 500 else "error"
            return _result(refusal.message, self._ids | {"status": status}, is_error=True)

    async def _answer(self, responses: types.InputResponses, turn: str | None) -> bool:
        """Send each form's answer, though another be refused. Returns whether any form was dismissed."""
        if not responses:
            return False
        chats, who, run = self._chats, self._who, self._call.run
        waits = await self._waits(turn)
        if responses.keys() - waits.keys():  # such as that of a child which an earlier turn spawned
            waits = await self._waits(None)
        was_dismissed, refusals = False, []
        for id, filled in responses.items():
            try:
                if id not in waits or not isinstance(filled, types.ElicitResult):
                    raise Refused(400, "that response is not to a form that this call has sent.")
                if (answer := answer_in(filled, waits[id])) is None:
                    was_dismissed = True
                else:
                    await chats.answer(who, run, answer, at=waits[id].seq)
            except Refused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return was_dismissed

    async def _waits(self, after: str | None) -> dict[str, u.WaitStarted]:
        async with self._chats.stream(self._who, self._call.run, after=after, until="now") as updates:
            return {wait.id: wait async for wait in updates if isinstance(wait, u.WaitStarted)}

    async def _follow(self, turn: str | None) -> u.TurnEnded | u.Rested:
        """How this call's own turn has come out so far. The chat may have had later turns."""
        key, steps = journalled_key(self._call.key), itertools.count(1)
        is_ours, ending = not self._tool.is_chat, u.TurnEnded(outcome="interrupted")
        async with self._chats.stream(self._who, self._call.run, after=turn, until="rest") as updates:
            async for update in updates:
                if isinstance(update, u.UserMessage):
                    if is_ours:
                        return ending
                    is_ours = update.key == key
                elif isinstance(update, u.Rested) and (is_ours or update.waits):
                    return update
                elif is_ours and isinstance(update, u.TurnEnded):
                    ending = update
                elif is_ours and isinstance(update, u.StateEntered):
                    await self._context.session.report_progress(next(steps), message=update.state)
        raise Refused(409, "the chat came to rest without reading this message.")

    def _holding_up(self, rested: u.Rested) -> list[u.WaitStarted]:
        """A machine that is back in its first state, where it waited for this call's event, has dealt with it."""
        first = self._chats.agent.machine._table.first.name
        return [wait for wait in rested.waits if (wait.run, wait.state) != (self._call.run, first)]

    async def _ask(self, waits: list[u.WaitStarted], was_dismissed: bool) -> Result:
        askable = [w for w in waits if w.kind != "event" and await self._chats.may_answer(self._who, w.run)]
        if askable and self._can_ask and not was_dismissed:
            return types.InputRequiredResult(
                input_requests={wait.id: form_for(wait) for wait in askable},
                request_state=json.dumps([self._call.run, self._call.key]),
            )
        listed = [
            wait.model_dump(include={"kind", "name", "arguments", "text", "deadline"}) for wait in waits
        ]
        why = " This client cannot show its forms." if askable and not self._can_ask else ""
        return _result(
            f"Not finished: it waits for a person.{why} Once they have answered, call again with the same arguments "
            f"and {self._tool.id_argument} to get the result.",
            self._ids | {"status": "waiting", "waits": listed},
            is_error=True,
        )

    @property
    def _can_ask(self) -> bool:
        capabilities = self._context.session.client_capabilities
        asks = capabilities.elicitation if capabilities else None
        # A client that names neither kind of elicitation means forms.
        has_forms = asks is not None and (asks.form is not None or asks.url is None)
        return has_forms and self._context.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def _conclude(self, ending: u.TurnEnded | u.Rested) -> Result:
        status = "done" if ending.outcome == "waiting" else ending.outcome
        data: dict[str, Any] = self._ids | {"status": status, "reason": ending.reason}
        if status in _NO_ANSWER and (status, ending.reason) != ("degraded", "fallback"):
            return _result(_NO_ANSWER[status], data | {"answer": ending.text}, is_error=True)
        if ending.text is not None:
            return _result(ending.text, data | {"answer": ending.text, "output": ending.output})
        if isinstance(ending, u.Rested):
            run = await (await self._chats.get(self._who, self._call.run)).aload()
            last = run._last_taken()
            # What came from outside is another person's, and a failure's message is private.
            is_result = last.origin == "activity" and not holds(last, Failed)
            data |= {"state": ending.state, "output": last.data if is_result else None}
        return _result("Done.", data)


def _carried_on(call: Call, state: str) -> Call:
    try:
        run, key = json.loads(state)
    except (ValueError, TypeError, RecursionError):
        raise Refused(400, "that requestState is not one that this server gave.") from None
    return replace(call, run=run, key=key)


def _result(text: str, data: dict[str, Any], is_error: bool = False) -> types.CallToolResult:
    """The data is given as text too, since many clients show a model nothing else, and it needs the ids."""
    data = {name: value for name, value in data.items() if value is not None}
    rest = json.dumps({name: value for name, value in data.items() if value != text}, ensure_ascii=False)
    content: list[types.ContentBlock] = [types.TextContent(text=text), types.TextContent(text=rest)]
    return types.CallToolResult(content=content, structured_content=data, is_error=is_error)
