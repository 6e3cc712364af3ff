"""`run.ask`: one journalled call to a model, with its answer checked."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio
from pydantic import BaseModel, JsonValue, TypeAdapter, create_model

from stateward.engine.core import prompts
from stateward.engine.core.errors import Failure, explain
from stateward.engine.core.messages import (
    NOTHING_USED,
    Chunk,
    Message,
    Model,
    Reply,
    Request,
    Schema,
    Usage,
    legal_name,
)
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.run import HasSchema, Prompt
from stateward.engine.core.text import fix_all_surrogates, fix_escaped_surrogates, fix_surrogates, strip_fence
from stateward.engine.core.vocabulary import LLMRequestFailed, LLMResponseReceived
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.loop import clock, threads
from stateward.engine.runtime import budget
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.backend import ActivityHost


async def ask(
    run: ActivityContext,
    model: str | Model,
    prompt: Prompt,
    *,
    output: Any = None,
    check: Callable[[Any], object] | None = None,
    tools: Sequence[HasSchema | Schema] = (),
    system: str | None = None,
    stream: bool = False,
    dependency: str | None = None,
    **settings: JsonValue,
) -> Any:
    if isinstance(model, (str, type)) or not (hasattr(model, "complete") and hasattr(model, "name")):
        from stateward.engine.models import names  # it also explains why a value is not a model

        model = names.model(model)
    first = () if system is None else (Message(role="system", content=system),)
    messages = first + ((Message(role="user", content=prompt),) if isinstance(prompt, str) else tuple(prompt))
    parsed = None if output is None or isinstance(output, Schema) else _output_type(output)
    schemas = tuple([tool if isinstance(tool, Schema) else tool.schema for tool in tools])
    request, digest = run.run_state.prompts.build_request(
        messages, tools=schemas, output=parsed.schema if parsed else output, settings=settings
    )
    _, key = run.call_key(model.name, prompts.setup(request), digest)
    call = _ModelCall(run, model, key, parsed, check, stream, bool(tools), dependency)
    if isinstance(known := run.work.calls.get(key), LLMResponseReceived):
        return await call.accept(known.reply)
    if run.work.refusals and key in run.work.refusals:
        answer, why = run.work.refusals[key]
        refused = [Message(role="assistant", content=answer)] if answer.strip() else []
        correction = Message(role="user", content=f"That answer was refused: {why}\nAnswer again, corrected.")
        request = request.model_copy(update={"messages": (*request.messages, *refused, correction)})
    return await call.make(request)


class _OutputType:
    """An output type. Providers want an object at the root, so any other type is put in one."""

    def __init__(self, output: Any) -> None:
        schema = TypeAdapter(output).json_schema()
        self.wrapped = "properties" not in schema and "$ref" not in schema
        root: type[BaseModel] | Any = create_model("Answer", value=(output, ...)) if self.wrapped else output
        self.adapter: TypeAdapter[Any] = TypeAdapter(root)
        name = legal_name(getattr(root, "__name__", "Answer"))
        self.schema = Schema(name=name, json_schema=self.adapter.json_schema())

    def parse(self, text: str) -> Any:
        value = self.adapter.validate_json(fix_escaped_surrogates(strip_fence(text)))
        return value.value if self.wrapped else value


_output_type = functools.lru_cache(maxsize=256)(_OutputType)


def _without_surrogates(reply: Reply) -> Reply:
    """The reply with each lone surrogate replaced, since neither the journal nor a tool's parser takes one."""
    try:
        reply.__pydantic_serializer__.to_json(reply, warnings=False)
    except ValueError:
        reply = fix_all_surrogates(reply)
    calls = reply.message.tool_calls
    if any(fix_escaped_surrogates(call.arguments) != call.arguments for call in calls):
        calls = tuple(c.model_copy(update={"arguments": fix_escaped_surrogates(c.arguments)}) for c in calls)
        reply = reply.model_copy(update={"message": reply.message.model_copy(update={"tool_calls": calls})})
    return reply


