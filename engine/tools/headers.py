"""Passing HTTP headers from a hook to a tool, apart from the arguments so that they are not journalled."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from stateward.engine.core.run import Run

_injected: ContextVar[tuple[str, Mapping[str, str]]] = ContextVar("stateward headers")


def call_headers(run: Run[Any]) -> dict[str, str]:
    """Inside a tool, return the HTTP headers that `InjectHeaders` has given this call.

    The dict is empty if there are none. Calls that the tool itself makes with `run.call` do not inherit them.

    Args:
        run: The tool's own `Run` parameter.
    """
    return _headers_for(run.key)


@contextlib.contextmanager
def injected(key: str, headers: Mapping[str, str]) -> Iterator[None]:
    token = _injected.set((key, {**_headers_for(key), **headers}))
    try:
        yield
    finally:
        _injected.reset(token)


def _headers_for(key: str) -> dict[str, str]:
    call, headers = _injected.get((key, {}))
    return dict(headers) if call == key else {}
