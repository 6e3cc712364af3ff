"""JSON from a model that parses, but that an event could not hold."""

import json
import math
import re
from typing import Any

from stateward.engine import Failure, FinalResponseReady, Run
from stateward.machines.assistants.run_internals import internals

MAX_DEPTH = 100
_MAY_NOT_BE_FINITE = re.compile(r"NaN|Infinity|\d[eE]")


def require_storable(run: Run[Any], answer: FinalResponseReady) -> None:
    """Refuse a typed answer if what the model wrote keeps it from being stored. A type that never could be is a bug."""
    problem, payload = problem_in(answer.content), internals(run)._payload_limit
    if problem is None and len(answer.content) < payload // 16:
        return
    text = answer.model_dump_json(by_alias=True, round_trip=True, warnings=False)
    if problem and not _reads_back(answer, text):
        raise Failure("invalid", problem, code="bad_output")
    if len(text.encode()) > payload:
        raise Failure("invalid", "it is too long.", code="bad_output")


def _reads_back(answer: FinalResponseReady, text: str) -> bool:
    try:
        read_back = type(answer).model_validate_json(text, by_alias=True, by_name=True)
    except ValueError:
        return False
    return read_back == answer or repr(read_back) == repr(answer)  # NaN is not equal to itself


def problem_in(text: str) -> str | None:
    """What is wrong with it, in words for the model. Text that is not JSON at all is for its parser to refuse."""
    if len(text) <= 2 * MAX_DEPTH and not _MAY_NOT_BE_FINITE.search(text):
        return None
    try:
        level = [json.loads(text, parse_int=str)]
    except (ValueError, RecursionError):
        return None
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(value, float) and not math.isfinite(value) for value in level):
            return "every number must be finite."
        containers = (value for value in level if isinstance(value, dict | list))
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return None
    return f"it may be nested {MAX_DEPTH} levels deep at most."
