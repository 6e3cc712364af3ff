"""Checking and making a model's tool calls."""

from collections.abc import Callable, Iterable
from typing import Any

from stateward.engine import Failed, Failure, Message, Run, Tool, ToolCall, tool
from stateward.machines.assistants.conversation import IN_DOUBT
from stateward.machines.assistants.events import ToolAnswered, answered
from stateward.machines.assistants.odd_json import problem_in
from stateward.machines.assistants.results import MAX_RESULT, cut

_MAX_PROBLEM = 20_000
"""Characters in what is said of a bad call, which quotes names that the model wrote."""


class Toolbox:
    """An assistant's tools, by name. The model is sent at most `max_result` characters of each result."""

    def __init__(self, tools: Iterable[Callable[..., Any]], max_result: int = MAX_RESULT) -> None:
        self.max_result = max_result
        if callable(tools):
            raise TypeError(f"tools= takes a list. Write tools=[{getattr(tools, '__name__', '...')}].")
        made: list[Tool[..., Any]] = [given if isinstance(given, Tool) else tool(given) for given in tools]
        self._named: dict[str, Tool[..., Any]] = {}
        for each in made:
            if self._named.setdefault(each.name, each) is not each:
                raise ValueError(f"two tools are called {each.name!r}. Give one @tool(name=...).")
        self.tools = list(self._named.values())

    def parse(self, name: str, arguments: str) -> tuple[Tool[..., Any], dict[str, Any]]:
        """The tool and its validated arguments, or `Failure("invalid")` saying what is wrong."""
        if name not in self._named:
            known = f"The tools are: {', '.join(self._named)}." if self._named else "There are no tools."
            raise Failure("invalid", f"there is no tool called {name[:200]!r}. {known}")
        parsed = self._named[name].parse(arguments)
        if problem := problem_in(arguments):  # a parameter of `Any` takes these
            raise Failure("invalid", f"bad arguments for {name}: {problem}", code="bad_arguments")
        return self._named[name], parsed

    def decoded(self, message: Message) -> Message:
        """The reply with its calls' arguments as they will run, which is how they are shown and compared."""
        calls = []
        for call in message.tool_calls:
            meant = self._named[call.name]._as_meant(call.arguments) if call.name in self._named else None
            calls.append(call if meant is None else call.model_copy(update={"arguments": meant}))
        return message.model_copy(update={"tool_calls": tuple(calls)})

    def problem_with(self, call: ToolCall) -> str | None:
        try:
            self.parse(call.name, call.arguments)
        except Failure as failure:
            return cut(failure.message, _MAX_PROBLEM)
        return None


async def perform(
    run: Run[Any],
    index: int,
    call: ToolCall,
    chosen: Tool[..., Any],
    arguments: dict[str, Any],
    *,
    max_result: int,
) -> ToolAnswered | Failed:
    """Make the call. Errors become results for the model, except bugs and limits, which are returned as `Failed`."""
    try:
        _, told = await run._call_for_model(chosen, arguments)  # type: ignore[attr-defined]
    except Exception as error:
        failure = run.failure_of(error)
        if failure.kind in ("bug", "exhausted"):
            return failure
        # A soft failure from a hook means that the call returned, and then its result was refused.
        if failure.kind == "unknown" or (failure.kind == "soft" and failure.source == "hook"):
            return answered(index, call, "unknown", f"Error: {cut(failure.message, max_result)} {IN_DOUBT}")
        return answered(index, call, "error", f"Error: {cut(failure.message, max_result)}")
    return answered(index, call, "ok", cut(told.content, max_result), told)


def fatal_failure(results: Iterable[ToolAnswered | Failed]) -> Failed | None:
    """The failure that stops the turn, if there is one. A bug takes priority."""
    failures = [
        result
        if isinstance(result, Failed)
        else Failed(
            kind="unknown",
            source="tool",
            name=result.name,
            message=f"{result.name} was called with {result.arguments}, and whether it took effect is not known.",
        )
        for result in results
        if isinstance(result, Failed) or result.ending == "unknown"
    ]
    return min(failures, key=lambda failure: failure.kind != "bug") if failures else None
