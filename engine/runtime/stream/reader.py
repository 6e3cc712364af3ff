"""Reading a chat's runs in an order that makes sense, from a cursor, with the text that is being written.

Each run that is followed has a `Narrator`. A record that ends a child is told only after all that the child did, and
otherwise runs are told as they are read. To carry on from a cursor, each run is narrated again from its anchor, in
silence. Text is not counted but compared: the reader is given what it lacks of the message as it now stands.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from stateward.engine import updates as u
from stateward.engine.core.child_ids import visit_and_index, visit_of
from stateward.engine.core.errors import StoreError
from stateward.engine.core.records import ENDED, UNFINISHED, Record
from stateward.engine.journal import calls
from stateward.engine.journal.store import Head, Query, Store, not_found
from stateward.engine.runtime.stream.cursor import Cursor, Place, record_of_turn
from stateward.engine.runtime.stream.narrator import Narrator, Part, WholeText, begins_turn
from stateward.engine.runtime.stream.outline import Outline
from stateward.engine.runtime.stream.tags import holds, is_query
from stateward.engine.runtime.watcher import Draft, Follower

PAGE = 100
"""Records in one read, and about how many updates are made before any is given."""

_OUTLINES: WeakKeyDictionary[Store, dict[str, Outline]] = WeakKeyDictionary()
"""By fingerprint. All the streams of a store share them."""


@dataclass
class _Run:
    """A run that is followed."""

    path: str
    narrator: Narrator
    seq: int
    """The last record that the narrator has had."""
    resume: Place
    """Where the cursor was. Nothing up to there is given."""
    head: Head | None = None
    is_replaying: bool = True
    children: dict[str, "_Run"] = field(default_factory=dict)
    """By step. Those that the narrator does not list were spawned."""

    def set_head(self, head: Head | None) -> None:
        self.head = head

    def tell(
        self, record: Record, outline: Outline, ends: dict[str, Record | None]
    ) -> list[u.Update | WholeText]:
        self.seq = record.seq
        return list(self.narrator.tell(record, outline, ends))

    def end_replay(self) -> bool:
        """True once, when the narrator has got back to where the cursor was."""
        if has_ended := self.is_replaying and self.seq >= self.resume.seq:
            self.is_replaying = False
        return has_ended

    def family(self) -> Iterator["_Run"]:
        yield self
        for step in sorted(self.children, key=visit_and_index):
            yield from self.children[step].family()

    @property
    def is_read(self) -> bool:
        return self.head is None or self.seq >= self.head.seq

    @property
    def has_ended(self) -> bool:
        return self.head is not None and self.head.status in ENDED

    @property
    def is_resting(self) -> bool:
        """As `journal/status.py` has it, but by the heads that were read, so that it agrees with what was told."""
        if self.head is None or not self.is_read or self.head.status == "running":
            return False
        if self.has_ended:
            return not self.path
        return sum(child.is_resting for child in self.children.values()) >= self.head.awaits


class Reader:
    """One reading of a chat."""

    def __init__(self, store: Store, id: str, follower: Follower, scrub: Callable[[str], str]) -> None:
        self._store, self._id, self._follower, self._scrub = store, id, follower, scrub
        self._outlines = _OUTLINES.setdefault(store, {})
        self._out: list[u.Update] = []
        self._draft: Draft | None = None
        self._parts = 0
        """How many parts of that draft have been given."""
        self.is_behind = True
        """Whether `read` has more to give at once."""
        self.rest: u.Rested | None = None
        """Set while the chat is at rest, and all of it has been given."""

    async def open(self, after: str | None) -> None:
        head = await calls.read(self._store, lambda: self._store.head(self._id))
        in_turn = record_of_turn(after, head.seq if head else 1)
        self._cursor = Cursor() if after is None or in_turn is not None else Cursor.parse(after)
        if head is None:
            raise not_found(self._id)
        if head.parent is not None:
            raise ValueError(f"run {self._id!r} is a child of {head.parent!r}. Stream the run at the top.")
        first = 1 if in_turn is None else await self._find_turn(head, in_turn)
        place = self._cursor.places.get("", Place())
        if not place.anchor <= place.seq <= head.seq:
            raise ValueError(
                f"after={after!r:.80} is not a cursor of run {self._id!r}. Stream it with no after=."
            )
        self._top = self._follow("", Part("chat"), first)

    async def read(self) -> list[u.Update]:
        """The next updates. It reads the store only for runs that have changed."""
        self._out = []
        await self._advance(self._top)
        self.is_behind = len(self._out) >= PAGE
        if not self.is_behind:
            self._follow_draft()
        if self.is_behind or not self._top.is_resting:
            self.rest = None
        elif self._out or self.rest is None or self.rest.ended != self._top.has_ended:
            self.rest = self._rested()
            self._out.append(self.rest)
        return self._out

    async def _find_turn(self, head: Head, in_turn: int) -> int:
        """The record that began the turn of record `in_turn`. Children spawned before it are put in the cursor."""
        seq = 1
        for end in range(in_turn, 0, -(PAGE // 4)):
            page = await self._records(self._id, max(end - PAGE // 4, 0), end)
            if starts := [r.seq for r in page if begins_turn(r, await self._outline(r))]:
                seq = starts[-1]
                break
        if head.status not in ENDED and (await self._outline(page[-1])).spawns:
            query = Query(parent=self._id, status=UNFINISHED)
            for child in await calls.read(self._store, lambda: self._store.heads(query)):
                path = child.id.removeprefix(self._id)
                if visit_of(path) < seq:
                    self._cursor.places[path] = Place()
        return seq

    def _follow(self, path: str, part: Part, first: int = 1) -> _Run:
        place = self._cursor.places.get(path, Place())
        self._follower.follow(self._id + path)
        return _Run(path, Narrator(path, part, self._scrub), max(place.anchor, first) - 1, place)

    def _forget(self, run: _Run, step: str) -> None:
        if child := run.children.pop(step, None):
            for member in child.family():
                self._follower.unfollow(self._id + member.path)
        gone = f"{run.path}/{step}/"
        for path in [path for path in self._cursor.places if f"{path}/".startswith(gone)]:
            del self._cursor.places[path]

    async def _advance(self, run: _Run) -> None:
        """Tell what is new in a run and below it, until there is a page to give."""
        id = self._id + run.path
        if self._follower.take_change(id):
            run.set_head(await calls.read(self._store, lambda: self._store.head(id)))
            self._follower.saw(id, run.head)
            if run.head is None and run is self._top:
                raise not_found(id)
        is_stuck = False
        while run.head and not (run.is_read or is_stuck or len(self._out) >= PAGE):
            for record in await self._records(id, run.seq, min(run.seq + PAGE, run.head.seq)):
                if is_stuck := not await self._tell(run, record):
                    break
        self._adopt_spawned(run)
        for child in list(run.children.values()):
            if len(self._out) < PAGE:
                await self._advance(child)

    async def _tell(self, run: _Run, record: Record) -> bool:
        """False if the record must wait for a child to end, or to be told."""
        narrator, resume, outline = run.narrator, run.resume, await self._outline(record)
        started, ended = _spawned(record, outline)
        leaves = record.target is not None or record.kind == "end"
        ended += narrator.children if leaves else filter(None, [narrator.child_ended_by(record)])
        if record.seq > resume.seq:
            self._adopt_spawned(run)
            if record.kind == "end" or "status" in record.detail:
                ended += run.children
            for step in started:
                self._add_child(run, step, Part("other"))
            for step in ended:
                if step in run.children and not await self._finish(run, run.children[step]):
                    return False
        ends = {step: await self._last_record(run, step) for step in narrator.children if leaves}
        for step in ended:
            self._forget(run, step)
        if "held" in record.detail and is_query(record):  # only the record that deferred it has its key
            (deferred,) = await self._records(record.run, record.detail["held"] - 1, record.detail["held"])
            record = replace(record, key=deferred.key)
        told = run.tell(record, outline, ends)
        for step, part in narrator.children.items() if record.type == "ChildrenStarted" else ():
            self._add_child(run, step, part)
        if record.seq > resume.seq or (record.seq == resume.seq and resume.given):
            for n in range(resume.given if record.seq == resume.seq else 0, len(told)):
                self._give(run, told[n], Place(narrator.anchor, record.seq, (n + 1) % len(told)))
            self._cursor.places[run.path] = Place(narrator.anchor, record.seq)
        return True

    def _add_child(self, run: _Run, step: str, part: Part) -> None:
        if step not in run.children:
            run.children[step] = child = self._follow(f"{run.path}/{step}", part)
            # No replay will find a spawned child, so the cursor lists it.
            if step not in run.narrator.children:
                self._cursor.places.setdefault(child.path, Place())

    def _adopt_spawned(self, run: _Run) -> None:
        """Once the replay is over, any child that only the cursor knows of was spawned."""
        if run.end_replay():
            for path in list(self._cursor.places):
                parent, _, step = path.rpartition("/")
                if path and parent == run.path:
                    self._add_child(run, step, Part("other"))

    async def _finish(self, run: _Run, child: _Run) -> bool:
        """Tell all of a child that its parent is done with.

        A parent records that it has left before it cancels its children, and an approval may still get in between.
        So wait for the child's own end, unless the parent has come to rest without it.
        """
        self._follower.mark(self._id + child.path)
        await self._advance(child)
        is_told = child.head is None or (child.has_ended and child.is_read)
        is_given_up = run.head is not None and run.head.phase in ("settled", "held")
        return len(self._out) < PAGE and (is_told or is_given_up)

    def _give(self, run: _Run, told: u.Update | WholeText, place: Place) -> None:
        cursor = self._cursor
        if isinstance(told, WholeText):
            self._draft = None
            if not cursor.shown.begins(told.text):
                self._retract(told.message)
            cursor.places[run.path] = place
            self._add_text(told.message, told.text[cursor.shown.length :])
            return
        cursor.places[run.path] = place
        if isinstance(told, u.StepEnded):
            cursor.clear_text()
        self._out.append(told.model_copy(update={"cursor": str(cursor)}))

    def _follow_draft(self) -> None:
        """Give what is new of the text that a model is writing in this process, if it belongs to the open message."""
        top, draft = self._top, self._follower.draft(self._id)
        message = top.narrator.step
        if not (draft and message and top.is_read and top.narrator.work_began < draft.request <= top.seq):
            return
        if draft is self._draft:
            text = "".join(draft.parts[self._parts :])
        else:
            text = "".join(draft.parts)
            if not self._cursor.shown.begins(text):
                self._retract(message)
            text = text[self._cursor.shown.length :]
        self._draft, self._parts = draft, len(draft.parts)
        self._add_text(message, text)

    def _retract(self, message: str) -> None:
        self._cursor.clear_text()
        self._out.append(u.TextRetracted(message=message, cursor=str(self._cursor)))

    def _add_text(self, message: str, text: str) -> None:
        if text:
            self._cursor.add_text(text)
            self._out.append(u.TextAdded(message=message, text=text, cursor=str(self._cursor)))

    def _rested(self) -> u.Rested:
        top = self._top
        assert top.head is not None
        ending = top.narrator.ended or u.TurnEnded(outcome="waiting")
        return u.Rested(
            outcome=ending.outcome, reason=ending.reason, text=ending.text, output=ending.output,
            state=top.head.state, ended=top.has_ended, cursor=str(self._cursor),
            waits=tuple(run.narrator.wait for run in top.family() if run.narrator.wait),
        )  # fmt: skip

    async def _records(self, id: str, after: int, upto: int) -> list[Record]:
        records = await calls.read(self._store, lambda: self._store.records(id, after, upto))
        if not records:
            raise not_found(self._id)
        return records

    async def _last_record(self, run: _Run, step: str) -> Record | None:
        """The record by which a child ended, or else the last move that it made."""
        id = f"{self._id}{run.path}/{step}"

        def read() -> Record | None:
            if (head := self._store.head(id)) is None:
                return None
            return self._store.last(head, lambda r: r.target is not None or r.kind == "end")

        return await calls.read(self._store, read)

    async def _outline(self, record: Record) -> Outline:
        if record.fingerprint not in self._outlines:
            graph = await calls.read(self._store, functools.partial(self._store.graph, record.fingerprint))
            if graph is None:
                raise StoreError(f"the store has no table for run {record.run!r}, so it cannot be streamed.")
            self._outlines[record.fingerprint] = Outline(graph)
        return self._outlines[record.fingerprint]


def _spawned(record: Record, outline: Outline) -> tuple[list[str], list[str]]:
    """The steps of the spawned children that a record finds started, and of those that it finds ended."""
    if not holds(record, "ChildrenChecked") or (data := record.data)["spawn"] not in outline.followed:
        return [], []
    ended = [end["step"] for end in data["ended"]]
    return data["started"], ended
