"""The assistant as the command line's target."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import stateward.engine
from stateward.engine import (
    App,
    BadInput,
    Failed,
    FinalResponseReady,
    Input,
    Machine,
    Outcome,
    UserQueryReceived,
)
from stateward.machines.assistants.events import HandedOver
from stateward.machines.assistants.machine import assistant

_ANY_MODEL = "ollama:unnamed"
"""The table is the same whatever the model, so it can be drawn and checked without one."""


def app(
    *,
    model: str | None = None,
    base_url: str | None = None,
    system: str | None = None,
    tools: str | None = None,
    fallback: str | None = None,
    max_tokens: int | None = None,
    chat: bool = True,
) -> App:
    """An assistant. An INPUT is the text of a query. `tools` is module:name, of a tool or a list of them."""

    def read(text: str) -> Iterator[Input | BadInput]:
        if model is None:
            yield BadInput("the assistant needs a model. Pass one, such as --model ollama:qwen3.")
        elif not text.strip():
            yield BadInput("the query is empty.")
        else:
            yield Input(UserQueryReceived(content=text))

    settings = None if max_tokens is None else {"max_tokens": max_tokens}
    machine = assistant(
        stateward.engine.model(model or _ANY_MODEL, base_url=base_url, settings=settings),
        tools=() if tools is None else _tools(tools),
        system=system,
        fallback=fallback and stateward.engine.model(fallback, settings=settings),
        chat=chat,
    )
    return App(machine, read=read, describe=describe)


def describe(outcome: Outcome) -> Iterator[str]:
    event = outcome.event
    if isinstance(event, FinalResponseReady):
        yield event.content
    elif isinstance(event, Failed):
        yield f"{event.name or event.state} failed with {event.error or event.kind}: {event.message}"
    elif isinstance(event, HandedOver):
        yield f"Stopped with no answer ({event.kind}): {event.reason}"
        for result in event.results:
            yield f"So far, {result.name} {result.arguments} gave: {result.content[:500]}"


def _tools(name: str) -> list[Callable[..., Any]]:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    found = pkgutil.resolve_name(name)
    tools = list(found) if isinstance(found, list | tuple) else [found]
    # Neither a machine nor a LangChain tool is callable.
    if not all(
        callable(each) or isinstance(each, Machine) or hasattr(each, "tool_call_schema") for each in tools
    ):
        raise ValueError(f"{name} is not a tool or a list of tools. Write --set tools=module:name.")
    return tools
