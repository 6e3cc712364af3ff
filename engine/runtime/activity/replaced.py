"""In a fork that replaced a call's result: the activity runs again, and the journal answers its earlier calls.

That is how it resumes after a crash too, but here a call that had failed fails again, even if it is repeatable.
"""

import anyio

from stateward.engine.core.errors import Failure
from stateward.engine.core.vocabulary import (
    CallFailed,
    LLMRequestFailed,
    LLMResponseReceived,
    ToolCallFailed,
    ToolCallSucceeded,
)
from stateward.engine.runtime.activity.context import ActivityContext

_FIX = "Make it from events alone, or replace the activity's result."


def earlier_failure(run: ActivityContext, key: str) -> Failure | None:
    """How the call with this key failed before the activity began again, if it did."""
    work, known = run.work, run.work.calls.get(key)
    if work.replaced is None or key not in work.before_crash or not isinstance(known, CallFailed):
        return None
    more = work.replaced if work.replaced["key"] == key else {}
    return Failure(known.kind, known.message, code=more.get("code"), retry_after=more.get("retry_after"))


async def key_of_prompt(run: ActivityContext, key: str) -> str:
    """The key to answer a prompt by. One that holds the time has a new key, and must still get the replacement."""
    replaced = await _passed_over(run, key)
    replies = (LLMResponseReceived, LLMRequestFailed)
    if replaced is None or not isinstance(run.work.calls.get(replaced), replies):
        return key
    unclaimed = run.work.before_crash.difference(run.environment.repeated_keys)
    if sum(isinstance(run.work.calls.get(each), replies) for each in unclaimed) > 1:
        raise Failure(
            "bug", f"this prompt is not the original's, so the fork's replacement has no place. {_FIX}"
        )
    run.environment.mark_repeated(replaced)
    return replaced


async def require_same_call(run: ActivityContext, key: str, name: str) -> None:
    """Raise if the tool whose result was replaced is now called with other arguments."""
    known = run.work.calls.get(await _passed_over(run, key) or "")
    if isinstance(known, ToolCallSucceeded | ToolCallFailed) and known.name == name:
        problem = f"this call of {name} is not the original's, so the fork's replacement has no place."
        raise Failure("bug", f"{problem} {_FIX}")


async def _passed_over(run: ActivityContext, key: str) -> str | None:
    """The key of the replaced call, if this is a new call and the activity has not yet asked for that one."""
    if run.work.replaced is None or key in run.work.calls:
        return None
    replaced: str = run.work.replaced["key"]
    for _ in range(4):  # calls made in parallel with this one claim their own records first
        if replaced in run.environment.repeated_keys:
            return None
        await anyio.lowlevel.checkpoint()
    return replaced
