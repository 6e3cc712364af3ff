"""One call to a pydantic-ai model, which is made once and on asyncio."""

import contextvars
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import anyio
from pydantic_ai import direct, models
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from stateward.engine.core.errors import Failure, StatewardError
from stateward.engine.core.foreign import PydanticAIModel, name_of_model
from stateward.engine.core.messages import Reply, Request
from stateward.engine.loop.asyncio_bridge import on_asyncio
from stateward.engine.models.adapter import prompts, replies
from stateward.engine.models.adapter.failures import failure_from
from stateward.engine.models.adapter.streams import OnChunk, cancelled_while_waiting, relayed
from stateward.engine.models.attachments import with_files_sorted
from stateward.engine.models.catalog import profile_of
from stateward.engine.models.results import CUT_OFF, NO_MESSAGES, finished, without_credentials
from stateward.engine.models.servers import host_of
from stateward.engine.models.settings import Cache, chosen_tool, normalised
from stateward.engine.models.wire import Json

_in_a_call = contextvars.ContextVar("stateward is calling a model", default=False)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class AdaptedModel:
    """A `Model` that asks one of pydantic-ai's. That object and its client can still be used as before."""

    wrapped: models.Model
    headers: Mapping[str, str]
    settings: Json
    timeout: float
    cache: Cache

    @property
    def name(self) -> str:
        return name_of_model(self.wrapped)

    @property
    def base_url(self) -> str | None:
        return self.wrapped.base_url

    def __repr__(self) -> str:
        return f"model(<{type(self.wrapped).__name__} {self.name!r}>)"

    async def complete(self, request: Request, on_chunk: OnChunk | None = None) -> Reply:
        if not request.messages:
            raise Failure("permanent", f"{self.name}: {NO_MESSAGES}", code="bad_request")
        objection = functools.partial(prompts.objection, self.wrapped)
        messages = with_files_sorted(request.messages, self.name, objection)
        request = request.model_copy(update={"messages": messages})

        async def answer(put: OnChunk | None) -> Reply:
            redact = functools.partial(self._redact, request=request)
            return finished(await self._result(request, put), request, self.name, redact)

        if on_chunk is None:
            return await on_asyncio(lambda: answer(None))
        with relayed(on_chunk) as put:
            reply = await on_asyncio(lambda: answer(put))
        return reply

    async def _result(self, request: Request, on_chunk: OnChunk | None) -> Reply | Failure:
        """The failure is returned, so that the SDK's exception, which may quote a key, is in no traceback."""
        _in_a_call.set(True)  # this is a task of its own
        host = host_of(self.base_url)
        origin = f"pydantic-ai {self.name}@{host}"
        try:
            with anyio.move_on_after(self.timeout) as silence:
                response = await cancelled_while_waiting(
                    self._response(request, origin, host, on_chunk, silence)
                )
        except Exception as error:
            if (failure := failure_from(error, is_remote=self.base_url is not None)) is None:
                raise
            return failure
        if silence.cancelled_caught:
            problem = f"the server was silent for {self.timeout:g} s. For a slow model, raise timeout=."
            return Failure("transient", problem, code="timeout")
        if self._was_cut_off(response, streamed=on_chunk is not None):
            return Failure("transient", CUT_OFF, code="cut_off")
        return replies.reply_from(response, origin)

    async def _response(
        self, request: Request, origin: str, host: str, on_chunk: OnChunk | None, silence: anyio.CancelScope
    ) -> ModelResponse:
        profile = profile_of(self.wrapped.system, host, self.wrapped.model_name)
        messages, parameters = prompts.prompt_for(self.wrapped, request, origin, profile)
        settings = self._settings(request, normalised({**self.settings, **request.settings}, profile, False))
        options: Json = {
            "model_settings": settings,
            "model_request_parameters": parameters,
            "instrument": False,
        }
        if on_chunk is None or not self._streams:
            response = await direct.model_request(self.wrapped, messages, **options)
            if profile.hides_failed_calls and response.finish_reason == "error":
                return replies.failed_call(response)
            for chunk in filter(None, map(replies.chunk_of, response.parts)):
                if on_chunk:
                    on_chunk(chunk)
            return response
        async with direct.model_request_stream(self.wrapped, messages, **options) as stream:
            failed_calls = replies.failed_calls_in(stream) if profile.hides_failed_calls else []
            async for event in stream:
                silence.deadline = anyio.current_time() + self.timeout
                if piece := replies.chunk_in(event):
                    on_chunk(piece)
        return replies.failed_call(stream.get()) if failed_calls else stream.get()

    def _settings(self, request: Request, given: Json) -> ModelSettings:
        """The settings under pydantic-ai's names, with its SDK's retries off."""
        settings = {name: value for name, value in given.items() if value is not None}
        if stop := settings.pop("stop", None):
            settings["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if effort := settings.pop("reasoning_effort", None):
            settings["thinking"] = False if effort == "none" else effort
        if name := chosen_tool(settings.get("tool_choice")):
            settings["tool_choice"] = [name]
        if not request.tools:
            settings.pop("tool_choice", None)
            settings.pop("parallel_tool_calls", None)
        if self.cache:
            settings.setdefault("cache", self.cache)
        headers = {
            **(self.wrapped.settings or {}).get("extra_headers", {}),
            **settings.get("extra_headers", {}),
            **self.headers,
            **request.headers,
        }
        unsupported = self._innermost.unsupported_settings
        if "max_retries" not in unsupported:  # as in every SDK that is built on httpx
            settings["max_retries"] = 0
            # A connection left in the SDK's pool belongs to this event loop, and would break a call on any other.
            if "extra_headers" not in unsupported and "connection" not in map(str.lower, headers):
                headers["connection"] = "close"
        if headers:
            settings["extra_headers"] = headers
        # boto3 has no setting for one call, but it asks its event handlers.
        if events := getattr(getattr(self._client, "meta", None), "events", None):
            events.register_first("needs-retry.bedrock-runtime", _no_retry_in_a_call, unique_id="stateward")
        return cast(ModelSettings, settings)

    def _was_cut_off(self, response: ModelResponse, *, streamed: bool) -> bool:
        """To pydantic-ai, a stream that closes early is a whole reply. Only its lack of a finish reason tells."""
        if self.base_url is None or (response.provider_details or {}).get("finish_reason"):
            return False
        if streamed and profile_of(self.wrapped.system).omits_finish_reason:
            return not response.usage.output_tokens
        if response.finish_reason is None:
            return response.state != "suspended"
        invents_one = any(base.__name__ == "OpenAIChatModel" for base in type(self._innermost).__mro__)
        return streamed and invents_one and response.finish_reason != "content_filter"

    def _redact(self, text: str, request: Request) -> str:
        """Hide the credentials that servers quote in errors."""
        client = getattr(self._client, "_api_client", self._client)  # Google's keeps its key a level down
        values = (getattr(client, "api_key", None), *{**self.headers, **request.headers}.values())
        return without_credentials(text, (value for value in values if isinstance(value, str)))

    @property
    def _innermost(self) -> models.Model:
        model = self.wrapped
        while isinstance(model, WrapperModel):
            model = model.wrapped
        return model

    @property
    def _client(self) -> Any:
        return getattr(self._innermost, "client", None)

    @property
    def _streams(self) -> bool:
        """Cohere's does not, nor does a `FunctionModel` that has only a plain function."""
        model = self._innermost
        has_method = type(model).request_stream is not models.Model.request_stream
        return has_method and getattr(model, "stream_function", True) is not None


def adapted(
    model: PydanticAIModel,
    *,
    headers: Mapping[str, str],
    settings: Mapping[str, Any],
    timeout: float,
    cache: Cache,
) -> AdaptedModel:
    assert isinstance(model, models.Model)
    result = AdaptedModel(
        wrapped=model, headers=dict(headers), settings=dict(settings), timeout=timeout, cache=cache
    )
    if isinstance(result._innermost, FallbackModel):
        raise StatewardError(
            "a FallbackModel would change models where the journal cannot show it. Give its first model, "
            "and the next as fallback= or in a state of its own."
        )
    return result


def _no_retry_in_a_call(**_: object) -> bool | None:
    """botocore takes the first answer that is not None, so the client's other calls are retried as before."""
    return False if _in_a_call.get() else None
