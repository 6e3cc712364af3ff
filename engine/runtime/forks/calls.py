"""What a run's records say of its calls, for a fork that replaces the result of one."""

from collections.abc import Iterable, Sequence

from stateward.engine.core import prompts
from stateward.engine.core.builtin import holds
from stateward.engine.core.keys import derive_key, nth_key
from stateward.engine.core.messages import Request
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import (
    LLMRequestFailed,
    LLMRequestSent,
    LLMResponseReceived,
    ToolCallFailed,
    ToolCallRequested,
    ToolCallSucceeded,
)
from stateward.engine.runtime.activity.arguments import as_in_key
from stateward.engine.tools.descriptions_in_keys import for_key


def is_reply(record: Record) -> bool:
    """Whether it says how a request to a model ended."""
    return holds(record, LLMResponseReceived) or holds(record, LLMRequestFailed)


def is_result(record: Record, key: str | None = None) -> bool:
    """Whether it says how a call ended, or with `key` how that call did."""
    ends_a_call = is_reply(record) or holds(record, ToolCallSucceeded) or holds(record, ToolCallFailed)
    return record.kind == "note" and ends_a_call and key in (None, record.data["call"])


def title(record: Record) -> str:
    if not is_result(record):
        return f"the {record.type}"
    return "the model's reply" if is_reply(record) else f"the result of {record.data['name']}"


def under_way(records: Iterable[Record]) -> dict[str, Record]:
    """By key: the requests that have no result yet."""
    found = {}
    for record in records:
        if record.kind == "note" and (holds(record, ToolCallRequested) or holds(record, LLMRequestSent)):
            found[record.data["call"]] = record
        elif is_result(record):
            found.pop(record.data["call"], None)
    return found


def prompt_of(request: Record | None, records: Sequence[Record]) -> Request | None:
    """What was sent, if the record is a request to a model."""
    if request is None or not holds(request, LLMRequestSent):
        return None
    return next(prompts.requests(records, only=request.seq))[1]


def made_inside(request: Record | None, prompt: Request | None, keys: Iterable[str], most: int) -> str | None:
    """Which of these keys, each a tool call's or a state hook's, belongs to the code that made this call.

    The call's own key then derives from it, and from a count of identical calls, which is at `most` that given.
    """
    if request is None:
        return None
    data = request.data
    if prompt is None:
        identity = [data["name"], as_in_key(data["arguments"])]
    else:
        _, digest = prompts.PromptHistory().build_request(prompt.messages)
        identity = [data["model"], prompts.setup(for_key(prompt)), digest]
    for key in keys:
        base = derive_key(key, *identity)
        if data["call"] in (nth_key(base, count) for count in range(1, max(most, 1) + 1)):
            return key
    return None
