"""`Archive`: the runs in a store, for reading and managing without their machine."""

import functools
import io
import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import anyio

from stateward.engine.core.arguments import check_id
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import MachineChanged, StoreError
from stateward.engine.core.machine import Machine
from stateward.engine.core.messages import Chunk
from stateward.engine.core.records import ENDED, Record, Status
from stateward.engine.correction import sample_buffer
from stateward.engine.correction.scrub import Scrubber
from stateward.engine.journal import Location, calls, open_store
from stateward.engine.journal.filters import Moment, make_query
from stateward.engine.journal.status import current, current_head, current_heads
from stateward.engine.journal.store import PAGE, Head, Query, Store, not_found
from stateward.engine.loop import clock, forking, threads
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.watcher import StoreWatcher

if TYPE_CHECKING:
    from stateward.diagrams.themes import ThemeName
    from stateward.engine.console.notebook import ConsoleCell
    from stateward.engine.journal.inbox_items import InboxItem
    from stateward.engine.updates import Update


class Archive:
    """Read and manage a store's runs without their code. An `Agent` does all this too, for its own runs.

    Each method that blocks has an async form, named with a leading "a", that never holds up the event loop.
    """

    def __init__(self, store: Location) -> None:
        self._open(open_store(store, create=False), shared=True)
        forking.register(self._watcher)

    def _open(self, store: Store, shared: bool) -> None:
        self._store = store
        self._watcher = StoreWatcher(store, shared)
        self._machines: Mapping[str, Machine] = {}
        self._root: str | None = None
        self._scrub = Scrubber()

    def get(self, id: str) -> Outcome:
        """A run as it stands. Raises `RunNotFound`."""
        (head,) = current(self._store, [self._head(id)])
        return Outcome(self._store, head, self._machines)

    async def aget(self, id: str) -> Outcome:
        """`get`, async. For its records, path, event or pending runs, go on with `await outcome.aload()`."""
        return await calls.read(self._store, lambda: self.get(id))

    def runs(
        self,
        *,
        status: Status | Collection[Status] | None = None,
        state: str | None = None,
        actor: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        children: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[Outcome]:
        """Runs, newest first. For what waits for a person, use `inbox`: an approval is a child, and is left out here.

        `actor` and `metadata` are those that a run was started with. Its metadata must have these values, and may
        have others. `since` and `before` go by the last record; a timedelta means that long ago. For the next page,
        pass the last run's `cursor` as `after`. Raises `ValueError` for a status or a cursor that is not one, and
        `TypeError` for a filter of the wrong type, such as text for a time.

            page = agent.runs(metadata={"customer": 17}, limit=50)
            more = agent.runs(metadata={"customer": 17}, limit=50, after=page[-1].cursor)
        """
        query = make_query(
            self._root, status=status, state=state, actor=actor, metadata=metadata, since=since, before=before,
            children=children, limit=limit, after=after,
        )  # fmt: skip
        return self._list(query)

    async def aruns(
        self,
        *,
        status: Status | Collection[Status] | None = None,
        state: str | None = None,
        actor: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        children: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[Outcome]:
        """`runs`, async."""
        query = make_query(
            self._root, status=status, state=state, actor=actor, metadata=metadata, since=since, before=before,
            children=children, limit=limit, after=after,
        )  # fmt: skip
        return await calls.write(self._store, lambda: self._list(query))

    def _list(self, query: Query) -> list[Outcome]:
        return [Outcome(self._store, head, self._machines) for head in current_heads(self._store, query)]

    def inbox(
        self,
        *,
        state: str | None = None,
        actor: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list["InboxItem"]:
        """All that waits for a person, children included, newest first. The filters are those of `runs`.

        It has approvals, questions, escalations, handed-over chats, held forks, and other waits for an outside event.
        It leaves out a chat that waits for its next query, a monitor that waits for a reading, and a run that sleeps.

            for item in agent.inbox():
                print(item.id, item.asked, item.why)
        """
        from stateward.engine.journal.inbox_items import inbox

        query = make_query(
            self._root, inbox=True, state=state, actor=actor, metadata=metadata, since=since, before=before,
            limit=limit, after=after,
        )  # fmt: skip
        return inbox(self._store, query)

    async def ainbox(
        self,
        *,
        state: str | None = None,
        actor: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list["InboxItem"]:
        """`inbox`, async."""
        from stateward.engine.journal.inbox_items import inbox

        query = make_query(
            self._root, inbox=True, state=state, actor=actor, metadata=metadata, since=since, before=before,
            limit=limit, after=after,
        )  # fmt: skip
        return await calls.write(self._store, lambda: inbox(self._store, query))

    async def watch(
        self, id: str, *, after: int = 0, until: Literal["ended", "waiting"] = "ended"
    ) -> AsyncIterator[Record | Chunk]:
        """A run's records after the one numbered `after`, then new ones as they come. Leaving cancels nothing.

        Chunks of streamed answers come too, if this agent executes the run. It stops when the run has ended,
        or with `until="waiting"` also when it waits for the outside. A reader that falls far behind gets
        the same text in fewer chunks.
        """
        store, seen, ends = self._store, max(after, 0), (*ENDED, until)
        with self._watcher.listening(check_id(id), chunks=True) as listener:
            give_up_at = anyio.current_time() + 1  # the run may be about to start
            while True:
                head = await calls.read(store, lambda: current_head(store, id))
                if head is None and (seen > after or anyio.current_time() >= give_up_at):
                    raise not_found(id)
                while head and seen < head.seq:
                    page = functools.partial(store.records, id, seen, min(seen + PAGE, head.seq))
                    records = await calls.read(store, page)
                    if not records:
                        raise not_found(id)
                    for record in records:
                        for chunk in listener.take_chunks(id, seen):
                            yield chunk
                        seen = record.seq
                        yield record
                for chunk in listener.take_chunks(id, seen):
                    yield chunk
                if head is not None and head.status in ends:
                    return
                await (listener.wait() if head else listener.wait(0.25))

    def stream(
        self, id: str, *, after: str | None = None, until: Literal["ended", "rest", "now"] = "ended"
    ) -> "AsyncGenerator[Update, None]":
        """A chat as its user may see it: its history, then what happens next. Leaving cancels nothing.

            async for update in agent.stream("chat-1", until="rest"):
                print(update.model_dump_json())

        The updates are in `stateward.engine.updates`. `after` is the `cursor` of the last one that the reader has,
        or "turn" to begin with the latest turn. It stops when the run has ended, or with `until="rest"` also when it
        waits for the outside, or with `until="now"` as soon as it has caught up.

        Raises `RunNotFound`, and `ValueError` for a child run or a bad cursor.
        """
        from stateward.engine.runtime.stream.chat import stream

        return stream(self._store, self._watcher, self._scrub.cached, id, after, until)

    def explore(self, *, theme: "ThemeName | None" = None, height: int = 640) -> "ConsoleCell":
        """The console of all its runs, for a notebook cell to show. It only reads. An archive shows it too.

        Args:
            theme: "light" or "dark". Without one it follows the notebook's.
            height: In pixels.

        Raises:
            ValueError: if there is no such theme, or the height is under 400.
        """
        from stateward.engine.console.notebook import ConsoleCell

        return ConsoleCell(self, None, theme, height)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return Archive.explore(self)._repr_mimebundle_(**options)

    def delete(self, id: str) -> None:
        """Remove a run and its children, overwriting their data. It must not be working at the time."""
        head = self._head(id)
        if self._root not in (None, head.root):
            raise MachineChanged(
                f"run {id!r} belongs to machine {head.root!r}, and this agent has {self._root!r}, so it was not "
                "deleted. Use an agent of that machine, or an Archive."
            )
        parent = self._store.head(head.parent) if head.parent else None
        if parent is not None:
            raise StoreError(
                f"run {id!r} is a child of {parent.id!r}. Delete that, and its children go with it."
            )
        if not self._delete([head]):
            raise StoreError(f"run {id!r} is working now. Cancel it, or let it finish, and delete it then.")

    async def adelete(self, id: str) -> None:
        """`delete`, async."""
        await calls.write(self._store, lambda: self.delete(id))

    def prune(self, older_than: Duration) -> list[str]:
        """Delete the runs that ended longer ago than this, and return their ids."""
        return self._prune(clock.now() - in_seconds(older_than, "older_than"))

    async def aprune(self, older_than: Duration) -> list[str]:
        """`prune`, async."""
        cutoff = clock.now() - in_seconds(older_than, "older_than")
        return await calls.write(self._store, lambda: self._prune(cutoff))

    def _prune(self, cutoff: float) -> list[str]:
        heads = self._store.heads(Query(self._root, ENDED, top_level=True, before=cutoff))
        if self._delete(heads):
            return [head.id for head in heads]
        return [head.id for head in heads if self._delete([head])]

    def export(self, file: str | os.PathLike[str], ids: Iterable[str] | None = None) -> list[str]:
        """Write runs with their children as JSON Lines, and return their ids. By default, all of them."""
        if ids is None:
            heads = self._store.heads(Query(self._root))[::-1]
        else:
            tops = [self._head(id) for id in ([ids] if isinstance(ids, str) else ids)]
            heads = list({head.id: head for top in tops for head in self._store.family(top)}.values())
        from stateward.engine.journal import transfer

        path = Path(file)
        if path.resolve() == getattr(self._store, "path", None):
            raise StoreError(f"{str(path)!r} is the store itself. Export to another file.")
        partial = path.with_name(f"{path.name}.{time.time_ns()}.part")
        try:
            with partial.open("w", encoding="ascii", newline="\n") as out:
                out.writelines(transfer.dump(self._store, heads))
            partial.replace(path)
        except OSError as error:
            raise StoreError(f"cannot write {str(path)!r}: {error.strerror}. Name another file.") from None
        finally:
            partial.unlink(missing_ok=True)
        return [head.id for head in heads]

    async def aexport(self, file: str | os.PathLike[str], ids: Iterable[str] | None = None) -> list[str]:
        """`export`, async."""
        return await threads.in_store_thread(lambda: self.export(file, ids))

    def import_(self, file: str | os.PathLike[str]) -> list[str]:
        """Add the runs of an export, and return the ids of those that were new. A bad file adds nothing."""
        from stateward.engine.journal import transfer

        name = repr(os.fspath(file))
        try:
            raw = Path(file).read_bytes()
            text = raw.decode(json.detect_encoding(raw))
        except OSError as error:
            raise StoreError(f"cannot read {name}: {error.strerror}. Check the path.") from None
        except UnicodeError:
            raise StoreError(f"{name} is not text. Give it a file that `stateward export` wrote.") from None
        return transfer.load(self._store, io.StringIO(text, newline=None), name)

    async def aimport(self, file: str | os.PathLike[str]) -> list[str]:
        """`import_`, async."""
        return await threads.in_store_thread(lambda: self.import_(file))

    def close(self) -> None:
        """Close the store's connections."""
        self._close_store()

    async def aclose(self) -> None:
        """`close`, async."""
        await calls.write(self._store, self._close_store)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _close_store(self) -> None:
        self._watcher.stop()
        sample_buffer.flush(self._store)
        self._store.close()

    def _head(self, id: str) -> Head:
        head = self._store.head(check_id(id))
        if head is None:
            raise not_found(id)
        return head

    def _delete(self, tops: list[Head]) -> bool:
        if tops and not tops[0].version:  # read in format 1, so it has no version for the delete to match
            self._store.upgrade()
            tops = [self._head(top.id) for top in tops]
        heads = [head for top in tops for head in self._store.family(top)]
        if any(head.owner is not None and self._store.alive(head.owner) for head in heads):
            return False
        is_deleted = not heads or self._store.delete(heads)
        for top in tops:
            self._watcher.notify(top.id)
        return is_deleted
