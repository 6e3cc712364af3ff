"""A tool whose call may pause, as the parts that run before and after a pause."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from stateward.engine.core.questions import Question
from stateward.engine.tools.tool import Tool


def up_to_its_pause(tool: Tool[..., Any]) -> Tool[..., Any]:
    """The tool as it runs until it pauses: a machine only gives its first event, and a pause is not verified."""
    first = copy.copy(tool)
    if tool._machine is not None:
        first.function = functools.partial(_first_event, tool)
        first.timeout = first.verify = None
    elif (verify := tool.verify) is not None:
        first.verify = lambda args, result: isinstance(result, Question) or verify(args, result)
    return first


async def _first_event(tool: Tool[..., Any], /, **arguments: Any) -> Any:
    return tool._first_event(arguments)


def rest_of(
    tool: Tool[..., Any], arguments: dict[str, Any], rest: Callable[..., Any], acts: bool
) -> Tool[..., Any]:
    """`rest` as a tool with the options of the one that it carries on."""
    verify = tool.verify

    def verified(_: object, result: object) -> object:
        return verify is None or isinstance(result, Question) or verify(tool._namespace(arguments), result)

    made = Tool(
        rest, name=tool.name, repeatable=tool.repeatable, hooks=tool.hooks, verify=verify and verified,
        timeout=tool.timeout if acts else None, dependency=tool.dependency if acts else None,
    )  # fmt: skip
    made._questions = tool._questions
    return made
