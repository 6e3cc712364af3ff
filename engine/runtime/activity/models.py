"""`run.ask`: one journalled call to a model, with its answer checked."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio
from pydantic import JsonValue

from stateward.engine.core import prompts
from stateward.engine.core.errors import Failure, NotStorable, explain
from stateward.engine.core.langchain_schemas import LangChainTool, described
from stateward.engine.core.messages import (
    NOTHING_USED,
    Message,
    Model,
    Reply,
    Request,
    Schema,
    Usage,
)
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.reasoning import split_reasoning
from stateward.engine.core.run import HasSchema, Prompt
from stateward.engine.core.text import fix_surrogates, strip_fence
from stateward.engine.core.vocabulary import LLMRequestFailed, LLMResponseReceived
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.hooks.trimming import REFUSED
from stateward.engine.loop import clock, threads
from stateward.engine.runtime import budget
from stateward.engine.runtime.activity import replaced
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.outgoing import corrected
from stateward.engine.runtime.activity.replies import (
    OutputType,
    is_text,
    output_type,
    refuse_slips,
    why_cut_off,
    without_surrogates,
)
from stateward.engine.runtime.activity.streaming import ReplyStream, is_checked, is_for_the_user
from stateward.engine.runtime.watcher import WITHHELD
from stateward.engine.tools.descriptions_in_keys import for_key

WHOLE_DESCRIPTIONS = "whole"
"""In the `detail` of a request with tools. The first release left it out, and sent only part of some docstrings."""


async def ask(
    run: ActivityContext,
    model: str | Model,
    prompt: Prompt,
    *,
    output: Any = None,
    check: Callable[[Any], object] | None = None,
    tools: Sequence[HasSchema | Schema | LangChainTool] = (),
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
    parsed = None if output is None or isinstance(output, Schema) else output_type(output)
    schemas = tuple([tool if isinstance(tool, Schema) else described(tool).schema for tool in tools])
    request, digest = run.run_state.prompts.build_request(
        messages, tools=schemas, output=parsed.schema if parsed else output, settings=settings
    )
    identity = (model.name, prompts.setup(for_key(request)), digest)
    _, key = run.call_key(*identity)
    if run.work.replaced is not None:
        key = await replaced.key_of_prompt(run, key)
        if error := replaced.earlier_failure(run, key):
            facts = {"key": key, "dependency": dependency, "repeatable": True}
            attach_failed(error, run.to_failed(error, "model", model.name, **facts))
            raise error
    call = _ModelCall(run, model, key, parsed, check, stream, bool(tools), dependency)
    if isinstance(known := run.work.calls.get(key), LLMResponseReceived):
        return await call.accept(known.reply)
    if run.run_state.rounds is not None:
        from stateward.engine.runtime.activity.feedback import with_feedback

        request = with_feedback(run, request, key, identity)
    if run.work.refusals and key in run.work.refusals:
        answer, why = run.work.refusals[key]
        refused = [Message(role="assistant", content=answer)] if answer.strip() else []
        correction = Message(role="user", content=f"{REFUSED}{why}\nAnswer again, corrected.")
        request = request.model_copy(update={"messages": (*request.messages, *refused, correction)})
    return await call.make(corrected(request, run.run_state.prompts.has_images))


@dataclass(slots=True)
class _ModelCall:
    """One call to a model, across the tries that its hooks make."""

    run: ActivityContext
    model: Model
    key: str
    output: OutputType | None
    check: Callable[[Any], object] | None
    stream: bool
    has_tools: bool
    dependency: str | None
    request_seq: int | None = None
    """Of the latest `LLMRequestSent`."""
    tries: int = 0
    chunks: ReplyStream | None = None
    """Of the latest try, if it is streamed."""
    text: str | None = None
    """The whole answer, once it has come."""
    only_reasoned: bool = False
    """Whether the model's own last reply had inline reasoning and nothing after it."""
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
                "model",
                name,
                request,
                self._perform,
                self.key,
                dependency=self.dependency,
                repeatable=True,
                model=self.model,
            )
            if not isinstance(reply, Reply):
                problem = f"a model or its hook must give a Reply, not {type(reply).__name__}."
                raise TypeError(problem + explain_namesake(type(reply), [Reply]))
            if reply is not self.reply:  # a hook made it
                reply = without_surrogates(reply)
            self.text = reply.message.content
            self._refuse_slips(reply, request)
            answer = await self.accept(reply)
            event = LLMResponseReceived(
                call=self.key,
                model=name,
                reply=reply,
                usage=self.usage or NOTHING_USED,
                seconds=clock.since(self.started),
            )
            self._record_reply(event)
        except Exception as error:
            if error is not self.recorded:
                self._record_failure(error)
            raise
        except anyio.get_cancelled_exc_class():
            if self.request_seq is not None:  # journal the part that a stream's reader may have seen
                self._record_failure(Failure("transient", "the answer was cut short, and is incomplete."))
            raise
        finally:
            if self.chunks:
                self.chunks.close()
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
            raise Failure("invalid", why_cut_off(reply.usage), code="length")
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

    def _refuse_slips(self, reply: Reply, request: Request) -> None:
        """Refuse a reply that only looks like an answer. One from the journal is not judged again."""
        if self.only_reasoned and not reply.text and is_text(reply):
            raise Failure("invalid", "it had reasoning, and no answer after it.", code="bad_output")
        refuse_slips(reply, request)

    def _record_reply(self, event: LLMResponseReceived) -> None:
        try:
            record = self.run.note(event, self.request_seq)
        except NotStorable as error:
            self.text = ""  # or the next try would be sent it
            raise Failure("invalid", f"the answer could not be recorded: {error}", code="length") from None
        if record and event.reply.message.tool_calls and event.reply.text and is_checked(self.run):
            record.detail[WITHHELD] = True

    async def _perform(self, request: Request) -> Reply:
        run, host, name = self.run, self.run.host, self.model.name
        if fence := host.journal.fence:
            await fence()
        pricing = await budget.Pricing.of(self.model, request, host.services.limits)
        await budget.reserve_call(host.budget, run.run_state.turn_used, host.services.limits)
        record = run.note(run.run_state.prompts.request_sent(self.key, name, request))
        if record is None:
            raise run.too_late(f"{name} was not asked")
        if request.tools:
            record.detail[WHOLE_DESCRIPTIONS] = True
        self.request_seq, self.started, self.text = record.seq, time.perf_counter(), None
        self.tries += 1
        if self.stream:
            is_shown = request.output is None and is_for_the_user(run)
            self.chunks = ReplyStream(run, self.key, self.tries, record.seq if is_shown else None)
        await host.journal.save()
        try:
            on_chunk = self.chunks.feed if self.chunks else None
            reply: Reply = await host.services.invoke(
                "model", name, lambda: self.model.complete(request, on_chunk)
            )
        except Exception as error:
            try:
                if isinstance(discarded := getattr(error, "usage", None), Usage) and discarded.tokens:
                    await self._spend(pricing.priced(discarded))
            finally:
                self._record_failure(error)
            raise
        if isinstance(reply, Reply):
            self.reply = reply = self._with_reasoning_apart(without_surrogates(reply))
        usage, served_by = getattr(reply, "usage", NOTHING_USED), getattr(reply, "model", None)
        used = pricing.priced(usage, served_by)
        if used.cost is None and pricing.required and isinstance(reply, Reply):
            await self._spend(used.model_copy(update={"cost": pricing.estimate(request, reply)}))
            raise pricing.no_usage()
        await self._spend(used)
        return reply

    async def _spend(self, used: Usage) -> None:
        self.usage = used if self.usage is None else self.usage + used
        if (shared := self.run.host.budget) is not None:
            await shared.spend(used)

    def _with_reasoning_apart(self, reply: Reply) -> Reply:
        split = split_reasoning(reply.text)
        if self.chunks:
            self.chunks.finish(split, reply.text)
        self.only_reasoned = split is not None and not split[1]
        if split is None:
            return reply
        reasoning = "\n\n".join(filter(None, (reply.reasoning, split[0])))
        message = reply.message.model_copy(
            update={"content": strip_fence(split[1]) if self.output else split[1]}
        )
        return reply.model_copy(update={"message": message, "reasoning": reasoning})

    def _record_failure(self, error: Exception) -> None:
        if self.chunks:
            self.chunks.close()
        failure = self.run.to_failed(
            error, "model", self.model.name, key=self.key, dependency=self.dependency, repeatable=True
        )
        attach_failed(error, failure)
        self.recorded, usage, self.usage = error, self.usage or NOTHING_USED, None
        streamed = self.chunks.text if self.chunks else ""
        partial = (streamed if self.text is None else self.text)[: self.run.host.services.limits.payload // 8]
        event = LLMRequestFailed(
            call=self.key, model=self.model.name, kind=failure.kind, message=fix_surrogates(failure.message),
            partial=partial, usage=usage, seconds=clock.since(self.started),
        )  # fmt: skip
        self.run.note_failure(event, self.request_seq, error, failure)
