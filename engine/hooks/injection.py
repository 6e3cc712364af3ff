"""Adding to a call what its caller should not have to carry: context, and credentials."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic import SecretStr

from stateward.engine.core.credentials import secret_words
from stateward.engine.core.messages import Request
from stateward.engine.hooks.hook import Call, Hook, Names, Proceed
from stateward.engine.loop import threads
from stateward.engine.models.history import with_system_text
from stateward.engine.models.wire import unsendable
from stateward.engine.tools.headers import injected

Headers = Mapping[str, str | SecretStr]


class InjectContext(Hook):
    """A hook that adds text to the system prompt of each model call.

    The text does not become part of the conversation. It is journalled, as every prompt is, so keep secrets out of
    it.

    Args:
        context: The text, or a function of the `Call` that returns it. The function may be async, and may return
            None to add nothing.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        TypeError: `context` is neither text nor a function.
    """

    def __init__(
        self,
        context: str | Callable[[Call], str | Awaitable[str | None] | None],
        *,
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        if not isinstance(context, str) and not callable(context):
            raise TypeError("InjectContext needs text, or a function of the call that returns text.")
        self._context = context
        self._set_scope(("model",), only, id)

    async def before(self, call: Call) -> Request | None:
        context = self._context
        text = context if isinstance(context, str) else await threads.resolved(context(call))
        if not isinstance(text, str | None):
            raise TypeError(f"the context must be text or None, not {type(text).__name__}.")
        if not text:
            return None
        request: Request = call.input
        return request.model_copy(update={"messages": with_system_text(request.messages, text)})


class InjectHeaders(Hook):
    """A hook that adds HTTP headers, such as a user's credentials, to model and tool calls.

    Models, and MCP servers over HTTP, are sent the headers. A tool of your own reads them with `call_headers(run)`.
    They are never journalled, and values of 8 characters or more are masked in failures.

    Args:
        headers: A dict of names and values, or a function of the `Call` that returns one. The function may be
            async, and a value may be a `SecretStr`.
        only: The model, provider, tool or dependency that gets the headers, or a list of them. It is required, so
            that one service's credentials do not go to another.
        id: The hook's name in the journal and on diagrams.

    Raises:
        ValueError: `only` is empty, or a header's name or value cannot be sent over HTTP.
        TypeError: `headers` is neither a dict nor a function.
    """

    def __init__(
        self,
        headers: Headers | Callable[[Call], Headers | Awaitable[Headers]],
        *,
        only: Names,
        id: str | None = None,
    ) -> None:
        if not only:
            raise ValueError("InjectHeaders(only=...) must name a model, provider, tool or dependency.")
        self._headers = headers if callable(headers) else _checked_headers(headers)
        self._set_scope(("model", "tool"), only, id)

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        given = self._headers
        headers = _checked_headers(await threads.resolved(given(call))) if callable(given) else given
        for word in secret_words(headers.values()):
            call._host.conceal(word)
        if call.point == "model":
            return await proceed(call.input.model_copy(update={"headers": call.input.headers | headers}))
        with injected(call.key, headers):
            return await proceed()


def _checked_headers(headers: Headers) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise TypeError(f"headers must be a dict of names and values, not {type(headers).__name__}.")
    plain = {name: v.get_secret_value() if isinstance(v, SecretStr) else v for name, v in headers.items()}
    if (name := unsendable(plain)) is not None:
        raise ValueError(f"header {name!r} needs a name with no spaces, and one line of ASCII as its value.")
    return plain