@dataclass(slots=True)
class _ModelCall:
    """One call to a model, across the tries that its hooks make."""

    run: ActivityContext
    model: Model
    key: str
    output: _OutputType | None
    check: Callable[[Any], object] | None
    stream: bool
    has_tools: bool
    dependency: str | None
    request_seq: int | None = None
    """Of the latest `LLMRequestSent`."""
    tries: int = 0
    text: list[str] = field(default_factory=list)
    """The answer so far, for `LLMRequestFailed.partial`."""
    high_surrogate: tuple[Literal["text", "reasoning"], str] | None = None
    """The first half of a surrogate pair that ended a chunk, kept back for the next one."""
    reply: Reply | None = None
    """The model's own last reply, before any hook."""
    usage: Usage | None = None
    """What has been used and is in no record yet."""
    recorded: BaseException | None = None
    """The last error that was journalled, so that it is not journalled again on its way out of the hooks."""
    started: float = field(default_factory=time.perf_counter)

    async def make(self, request: Request) -> Any:
        run, name = self.run, self.model.name
        try:
            reply = await run.call_with_hooks(
                "model", name, request, self._perform, self.key, dependency=self.dependency, repeatable=True
            )
            if not isinstance(reply, Reply):
                problem = f"a model or its hook must give a Reply, not {type(reply).__name__}."
                raise TypeError(problem + explain_namesake(type(reply), [Reply]))
            if reply is not self.reply:  # a hook made it
                reply = _without_surrogates(reply)
            self.text = [reply.message.content]
            answer = await self.accept(reply)
            event = LLMResponseReceived(
                call=self.key,
                model=name,
                reply=reply,
                usage=self.usage or NOTHING_USED,
                seconds=clock.since(self.started),
            )
            run.note(event, self.request_seq)
        except Exception as error:
            if error is not self.recorded:
                self._record_failure(error)
            raise
        except anyio.get_cancelled_exc_class():
            if self.request_seq is not None:  # journal the part that a stream's reader may have seen
                self._record_failure(Failure("transient", "the answer was cut short, and is incomplete."))
            raise
        finally:
            run.host.journal.enqueue_unsaved()
        await run.host.journal.flush()
        return answer

    async def accept(self, reply: Reply) -> Any:
        """Parse and check a reply, and return what `ask` returns for it."""
        finish = reply.finish
        if finish == "refusal":
            raise Failure(
                "permanent", f"the model declined to answer. {reply.refusal}".strip(), code="refusal"
            )
        if finish == "length":
            raise Failure(
                "invalid", "the answer was cut off at the length limit. Make it shorter.", code="length"
            )
        if self.output and self.has_tools and (reply.message.tool_calls or finish == "pause"):
            return reply  # not the answer yet
        try:
            answer = self.output.parse(reply.text) if self.output else reply
            verdict = None if self.check is None else self.check(answer)
            if verdict is not None and await threads.resolved(verdict) is False:
                raise ValueError(f"it did not pass the check {getattr(self.check, '__name__', '')}".strip())
        except ValueError as error:
            raise Failure("invalid", explain(error), code="bad_output") from error
        return answer

    async def _perform(self, request: Request) -> Reply:
        run, host, name = self.run, self.run.host, self.model.name
        await budget.reserve_call(host.budget, run.run_state.turn_used, name, host.services.limits)
        record = run.note(run.run_state.prompts.request_sent(self.key, name, request))
        if record is None:
            raise Failure("denied", f"run {run.id!r} has left {run.state!r}, so {name} was not asked.")
        self.request_seq, self.started, self.text = record.seq, time.perf_counter(), []
        self.tries, self.high_surrogate = self.tries + 1, None
        await host.journal.save()
        try:
            on_chunk = self._on_chunk if self.stream else None
            reply: Reply = await host.services.invoke(
                "model", name, lambda: self.model.complete(request, on_chunk)
            )
        except Exception as error:
            self._record_failure(error)
            raise
        if self.high_surrogate:
            self._publish(Chunk(text=fix_surrogates(self.high_surrogate[1]), kind=self.high_surrogate[0]))
        if isinstance(reply, Reply):
            self.reply = reply = _without_surrogates(reply)
        used = budget.priced(getattr(reply, "usage", NOTHING_USED), name, host.services.limits)
        self.usage = used if self.usage is None else self.usage + used
        if host.budget is not None:
            await host.budget.spend(used)
        return reply

    def _on_chunk(self, chunk: Chunk) -> None:
        if self.high_surrogate or not chunk.text.isascii():
            kind, text = self.high_surrogate or (chunk.kind, "")
            if kind != chunk.kind:
                self._publish(Chunk(text=fix_surrogates(text), kind=kind))
                text = ""
            text, self.high_surrogate = text + chunk.text, None
            if "\ud800" <= text[-1:] <= "\udbff":
                text, self.high_surrogate = text[:-1], (chunk.kind, text[-1])
            if not text:
                return
            chunk = chunk.model_copy(update={"text": fix_surrogates(text)})
        self._publish(chunk)

    def _publish(self, chunk: Chunk) -> None:
        host = self.run.host
        if chunk.kind == "text":
            self.text.append(chunk.text)
        if host.services.watcher.listeners:
            attempt = self.run.attempt + host.interpreter.run_state.resumes + self.tries - 1
            chunk = chunk.model_copy(update={"run": host.id, "call": self.key, "attempt": attempt})
            reader: ActivityHost | None = host
            while reader is not None:
                host.services.watcher.stream(reader.id, reader.interpreter.run_state.seq, chunk)
                reader = reader.parent

    def _record_failure(self, error: Exception) -> None:
        failure = self.run.to_failed(
            error, "model", self.model.name, key=self.key, dependency=self.dependency, repeatable=True
        )
        attach_failed(error, failure)
        self.recorded, usage, self.usage = error, self.usage or NOTHING_USED, None
        partial = "".join(self.text)[: self.run.host.services.limits.payload // 8]
        event = LLMRequestFailed(
            call=self.key, model=self.model.name, kind=failure.kind, message=fix_surrogates(failure.message),
            partial=partial, usage=usage, seconds=clock.since(self.started),
        )  # fmt: skip
        self.run.note(event, self.request_seq)
