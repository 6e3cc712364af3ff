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

OnChunk = Callable[[Chunk], None] | None

_WORDS = re.compile(r"\s*\S+|\s+")


def tool_call(tool: Any, arguments: str | None = None, /, **named: Any) -> ToolCall:
    """A step that calls a tool, given itself or by name. Pass text as `arguments` to send broken JSON."""
    if arguments is not None and (named or not isinstance(arguments, str)):
        raise TypeError('give the arguments by name, as in tool_call(refund, order="7"), or as one text.')
    name = tool if isinstance(tool, str) else tool.__name__
    return ToolCall(id="", name=name, arguments=to_json(named).decode() if arguments is None else arguments)


class Streamed:
    """A step that arrives in these chunks, each after `pause`. An exception among them cuts it off there."""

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
    """A `Model` that answers each request with its next step, and keeps the requests in `requests`.

    A step is text; a `tool_call`; a list of text and calls; a pydantic model or a dict, for structured output;
    `Streamed`; a whole `Reply`; an exception, which is raised; or a function, plain or async, from the
    `Request` to any of those. `default` is the step once the others are used up. Each reply reports `usage`.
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
        """Append steps to the script."""
        self._steps.extend(steps)

    @property
    def remaining(self) -> int:
        """How many steps have not been asked for."""
        return len(self._steps)

    async def complete(self, request: Request, on_chunk: OnChunk = None) -> Reply:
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
