"""Checking and making a model's tool calls."""

import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

from stateward.engine import Failed, Failure, Message, Run, Tool, ToolCall, tool
from stateward.machines.assistants.endings import IN_DOUBT
from stateward.machines.assistants.events import Ending, ToolAnswered, answered
from stateward.machines.assistants.odd_json import problem_in
from stateward.machines.assistants.offers import Tools, gives_tools, result_before_crash
from stateward.machines.assistants.results import MAX_RESULT, cut
from stateward.machines.assistants.run_internals import internals

_BUG = "Error: the tool broke, through no fault of the call."
_MAX_PROBLEM = 20_000
"""Characters in what is said of a bad call, which quotes names that the model wrote."""


class Toolbox:
    """An assistant's tools, by name. The model is sent at most `max_result` characters of each result."""

    def __init__(self, tools: Tools, max_result: int = MAX_RESULT) -> None:
        self.max_result = max_result
        self.function: Callable[[Run[Any]], Any] | None = None
        """What gives the tools, if they depend on the run. Then this toolbox is empty, and `on_offer` has them."""
        if callable(tools):
            if not gives_tools(tools):
                raise TypeError(
                    f"tools= takes a list. Write tools=[{getattr(tools, '__name__', '...')}]. "
                    "A function that chooses the tools takes only the Run, and returns a list of them."
                )
            self.function, tools = tools, ()
        elif not isinstance(tools, Iterable):
            raise TypeError(f"tools= takes a list. Write tools=[{tool(tools).name}].")  # `tool` may say more
        made: list[Tool[..., Any]] = [given if isinstance(given, Tool) else tool(given) for given in tools]
        self._named: dict[str, Tool[..., Any]] = {}
        for each in made:
            if self._named.setdefault(each.name, each) is not each:
                raise ValueError(f"two tools are called {each.name!r}. Give one @tool(name=...).")
        self.tools = list(self._named.values())

    async def on_offer(self, run: Run[Any], among: Collection[str] | None = None) -> "Toolbox":
        """The tools that may be called now. With `among`, only those that were also on offer earlier."""
        if self.function is None:
            return self
        given = self.function(run)
        given = await given if inspect.isawaitable(given) else given
        listed: list[Any] = list(given) if isinstance(given, Iterable) else [None]
        if any(each is None or isinstance(each, str) for each in listed):
            name = getattr(self.function, "__name__", "the function")
            raise TypeError(f"{name}, given as tools=, must return a list of tools, not {given!r:.100}.")
        offered = [each for each in Toolbox(listed).tools if among is None or each.name in among]
        if pausing := [each.name for each in offered if each._may_pause]:
            raise TypeError(
                f"{pausing[0]} is a sub-agent or asks a question, so it needs states in the table, and a function "
                "cannot offer it. Give tools= a list, and hold it back with only_if or in another Turn."
            )
        return Toolbox(offered, self.max_result)

    def __contains__(self, name: str) -> bool:
        return name in self._named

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
        is_changed = tuple(calls) != message.tool_calls
        return message.model_copy(update={"tool_calls": tuple(calls)}) if is_changed else message

    def problem_with(self, call: ToolCall) -> str | None:
        if self.function is not None:  # only `on_offer` can tell
            return None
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
        _, told = await internals(run)._call_for_model(chosen, arguments)
    except Exception as error:
        return answer_of_error(run, index, call, chosen, error, max_result)
    return answer_of_result(index, call, told, max_result)


def answer_of_error(
    run: Run[Any], index: int, call: ToolCall, chosen: Tool[..., Any], error: Exception, max_result: int
) -> ToolAnswered | Failed:
    failure = run.failure_of(error)
    if failure.kind == "bug":  # in case the chat goes on. What was raised is not for the model to see
        ending: Ending = "error" if chosen.repeatable else "unknown"
        run.emit(answered(index, call, ending, _BUG if chosen.repeatable else f"{_BUG} {IN_DOUBT}"))
    if failure.kind in ("bug", "exhausted"):
        return failure
    # A soft failure from a hook means that the call returned, and then its result was refused.
    if failure.kind == "unknown" or (failure.kind == "soft" and failure.source == "hook"):
        return answered(index, call, "unknown", f"Error: {cut(failure.message, max_result)} {IN_DOUBT}")
    return answered(index, call, "error", f"Error: {cut(failure.message, max_result)}")


def answer_of_result(index: int, call: ToolCall, told: Message, max_result: int) -> ToolAnswered:
    result = answered(index, call, "ok", cut(told.content, max_result), told)
    return result.model_copy(update={"event_call": told.call_id}) if told.call_id else result


async def perform_approved(
    run: Run[Any], toolbox: Toolbox, index: int, call: ToolCall
) -> ToolAnswered | Failed:
    """Make a call that has been approved, unless its tool is no longer on offer."""
    offer = await toolbox.on_offer(run)
    if offer is not toolbox and (problem := offer.problem_with(call)):
        not_made = answered(index, call, "error", f"Error: it was approved, but not made: {problem}")
        return result_before_crash(run.log, index, [call], call, offer.max_result) or not_made
    return await perform(
        run, index, call, *offer.parse(call.name, call.arguments), max_result=offer.max_result
    )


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
