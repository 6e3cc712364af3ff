"""Builds a model from a "provider:model" name. The table and the protocols are imported only when one is named."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, cast

from pydantic import JsonValue

from stateward.engine.core.errors import StatewardError
from stateward.engine.core.foreign import PydanticAIModel, is_pydantic_ai_model
from stateward.engine.core.messages import Model

if TYPE_CHECKING:
    import httpx

    from stateward.engine.models.providers import Provider

_DEFAULT_TIMEOUT = 600.0


def model(
    name: str | Model | PydanticAIModel,
    /,
    *,
    base_url: str | None = None,
    api_key: str | Callable[[], str] | None = None,
    headers: Mapping[str, str] | None = None,
    settings: Mapping[str, JsonValue] | None = None,
    timeout: float | timedelta | None = None,
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None,
    client: httpx.AsyncClient | None = None,
    cache: bool | Literal["1h"] = False,
) -> Model:
    """Return the model that a name such as `"anthropic:claude-opus-5-5"` stands for, with options.

    The bare name will do wherever Stateward takes a model, so use this to give a URL, a key or settings. It needs
    no key and opens no connection until the first call, and the environment is read at each call.

    Args:
        name: `"provider:model"`, where the provider is `openai`, `openai-responses`, `anthropic`, `gemini`,
            `openrouter`, `ollama`, `vllm` or `llamacpp`. It may also be a pydantic-ai model, which takes only
            `headers`, `settings`, `timeout` and `cache`. A `Model` of your own takes no options, and is returned as
            it is.
        base_url: The server's URL, up to `/chat/completions`, `/responses` or `/messages`. Use it for any other
            server that speaks the provider's protocol.
        api_key: The key, or a plain function that is asked for it at each call. Without it, the key in the
            provider's environment variable is sent, **also to a custom URL**. `""` sends no key.
        headers: HTTP headers for every call. A call's own headers win.
        settings: Defaults for every call, such as `{"temperature": 0}`. A call's own settings win.
        timeout: The longest that the server may be silent, as seconds or a `timedelta`. It is 600 seconds by
            default.
        max_tokens_field: What Chat Completions calls the limit on tokens. By default it is `max_completion_tokens`
            for OpenAI's hosts and reasoning models, and `max_tokens` elsewhere.
        client: An `httpx.AsyncClient` to use in place of the built-in connection pool. You close it.
        cache: Turns on prompt caching where the provider must be asked for it. With True, an entry lasts five
            minutes from its last use, and with `"1h"` an hour.

    Raises:
        StatewardError: The name has no known provider, or an option is not valid for this model.

    Example:
        ::

            from stateward.engine import model
            from stateward.machines import assistant

            local = model("vllm:Qwen/Qwen3-8B", base_url="http://gpu.example.com:8000/v1", settings={"temperature": 0})
            machine = assistant(local, fallback="anthropic:claude-opus-5-5")
            assert local.name == "vllm:Qwen/Qwen3-8B"
    """
    if not (isinstance(name, str) or is_pydantic_ai_model(name)):
        options = base_url, api_key, headers, settings, timeout, max_tokens_field, client, cache or None
        return _check_custom_model(
            cast(Model, name), configured=any(option is not None for option in options)
        )
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise StatewardError(f"timeout must be a positive number of seconds or a timedelta, not {timeout!r}.")
    if not (api_key is None or isinstance(api_key, str) or callable(api_key)):
        raise StatewardError(
            f"api_key must be a string or a function that returns one, not a {type(api_key).__name__}."
        )
    if not all(isinstance(text, str) for pair in (headers or {}).items() for text in pair):
        raise StatewardError("headers must map strings to strings.")
    if client is not None and not (hasattr(client, "aclose") and hasattr(client, "stream")):
        raise StatewardError(f"client must be an httpx.AsyncClient, not a {type(client).__name__}.")
    if not (isinstance(cache, bool) or cache == "1h"):
        raise StatewardError(f'cache must be True, False or "1h", not {cache!r}.')
    if not isinstance(name, str):
        _refuse_connection_options(
            base_url=base_url, api_key=api_key, max_tokens_field=max_tokens_field, client=client
        )
        from stateward.engine.models.adapter.model import adapted

        return adapted(
            name,
            headers=headers or {},
            settings=settings or {},
            timeout=seconds or _DEFAULT_TIMEOUT,
            cache=cache,
        )
    from stateward.engine.models.client import HttpModel

    provider, name = _split(name)
    return HttpModel(
        provider=provider,
        model=name,
        given_url=None if base_url is None else provider.checked(str(base_url).strip(), "base_url"),
        api_key=api_key,
        headers=dict(headers or {}),
        settings=dict(settings or {}),
        timeout=seconds or _DEFAULT_TIMEOUT,
        max_tokens_field=max_tokens_field,
        cache=cache,
        client=client,
    )


def _refuse_connection_options(**options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise StatewardError(
            f"a pydantic-ai model takes no {given[0]}= here. Set that on its provider or profile."
        )


def _check_custom_model(model: Model, *, configured: bool) -> Model:
    from stateward.engine.models.catalog import EXAMPLE

    if model is None:
        raise StatewardError(
            f'the model is None. Give a name such as "{EXAMPLE}"; if it is run.deps, pass Agent(deps=...).'
        )
    if inspect.isclass(model) or not (callable(getattr(model, "complete", None)) and hasattr(model, "name")):
        what = f"the class {model.__name__}" if inspect.isclass(model) else f"this {type(model).__name__}"
        raise StatewardError(
            f'{what} is not a model. Give a name such as "{EXAMPLE}", '
            "or an object with a `name` and `async def complete(request, on_chunk=None)`."
        )
    if configured:
        raise StatewardError(
            f'{model.name!r} is a model already, and takes no options. They go with a "provider:model" name.'
        )
    return model


def _split(text: str) -> tuple[Provider, str]:
    from stateward.engine.models.catalog import FAMILIES, profile_of
    from stateward.engine.models.providers import PROVIDERS

    prefix, colon, name = (part.strip() for part in text.partition(":"))
    if prefix in PROVIDERS:
        if not name:
            raise StatewardError(f'{text!r} names no model. Write "{prefix}:" and then the model\'s name.')
        return PROVIDERS[prefix], name
    if name and (profile := profile_of(prefix.lower())).pydantic_ai_extra:
        theirs = f"{profile.pydantic_ai_name or prefix.lower()}:{name}"
        raise StatewardError(
            f"{prefix!r} is reached through pydantic-ai. Run `pip install "
            f'"stateward[pydantic-ai]" "pydantic-ai-slim[{profile.pydantic_ai_extra}]"`, '
            f"and give pydantic_ai.models.infer_model({theirs!r}) in place of the name."
        )
    import difflib

    near = difflib.get_close_matches(prefix.lower(), PROVIDERS, n=1) if colon else []
    guesses = [f"{provider}:{name}" for provider in near]
    guesses += [f"{provider}:{text}" for start, provider in FAMILIES.items() if text.startswith(f"{start}-")]
    raise StatewardError(
        f"{text!r} does not start with a provider. "
        + (f"Did you mean {guesses[0]!r}? " if guesses else "")
        + f'Write "provider:model", with one of: {", ".join(PROVIDERS)}. '
        'For any other OpenAI-compatible server, write model("openai:NAME", base_url=...). '
        'For any other provider, install "stateward[pydantic-ai]" and give one of pydantic-ai\'s models.'
    )
