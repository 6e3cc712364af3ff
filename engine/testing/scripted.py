"""A fake model that gives scripted replies."""

import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import anyio
from pydantic import BaseModel
from pydantic_core import to_json

from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.messages import Chunk, Message, Reply, Request, ToolCall, Usage
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.loop import threads
from stateward.engine.tools import decorator

OnChunk = Callable[[Chunk], None] | None

_WORDS = re.compile(r"\s*\S+|\s+")


def tool_call(tool: Any, arguments: str | None = None, /, **named: Any) -> ToolCall:
    """Make a step for `ScriptedModel` in which the model calls a tool.

    Args:
        tool: The tool's name, or the tool as you would give it to `tools=`.
        arguments: The arguments as text, which is sent exactly as it is. Use it to test broken JSON.
        **named: The arguments by name, as in `tool_call(refund, order="7")`.

    Raises:
        TypeError: `tool` is not a tool, the arguments are given in both ways, or `arguments` is not text.
    """
    if arguments is not None and (named or not isinstance(arguments, str)):
        raise TypeError('give the arguments by name, as in tool_call(refund, order="7"), or as one text.')
    name = tool if isinstance(tool, str) else getattr(tool, "__name__", None) or decorator.tool(tool).name
    return ToolCall(id="", name=name, arguments=to_json(named).decode() if arguments is None else arguments)


class Streamed:
    """A step for `ScriptedModel` in which the reply arrives in the chunks that you give.

    Args:
        *chunks: The pieces of text. An exception among them is raised at that point, which cuts the reply off.
        pause: How long to wait before each chunk, as seconds or a `timedelta`.
    """

    def __init__(self, *chunks: str | Exception, pause: Duration = 0) -> None:
        self._chunks = chunks
        self._pause = in_seconds(pause, "pause")

    async def _play(self, on_chunk: OnChunk) -> str:
        for chunk in self._chunks:
            await anyio.sleep(self._pause)
            if isinstance(chunk, Exception):
                raise _reset_exception(chunk)
            if on_chunk is not None:
                on_chunk(Chunk(text=chunk))
        return "".join(map(str, self._chunks))


class ScriptedModel:
    """A fake `Model` for tests, which answers each request with the next step of a script.

    A step is one of these:

    - Text, which the model says. If the call is streamed, it arrives word by word.
    - A `tool_call`, or a list of text and tool calls to give in one reply.
    - A pydantic model or a dict, which the model says as JSON. For an output type that is not an object, write
      `{"value": ...}`.
    - A `Streamed`, for chunks and pauses of your own.
    - A whole `Reply`, with its own finish reason and usage.
    - An exception, such as `Failure("transient", "busy")`, which is raised.
    - A function of the `Request`, plain or async, that returns any of the above.

    Args:
        *steps: The script.
        default: The step to play once the script is used up. Without it, a further request fails as a bug.
        name: The model's name, which prices, hooks and the journal go by.
        usage: What each reply reports. By default it is 10 tokens in and 5 out.

    Attributes:
        requests: Every `Request` that it has been given, oldest first.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            async def track(order: str) -> str:
                return "in the van"

            model = ScriptedModel(tool_call(track, order="7"), "It is on its way.")
            outcome = Agent(assistant(model, tools=[track])).run(UserQueryReceived(content="Where is order 7?"))
            assert outcome.event.content == "It is on its way."
            assert model.requests[1].messages[-1].content == "in the van"
    """

    def __init__(
        self, *steps: object, default: object = None, name: str = "scripted:model", usage: Usage | None = None
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        self._steps = deque(steps)
        self._default = default
        self._usage = usage or Usage(input_tokens=10, output_tokens=5)
        self._calls = 0

    def add(self, *steps: object) -> None:
        """Add steps to the end of the script.

        Args:
            *steps: Steps of the same kinds as the constructor takes.
        """
        self._steps.extend(steps)

    @property
    def remaining(self) -> int:
        """How many steps of the script have not been played yet."""
        return len(self._steps)

    async def complete(self, request: Request, on_chunk: OnChunk = None) -> Reply:
        """Play the next step. The engine calls this, as it does for any `Model`.

        Args:
            request: The request, which is added to `requests`.
            on_chunk: A function that is given each piece of the reply's text, if the call is streamed.

        Raises:
            AssertionError: The script is used up, and there is no `default`.
            TypeError: The step is of no known kind.
        """
        self.requests.append(request)
        if not self._steps and self._default is None:
            last = request.messages[-1].content[:80] if request.messages else ""
            raise AssertionError(
                f"the script of {self.name} has no step for request {len(self.requests)}, which ends {last!r}. "
                "Add one, or pass default=."
            )
        step = self._steps.popleft() if self._steps else self._default
        if callable(step) and not isinstance(step, type):
            step = await threads.resolved(step(request))
        if isinstance(step, BaseException):
            raise _reset_exception(step)
        if isinstance(step, type) and issubclass(step, BaseException):
            raise step
        if isinstance(step, Streamed):
            return self._reply(await step._play(on_chunk))
        reply = step if isinstance(step, Reply) else self._reply(step)
        if on_chunk is not None:
            for word in _WORDS.findall(reply.text):
                on_chunk(Chunk(text=word))
        return reply

    def _reply(self, step: object) -> Reply:
        text, calls = "", []
        for part in step if isinstance(step, list | tuple) else (step,):
            if isinstance(part, str):
                text += part
            elif isinstance(part, ToolCall):
                self._calls += 1
                calls.append(part if part.id else part.model_copy(update={"id": f"call_{self._calls}"}))
            elif isinstance(part, BaseModel | Mapping):
                text += to_json(part, by_alias=True).decode()
            else:
                raise TypeError(
                    f"{part!r} is not a step of a script. Give text, tool_call(...), a pydantic model, a dict, "
                    "Streamed(...), a Reply or an exception."
                )
        message = Message(role="assistant", content=text, tool_calls=tuple(calls))
        return Reply(message=message, finish="tool_calls" if calls else "stop", usage=self._usage)


def _reset_exception(error: BaseException) -> BaseException:
    """Clear an exception's traceback and classification, since one instance may be raised by many steps."""
    attach_failed(error, None)
    return error.with_traceback(None)
