"""Children that share a log work one at a time, in all processes, so that each sees what the others did.

The lock is an entry in the store that names a child and its state. Nobody releases it: it is free as soon as
that child has left the state or has no live owner, so a crash cannot leave it held.
"""

import json
import secrets
from typing import TYPE_CHECKING

import anyio

from stateward.engine.correction.run_internals import writing
from stateward.engine.journal.store import Entry
from stateward.engine.tools.tool import Tool

if TYPE_CHECKING:
    from stateward.engine.runtime.activity.context import RunContext
    from stateward.engine.runtime.services import Services

SPACE = "sibling locks"
FIRST_POLL, LONGEST_POLL = 0.005, 0.5


def is_needed(run: "RunContext") -> bool:
    """Whether a hook or a tool of this state could stop a call because of what is in the log."""
    tools = [tool for tool in run.node.state._tools if isinstance(tool, Tool)]
    hooks = [*run.hooks, *(hook for tool in tools for hook in tool.hooks)]
    return any(tool._parameters.takes_run for tool in tools) or any(
        not getattr(hook, "observer", False) and {"tool", "state"} & set(getattr(hook, "points", ()))
        for hook in hooks
    )


async def acquire(run: "RunContext", parent: str) -> None:
    services, store = run.driver.services, run.store
    # The token makes each claim unlike any earlier one, which another process may be about to replace.
    claim, pause = json.dumps([run.id, run.state, secrets.token_hex(8)]), FIRST_POLL
    while True:
        seen = (await services.io(store.entries, SPACE, parent)).get(parent)
        if seen is not None and await _is_held(services, seen, run.id):
            await anyio.sleep(pause)
            pause = min(2 * pause, LONGEST_POLL)
        elif await _replace(services, parent, seen, claim):
            # `update` cannot say which run an entry is deleted with. Nobody else writes it while it is held.
            return await writing(store, lambda: store.put(SPACE, [Entry(parent, claim, run=parent)]))


async def _replace(services: "Services", parent: str, old: str | None, new: str) -> bool:
    store = services.store
    return new == await writing(
        store, lambda: store.update(SPACE, parent, lambda now: new if now == old else now)
    )


async def _is_held(services: "Services", claim: str, asker: str) -> bool:
    holder, state, _ = json.loads(claim)
    head = None if holder == asker else await services.io(services.store.head, holder)
    if head is None or head.status != "running" or head.state != state:
        return False
    return holder in services.live or not await services.io(services.is_free, head)
