"""A turn's calls to its model."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import stateward.engine
from stateward.engine import (
    Event,
    Failure,
    FinalResponseReady,
    LLMRequestSent,
    LLMResponseReceived,
    Message,
    Model,
    NotStorable,
    Reply,
    Run,
)
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.duplicates import copies_in
from stateward.machines.assistants.events import Answer, ToolsRequested, TurnResumed
from stateward.machines.assistants.odd_json import require_storable
from stateward.machines.assistants.phases import left_over
from stateward.machines.assistants.shortening import TOO_LARGE
from stateward.machines.assistants.toolbox import Toolbox

System = str | Callable[[Run[Any]], str | Awaitable[str]]


@dataclass(frozen=True)
class Asking:
    """What a turn's model and its fallback are both asked with."""

    toolbox: Toolbox
    system: System | None
    output: Any
    stream: bool
    prefix: str
    """Of the names of the turn's states."""

    def activity(self, named: str | Model, by_fallback: bool) -> Callable[..., Any]:
        model = stateward.engine.model(named)
        answer_type: Any = None if self.output is None else Answer[self.output]  # type: ignore[name-defined]

        async def ask(run: Run[Any], event: Event) -> FinalResponseReady | ToolsRequested:
            """Asks the model what to say or do next."""
            if conversation_in(run.log).must_resume:
                run.emit(TurnResumed())
            if unfinished := await left_over(run, event, self.prefix):
                return unfinished
            prompt = self.prompt(run, event)
            if not prompt:
                raise LookupError("there is nothing to answer. Start with UserQueryReceived(content=...).")
            system = self.system(run) if callable(self.system) else self.system
            text = await system if system is not None and inspect.isawaitable(system) else system
            toolbox = await self.toolbox.on_offer(run)
            try:
                answer = await run.ask(
                    model,
                    prompt,
                    system=text,
                    tools=toolbox.tools,
                    output=self.output,
                    check=None if answer_type else _says_something,
                    stream=self.stream,
                )
            except NotStorable as error:
                if not str(error).startswith(LLMRequestSent.__name__):
                    raise
                raise Failure("permanent", str(error), code=TOO_LARGE) from None
            if not isinstance(answer, Reply):
                text = run.log.last(LLMResponseReceived).reply.text
                typed: FinalResponseReady = answer_type(content=text, output=answer)
                require_storable(run, typed)
                return typed
            message = answer.message
            if message.tool_calls or answer.finish == "pause":
                message = toolbox.decoded(message)
                copies = copies_in(message.tool_calls)
                if toolbox is self.toolbox:
                    return ToolsRequested(message=message, by_fallback=by_fallback, copies=copies)
                offered = tuple(each.name for each in toolbox.tools)
                problem = next(filter(None, map(toolbox.problem_with, message.tool_calls)), None)
                return ToolsRequested(
                    message=message, by_fallback=by_fallback, offered=offered, problem=problem, copies=copies
                )
            return FinalResponseReady(content=message.content)

        return ask

    def prompt(self, run: Run[Any], event: Event) -> list[Message]:
        return conversation_in(run.log).window


def _says_something(reply: Reply) -> None:
    if not (reply.message.tool_calls or reply.message.content.strip() or reply.finish == "pause"):
        raise ValueError("it was empty.")
