"""Telling that two calls are the same, however their arguments were written."""

import json
from typing import Any

from stateward.engine.core.errors import Failure
from stateward.engine.core.rules.ledger import comparable, numbers_as_text
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.tools.tool import Tool


def identity_of_call(run: ActivityContext, tool: Tool[..., Any], arguments: str) -> str | None:
    """Equal for two JSON texts that give the tool the same values, as `per=` compares them. None if it is invalid.

    A default that is new each time, such as an id or the time, is left out.
    """
    try:
        values, again = (
            run.show_arguments(comparable(tool._parameters.with_defaults(tool.parse(arguments))))
            for _ in range(2)
        )
    except Failure:
        return None
    return json.dumps([tool.name, numbers_as_text(_stable(values, again))], sort_keys=True)


def _stable(one: Any, other: Any) -> Any:
    """What the two have in common."""
    if isinstance(one, dict) and isinstance(other, dict):
        return {name: _stable(part, other.get(name)) for name, part in one.items()}
    if isinstance(one, list) and isinstance(other, list):
        return list(map(_stable, one, other))
    return one if one == other else None
