"""Messages between runs, on Temporal. They wait in the store, as they do locally, and a signal only says to look.

So a signal that is repeated does no harm. One that is lost with its sender is made good by the workers' polling.
"""

import functools
import json
import math
from collections.abc import Awaitable, Callable

import anyio

from stateward.engine.core.errors import StatewardError
from stateward.engine.journal import messages
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.services import Services
from stateward.engine.temporal.wire import Mail, WireEnvelope

POLL_SECONDS = 1.0
REPEAT_SECONDS = 60.0
"""A run whose messages still wait is told again after this long, in case it has lost its workflow."""


async def read(services: Services, known: Mail) -> Mail:
    """The run's messages, other than those that its workflow has."""
    store, run = services.store, known.run

    def wrap(number: int, body: str) -> WireEnvelope:
        data = json.loads(body)
        # A workflow knows only the keys since its snapshot.
        event = None if store.seen(run, data["sender"]["key"]) else data["event"]
        return WireEnvelope(
            run, f"mail {number}", "message", event, data["sender"], awaited=False, stored_id=number
        )

    def find() -> list[WireEnvelope]:
        waiting = messages.waiting_for(store, run)
        return [wrap(number, waiting[number]) for number in sorted(waiting.keys() - set(known.ids))]

    return Mail(run, envelopes=await services.io(find))


async def poll(services: Services, tell: Callable[[str], Awaitable[None]]) -> None:
    """Tell each run that has messages, once for each new message. It goes on until it is cancelled."""
    told: dict[tuple[str, int], float] = {}

    async def tell_or_retry(run: str, newest: int) -> None:
        try:
            await tell(run)
        except StatewardError as error:
            logger.warning("run %r has messages that it cannot take for now: %s", run, error)
            told[run, newest] = anyio.current_time() + 5 * POLL_SECONDS

    async with anyio.create_task_group() as group:
        while True:
            try:
                found = await services.io(services.store.newest_messages, services.machine.name)
            except StatewardError as error:
                logger.debug("cannot look for messages: %s", error)
            else:
                now = anyio.current_time()
                told = {item: told.get(item, -math.inf) for item in found.items()}
                for item in [item for item, again_at in told.items() if again_at <= now]:
                    told[item] = now + REPEAT_SECONDS
                    group.start_soon(functools.partial(tell_or_retry, *item))
            await anyio.sleep(POLL_SECONDS)
