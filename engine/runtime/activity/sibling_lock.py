"""Children that share a log work one at a time, in all processes, so that each sees what the others did.

The lock is an entry in the store that names a child and its state. Nobody releases it: it is free as soon as
that child has left the state or has no live owner, so a crash cannot leave it held.
"""

import json
import secrets

import anyio

from stateward.engine.core.states import Each
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Store
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.backend import ActivityHost
from stateward.engine.tools.tool import Tool

SPACE = "sibling locks"
FIRST_POLL, LONGEST_POLL = 0.005, 0.5


def is_needed(run: ActivityContext) -> bool:
    """Whether a hook or a tool of this state could stop a call because of what is in the log."""
    state = run.node.state
    if state._makes_no_calls or (isinstance(state, Each) and not state._share_log):
        return False  # the children of such an `Each` cannot read this log, and may work for a long time
    if run.node.state._tools_from is not None:  # that function reads the run too
        return True
    tools = [tool for tool in run.node.state._tools if isinstance(tool, Tool)]
    hooks = [*run.hooks, *(hook for tool in tools for hook in tool.hooks)]
    return any(tool._parameters.takes_run for tool in tools) or any(
        not getattr(hook, "observer", False) and {"tool", "state"} & set(getattr(hook, "points", ()))
        for hook in hooks
    )


async def acquire(run: ActivityContext, parent: str) -> None:
    services, store = run.host.services, run.store
    # The token makes each claim unlike any earlier one, which another process may be about to replace.
    claim, pause = json.dumps([run.id, run.state, secrets.token_hex(8)]), FIRST_POLL
    while True:
        seen = (await services.io(store.entries, SPACE, parent)).get(parent)
        if seen is not None and await _is_held(run.host, seen):
            await anyio.sleep(pause)
            pause = min(2 * pause, LONGEST_POLL)
        elif await _replace(store, parent, seen, claim):
            # `update` cannot say which run an entry is deleted with. Nobody else writes it while it is held.
            return await calls.write(store, lambda: store.put(SPACE, [Entry(parent, claim, run=parent)]))


async def _replace(store: Store, parent: str, old: str | None, new: str) -> bool:
    return new == await calls.write(
        store, lambda: store.update(SPACE, parent, lambda now: new if now == old else now)
    )


async def _is_held(host: ActivityHost, claim: str) -> bool:
    services, (holder, state, _) = host.services, json.loads(claim)
    head = None if holder == host.id else await services.io(services.store.head, holder)
    if head is None or head.status != "running" or head.state != state:
        return False
    return host.backend.is_running_here(holder) or not await services.io(services.lease.can_take, head)
