"""A turn's calls to its model, and shortening a conversation that the model cannot take."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import stateward.engine
from stateward.engine import Event, Failed, FinalResponseReady, LLMResponseReceived, Log, Model, Reply, Run
from stateward.engine.hooks import estimate_tokens, trim
from stateward.machines.assistants.conversation import OVERFLOW, conversation_in
from stateward.machines.assistants.events import Answer, ToolsRequested, Trimmed
from stateward.machines.assistants.toolbox import Toolbox

System = str | Callable[[Run[Any]], str | Awaitable[str]]


def too_long(log: Log, failure: Failed) -> bool:
    if failure.code != OVERFLOW:
        return False
    window = conversation_in(log).window
    return trim(window, tokens=estimate_tokens(window) // 2) != window


@dataclass(frozen=True)
class Asking:
    """What a turn's model and its fallback are both asked with."""

    toolbox: Toolbox
    system: System | None
    output: Any
    stream: bool
    think_state: str
    """The name of the state that asks the first model."""

    def activity(self, named: str | Model, by_fallback: bool) -> Callable[..., Any]:
        model = stateward.engine.model(named)
        answer_type: Any = None if self.output is None else Answer[self.output]  # type: ignore[name-defined]

        async def ask(run: Run[Any], event: Event) -> FinalResponseReady | ToolsRequested:
            """Asks the model what to say or do next."""
            prompt = conversation_in(run.log).window
            if not prompt:
                raise LookupError("there is nothing to answer. Start with UserQueryReceived(content=...).")
            system = self.system(run) if callable(self.system) else self.system
            answer = await run.ask(
                model,
                prompt,
                system=await system if system is not None and inspect.isawaitable(system) else system,
                tools=self.toolbox.tools,
                output=self.output,
                check=None if answer_type else _says_something,
                stream=self.stream,
            )
            if not isinstance(answer, Reply):
                text = run.log.last(LLMResponseReceived).reply.text
                typed: FinalResponseReady = answer_type(content=text, output=answer)
                return typed
            message = answer.message
            if message.tool_calls or answer.finish == "pause":
                return ToolsRequested(message=message, by_fallback=by_fallback)
            return FinalResponseReady(content=message.content)

        return ask

    async def shorten(self, run: Run[Any], failure: Failed) -> Trimmed:
        """Halves what the model is sent, keeping each call with its result."""
        tokens = conversation_in(run.log).overflow_tokens // 2
        return Trimmed(tokens=tokens, by_fallback=failure.state != self.think_state)


def _says_something(reply: Reply) -> None:
    if not (reply.message.tool_calls or reply.message.content.strip() or reply.finish == "pause"):
        raise ValueError("it was empty.")
