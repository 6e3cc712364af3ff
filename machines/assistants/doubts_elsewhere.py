"""Calls in doubt in a chat that has sub-agents, where no one conversation knows of them all.

They are in the conversation of the chat's outermost run, or in the journals of its sub-agents. A sub-agent that has
ended with none is not read again. The whole chat is read only for a call that matches one, to see if it is settled.
"""

import json
from collections.abc import Callable
from typing import Any

from stateward.engine import Run, ToolCallPaused, fold
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.events import NoCallInDoubt
from stateward.machines.assistants.run_internals import CallMade, internals


async def is_in_doubt(run: Run[Any], name: str, is_same: Callable[[str], bool], is_so_here: bool) -> bool:
    """Whether a call in the chat is in doubt, of this tool and with arguments that `is_same` accepts as JSON text.

    `is_so_here` is what the run's own conversation says.
    """
    top = await internals(run)._chat_top()
    if top is None:
        return is_so_here

    def matches(call: CallMade) -> bool:
        forms = (each for each in (call.arguments, call.asked) if each is not None)
        return call.name == name and any(is_same(json.dumps(each)) for each in forms)

    earlier = top.log.fold(_subagent_runs)
    below = await _in_doubt_in(run, [*earlier.values(), *top.children])
    above = (text for tool, text in conversation_in(top.log).made.in_doubt.values() if tool == name)
    if not (is_so_here or any(map(matches, below)) or any(map(is_same, above))):
        return False
    if any(map(matches, internals(run)._calls_so_far())):
        return False  # it was made before a crash, so to ask a person would get it made twice
    made = [call for call in (*below, *await internals(run)._calls_in([top.id])) if matches(call)]
    since = max((call.ended for call in made if call.progress == "in doubt"), default=None)
    return since is None or not any(call.progress == "done" and call.began >= since for call in made)


async def forget_subagents_without_doubts(run: Run[Any]) -> None:
    """Call it between replies, when the run's sub-agents have all ended."""
    top = await internals(run)._chat_top()
    if top is None or top.id != run.id:
        return
    clear = [key for key, id in run.log.fold(_subagent_runs).items() if not await _in_doubt_in(run, [id])]
    if clear:
        run.emit(NoCallInDoubt(calls=tuple(clear)))


async def _in_doubt_in(run: Run[Any], ids: list[str]) -> list[CallMade]:
    calls = await internals(run)._calls_in(list(dict.fromkeys(ids))) if ids else ()
    return [call for call in calls if call.progress == "in doubt"]


@fold(ToolCallPaused, NoCallInDoubt, start={})
def _subagent_runs(runs: dict[str, str], event: ToolCallPaused | NoCallInDoubt) -> dict[str, str]:
    """By key: the runs of the calls of sub-agents that may have a call in doubt."""
    if isinstance(event, NoCallInDoubt):
        return {key: id for key, id in runs.items() if key not in event.calls}
    return runs if event.question else {**runs, event.call: event.run}
