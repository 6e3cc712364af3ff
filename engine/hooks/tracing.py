"""OpenTelemetry spans, named as the GenAI semantic conventions name them."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.messages import Message, Reply, Request
from stateward.engine.core.vocabulary import HookActed
from stateward.engine.hooks.chain import failure_in
from stateward.engine.hooks.hook import POINTS, Call, Hook, Part, Point, Proceed
from stateward.engine.hooks.redaction import SECRETS_ONLY, Redact
from stateward.engine.loop import threads
from stateward.engine.models.catalog import profile_of
from stateward.engine.models.servers import url_of

_OPERATIONS = {"run": "invoke_agent", "model": "chat", "tool": "execute_tool"}
_FINISH_REASONS = {"tool_calls": "tool_call", "refusal": "content_filter"}
_PORTS = {"http": 80, "https": 443}
_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")


class Tracing(Hook):
    """A hook that makes OpenTelemetry spans, named by the GenAI semantic conventions.

    There is a span for each run, working state and call, and for each hook that is listed after this one. So list
    it first. It is an observer, and never stops a call.

    Args:
        provider: The `TracerProvider` that gets the spans. By default it is the global one.
        content: Whether spans include prompts, arguments, results and the messages of failures.
        redact: What to mask in that content. Credentials are always masked, and `Redact()` masks personal data too.
        points: The kinds of call to trace. By default, all of them.
        id: The hook's name in the journal and on diagrams.
    """

    observer = True

    def __init__(
        self,
        provider: TracerProvider | None = None,
        *,
        content: bool = False,
        redact: Redact = SECRETS_ONLY,
        points: Sequence[Point] = POINTS,
        id: str | None = None,
    ) -> None:
        self._tracer = trace.get_tracer("stateward", tracer_provider=provider)
        self._content, self._redact = content, redact
        self._set_scope(points, None, id)

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        name, attributes = _name_and_attributes(call)
        kind = SpanKind.CLIENT if call.point == "model" else SpanKind.INTERNAL
        # The SDK would record an exception's raw message, which may hold a credential.
        with self._tracer.start_as_current_span(
            name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            if not span.is_recording():
                return await proceed()
            call._tracer = _HookSpans(self._tracer, span)
            self._add_content(span, call, call.input, "input.messages", "tool.call.arguments")
            try:
                result = await proceed()
            except Exception as error:
                self._set_error(span, call, call.failure_of(error))
                raise
            except BaseException:
                span.set_attribute("stateward.interrupted", True)
                raise
            span.set_attributes(_without_none(_result_attributes(call, result)))
            self._add_content(span, call, result, "output.messages", "tool.call.result")
            if failure := failure_in(call, result):
                self._set_error(span, call, failure)
            return result

    def _set_error(self, span: Span, call: Call, failure: Failed) -> None:
        span.set_attribute("error.type", failure.code or failure.kind)
        span.set_attribute("stateward.failure.kind", failure.kind)
        message = self._redact._report(call, failure.message) if self._content else failure.kind
        span.set_status(StatusCode.ERROR, str(message))

    def _add_content(self, span: Span, call: Call, value: Any, model_key: str, tool_key: str) -> None:
        if not self._content or call.point not in ("model", "tool"):
            return
        if isinstance(value, Request):
            value = [_genai_message(message) for message in value.messages]
        elif isinstance(value, Reply):
            value = [_genai_message(value.message) | {"finish_reason": _finish_reason(value)}]
        name = model_key if call.point == "model" else tool_key
        span.set_attribute(f"gen_ai.{name}", json.dumps(self._redact._report(call, value)))


class _HookSpans:
    """The `Tracer` that makes a span of each hook inside `Tracing`, under the span of the call."""

    def __init__(self, tracer: trace.Tracer, call_span: Span) -> None:
        self._tracer, self._call_span = tracer, call_span

    async def call_in_span(self, hook: Hook, part: Part, *arguments: Any) -> Any:
        attributes = {"stateward.hook.id": hook.id, "stateward.hook.part": part}
        span = self._tracer.start_span(f"hook {hook.id}", attributes=attributes)
        # What happens inside a wrap is the call's work, so the call's span stays its parent.
        current = self._call_span if part == "wrap" else span
        try:
            with trace.use_span(current, record_exception=False, set_status_on_exception=False):
                return await threads.resolved(getattr(hook, part)(*arguments))
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            span.end()

    def add_event(self, event: HookActed) -> None:
        if self._call_span.is_recording():
            self._call_span.add_event(f"hook {event.action}", {"stateward.hook.id": event.hook})


def _name_and_attributes(call: Call) -> tuple[str, dict[str, Any]]:
    run, name = call.run, call.name
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": _OPERATIONS.get(call.point),
        "gen_ai.conversation.id": run.id,
        "stateward.state": run.state,
        "stateward.attempt": run.attempt,
        "stateward.dependency": call.dependency,
    }
    if call.point == "run":
        attributes |= {"gen_ai.agent.name": name, "stateward.event": type(call.input).__tag__}
    elif call.point == "tool":
        attributes |= {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.key,
            "gen_ai.tool.type": "function",
        }
    elif call.point == "model":
        provider, _, model = name.partition(":")
        name, settings = model or name, call.input.settings
        attributes |= {f"gen_ai.request.{setting}": settings.get(setting) for setting in _SETTINGS}
        attributes |= {
            "gen_ai.provider.name": profile_of(provider).otel_name or provider,
            "gen_ai.request.model": name,
            "gen_ai.output.type": "json" if call.input.output else "text",
        }
        if url := url_of(call._model):
            server = urlsplit(url)
            attributes |= {
                "server.address": server.hostname,
                "server.port": server.port or _PORTS.get(server.scheme),
            }
    return f"{_OPERATIONS.get(call.point, call.point)} {name}", _without_none(attributes)


def _result_attributes(call: Call, result: Any) -> dict[str, Any]:
    if call.point == "run":
        return {"stateward.status": result, "stateward.state": call.run.state}
    if not isinstance(result, Reply) or call.point != "model":
        return {"stateward.event": result.__tag__} if isinstance(result, Event) else {}
    usage = result.usage
    return {
        "gen_ai.response.id": result.id,
        "gen_ai.response.model": result.model,
        "gen_ai.response.finish_reasons": [_finish_reason(result)],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }


def _finish_reason(reply: Reply) -> str:
    return _FINISH_REASONS.get(reply.finish, reply.finish)


def _without_none(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _genai_message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id, "response": message.content})
    elif message.content:
        parts.append({"type": "text", "content": message.content})
    parts += [{"type": "document", "name": d.name, "mime_type": d.media_type} for d in message.documents]
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return {"role": message.role, "parts": parts}
