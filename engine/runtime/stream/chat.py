"""`Archive.stream`: reading a chat, and waiting for more."""

from collections.abc import AsyncGenerator, Callable

import anyio

from stateward.engine.core.arguments import check_id
from stateward.engine.journal.store import Store
from stateward.engine.runtime.stream.reader import Reader
from stateward.engine.runtime.watcher import StoreWatcher
from stateward.engine.updates import Update


async def stream(
    store: Store, watcher: StoreWatcher, scrub: Callable[[str], str], id: str, after: str | None, until: str
) -> AsyncGenerator[Update, None]:
    if until not in ("ended", "rest", "now"):
        raise ValueError(f'until={until!r:.80} must be "ended", "rest" or "now".')
    with watcher.following() as follower:
        reader = Reader(store, check_id(id), follower, scrub)
        await reader.open(after)
        while True:
            for update in await reader.read():
                yield update
            if reader.is_behind:
                await anyio.lowlevel.checkpoint()
            elif until == "now" or (reader.rest and (until == "rest" or reader.rest.ended)):
                return
            else:
                await follower.wait()
