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
from stateward.engine.core.records import ENDED, UNFINISHED, Record, Status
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
    """Reads and manages the runs in a store, without needing their machine's code.

    An `Agent` has all of these methods too, and lists only the runs of its own machine. Each method that blocks has
    an async form, named with a leading "a", that never holds up the event loop.

    Args:
        store: The path of a SQLite file, a PostgreSQL URL, or a store.

    Raises:
        StoreError: If the store does not exist, or cannot be opened.

    Example:
        ::

            from stateward.engine import Agent, Approve, Archive, Final, Machine, State

            review = State("review")
            machine = Machine("reviews", review.on(Approve).to(Final("done")), initial=review)
            with Agent(machine, store="runs.db") as agent:
                agent.run(id="review-1", actor="ana")

            with Archive("runs.db") as archive:
                assert [(run.id, run.state) for run in archive.runs(actor="ana")] == [("review-1", "review")]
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
        """Get a run as it stands now. It does no work on the run.

        Args:
            id: The run's id.

        Raises:
            RunNotFound: If there is no such run.
        """
        (head,) = current(self._store, [self._head(id)])
        return Outcome(self._store, head, self._machines)

    async def aget(self, id: str) -> Outcome:
        """The async form of `get`. Before you read the outcome's records, path or event, await its `aload()`."""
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
        """List runs, newest first. The filters can be combined.

        To find what waits for a person, use `inbox`. A call that waits for approval is a child run, which this
        leaves out by default.

        Args:
            status: Only runs that have this status, or one of these.
            state: Only runs that are in the state of this name.
            actor: Only runs that this actor started.
            metadata: Only runs that were started with these values, whatever others they had.
            since: Only runs whose last record is from this time or later. It is a `datetime`, seconds since 1970,
                or a `timedelta` for that long ago.
            before: Only runs whose last record is earlier than this time, which is given as for `since`.
            children: Whether to list child runs too.
            limit: The most runs to return.
            after: For the next page: the `cursor` of the last run of the page before.

        Raises:
            ValueError: If `status` is not a status, or `after` is not a cursor.
            TypeError: If a filter has the wrong type, such as text for a time.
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
        """The async form of `runs`."""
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
        """List all that waits for a person, child runs included, newest first.

        That is approvals, questions, escalations, handed-over chats, held forks, and other waits for an outside
        event. It leaves out a chat that waits for its next query, a run that never ends and waits for its next
        reading, and a run that only waits for a timer. To answer many at once, pass the list to `Agent.apply`.

        Args:
            state: Only those that wait in the state of this name.
            actor: Only those whose topmost run this actor started.
            metadata: Only those whose topmost run was started with these values.
            since: Only those whose last record is from this time or later, as for `runs`.
            before: Only those whose last record is earlier than this time.
            limit: The most items to return.
            after: For the next page: the `cursor` of the last item of the page before.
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
        """The async form of `inbox`."""
        from stateward.engine.journal.inbox_items import inbox

        query = make_query(
            self._root, inbox=True, state=state, actor=actor, metadata=metadata, since=since, before=before,
            limit=limit, after=after,
        )  # fmt: skip
        return await calls.write(self._store, lambda: inbox(self._store, query))

    async def watch(
        self, id: str, *, after: int = 0, until: Literal["ended", "waiting"] = "ended"
    ) -> AsyncIterator[Record | Chunk]:
        """Follow a run's journal with `async for`: first the records that it has, then new ones as they come.

        Leaving the loop does not affect the run. Records hold prompts and tracebacks, so to show a chat to its
        user, use `stream`.

        Args:
            id: The run's id.
            after: The `seq` of the last record that you already have.
            until: With "ended", stop when the run has ended. With "waiting", stop also when it waits for an outside
                event.

        Yields:
            Each `Record`. If this agent is the one that runs the run, also each `Chunk` of a streamed answer. A
            reader that falls far behind gets the same text in fewer chunks.

        Raises:
            RunNotFound: If the run does not exist within a second, or is deleted.
            ValueError: If `until` is another word.
        """
        if until not in ("ended", *UNFINISHED, *ENDED):
            raise ValueError(f'until={until!r:.80} must be "ended" or "waiting".')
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
        """Follow a chat with `async for`, as its user may see it: first its history, then what happens next.

        Use it to build a front end. The types of update are in `stateward.engine.updates`. Leaving the loop does
        not affect the run.

        Args:
            id: The id of the chat's run.
            after: The `cursor` of the last update that you already have, or "turn" to begin with the latest turn.
            until: With "ended", stop when the run has ended. With "rest", stop also when it waits for an outside
                event. With "now", stop as soon as you have caught up.

        Raises:
            RunNotFound: If there is no such run.
            ValueError: If it is a child run, or `after` is not one of its cursors.

        Example:
            ::

                import anyio

                from stateward.engine import Agent, UserQueryReceived
                from stateward.engine.testing import ScriptedModel
                from stateward.engine.updates import TextAdded
                from stateward.machines import assistant

                async def main() -> None:
                    agent = Agent(assistant(ScriptedModel("Hello.")))
                    await agent.asend("chat-1", UserQueryReceived(content="Hi"), start=True, wait=False)
                    updates = [update async for update in agent.stream("chat-1", until="rest")]
                    assert "".join(each.text for each in updates if isinstance(each, TextAdded)) == "Hello."

                anyio.run(main)
        """
        from stateward.engine.runtime.stream.chat import stream

        return stream(self._store, self._watcher, self._scrub.cached, id, after, until)

    def explore(self, *, theme: "ThemeName | None" = None, height: int = 640) -> "ConsoleCell":
        """Make a read-only console of the store's runs, for a notebook cell to show.

        An archive that is the last value of a cell shows the same.

        Args:
            theme: "light" or "dark". By default, the notebook's.
            height: Its height in pixels.

        Raises:
            ValueError: If there is no such theme, or the height is under 400.
        """
        from stateward.engine.console.notebook import ConsoleCell

        return ConsoleCell(self, None, theme, height)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return Archive.explore(self)._repr_mimebundle_(**options)

    def delete(self, id: str) -> None:
        """Remove a run and its children from the store, for good.

        Do not give its id to a new run. That run can get the same idempotency keys (`Run.key`), and a service that
        remembers them would skip its work as a repeat.

        Args:
            id: The run's id.

        Raises:
            RunNotFound: If there is no such run.
            StoreError: If it is a child run, or it or one of its children is working now.
            MachineChanged: If this is an `Agent`, and the run belongs to another machine.
        """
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
        """The async form of `delete`."""
        await calls.write(self._store, lambda: self.delete(id))

    def prune(self, older_than: Duration) -> list[str]:
        """Delete the runs that ended long ago, with their children. An `Agent` deletes only those of its own machine.

        Args:
            older_than: How long ago a run must have ended, in seconds or as a `timedelta`.

        Returns:
            The ids of the runs that were deleted, without those of their children.
        """
        return self._prune(clock.now() - in_seconds(older_than, "older_than"))

    async def aprune(self, older_than: Duration) -> list[str]:
        """The async form of `prune`."""
        cutoff = clock.now() - in_seconds(older_than, "older_than")
        return await calls.write(self._store, lambda: self._prune(cutoff))

    def _prune(self, cutoff: float) -> list[str]:
        heads = self._store.heads(Query(self._root, ENDED, top_level=True, before=cutoff))
        if self._delete(heads):
            return [head.id for head in heads]
        return [head.id for head in heads if self._delete([head])]

    def export(self, file: str | os.PathLike[str], ids: Iterable[str] | None = None) -> list[str]:
        """Write runs, with their children, to a JSON Lines file that `import_` can read.

        Args:
            file: The path to write to. A file that is there is replaced.
            ids: The ids of the runs to write. By default, all runs, or for an `Agent` all those of its machine.

        Returns:
            The ids of the runs that were written, children included.

        Raises:
            RunNotFound: If one of `ids` is not in the store.
            StoreError: If the file cannot be written, or is the store itself.
        """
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
        """The async form of `export`."""
        return await threads.in_store_thread(lambda: self.export(file, ids))

    def import_(self, file: str | os.PathLike[str]) -> list[str]:
        """Add the runs in a file that `export` wrote. A run that the store already has is never overwritten.

        Args:
            file: The file's path.

        Returns:
            The ids of the runs that were added.

        Raises:
            StoreError: If the file cannot be read, or has been damaged or edited. Then nothing is added.
        """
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
        """The async form of `import_`."""
        return await threads.in_store_thread(lambda: self.import_(file))

    def close(self) -> None:
        """Close the store's connections."""
        self._close_store()

    async def aclose(self) -> None:
        """The async form of `close`."""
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
