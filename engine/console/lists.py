"""The console's lists: runs, the inbox and failures. Nothing here changes a run."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Sequence

from stateward.engine.console import headlines, requests
from stateward.engine.console.protocols import ArchiveLike, Json
from stateward.engine.core.errors import RunNotFound
from stateward.engine.correction.history import WEEK
from stateward.engine.correction.monitor import Monitor
from stateward.engine.journal.causes import Cause, causes
from stateward.engine.journal.cautions import cautions
from stateward.engine.journal.filters import cursor_of, make_query
from stateward.engine.journal.inbox_items import InboxItem, inbox, item_of
from stateward.engine.journal.starters import starter
from stateward.engine.journal.status import current, current_heads
from stateward.engine.journal.store import Head, Query
from stateward.engine.journal.tallies import Tallies

PAGE = 50
MAX_CAUSES = 200


class Lists:
    """Reads an archive's runs, a page at a time, as JSON data."""

    def __init__(self, archive: ArchiveLike) -> None:
        self._store, self._root = archive._store, archive._root
        self._tallies, self._monitor = Tallies(self._store), Monitor(archive)

    def now(self) -> float:
        return self._monitor._now()

    def waiting(self) -> int:
        """How many items the inbox has."""
        return self._store.counts(make_query(self._root, inbox=True)).total()

    def counts(self) -> list[Json]:
        top, every = (self._store.counts(make_query(self._root, children=each)) for each in (False, True))
        return [
            {"machine": machine, "state": state, "status": status, "child": is_child, "runs": number}
            for is_child, counted in ((False, top), (True, every - top))
            for (machine, state, status), number in counted.items()
        ]

    def runs(self, asked: requests.Filtered) -> Json:
        heads = current_heads(self._store, self._query(asked, PAGE + 1))
        return {
            "runs": self._rows(heads[:PAGE]),
            "next": cursor_of(heads[PAGE - 1]) if heads[PAGE:] else None,
        }

    def inbox(self, asked: requests.Filtered) -> Json:
        items = inbox(self._store, self._query(asked, PAGE + 1))
        rows = [self._inbox_row(item) for item in items[:PAGE]]
        return {"runs": rows, "next": items[PAGE - 1].cursor if items[PAGE:] else None}

    def item(self, head: Head) -> Json:
        """Its event is JSON text, since a browser's numbers would round a long integer.

        So are its entries, which an edited call has: they say who changed it, and from what.
        """
        item = item_of(self._store, head)
        records = self._store.read(head.id, 0, head.seq) if item.event["data"].get("edited") else ()
        entries = [
            {"type": r.type, "actor": r.actor, "data": r.data} for r in records if r.target is not None
        ]
        whole = dataclasses.asdict(item) | {
            "event": json.dumps(item.event["data"]),
            "entries": json.dumps(entries),
            "in_doubt": [call | {"arguments": json.dumps(call["arguments"])} for call in item.in_doubt],
            "first": headlines.of_run(self._store, item.chat),
            "query": headlines.last_query(self._store, item.chat),
        }
        return self._inbox_row(item) | whole

    def failures(self, asked: requests.Failures) -> Json:
        found = causes(self._store, self._root, asked.since(self.now()))
        within = WEEK if asked.within == "all" else min(asked.within, WEEK)
        return {
            "causes": [_cause_row(cause) for cause in found[:MAX_CAUSES]],
            "total": len(found),
            "health": [each.model_dump(mode="json") for each in self._monitor.health(within=within).values()],
        }

    def of_cause(self, asked: requests.OfCause) -> Json:
        cause, start = self._cause(asked), asked.after or 0
        ids, end = cause.runs if cause else [], start + PAGE
        return {
            "cause": cause and _cause_row(cause),
            "runs": self._rows(self._heads(ids[start:end])),
            "next": str(end) if ids[end:] else None,
        }

    def select(self, asked: requests.Filtered | requests.OfCause) -> Json:
        most = requests.MAX_SELECTED
        if isinstance(asked, requests.Filtered):
            heads = current_heads(self._store, self._query(asked, most + 1))
        else:
            heads = self._heads(cause.runs[: most + 1] if (cause := self._cause(asked)) else [])
        return {"runs": [_seen(head) for head in heads[:most]], "more": len(heads) > most}

    def _query(self, asked: requests.Filtered, limit: int) -> Query:
        """A state or a machine may be a child's, so either brings children into the list."""
        return make_query(
            self._root,
            status=asked.status,
            state=asked.state,
            machine=asked.machine,
            actor=asked.actor,
            metadata=asked.metadata_items(),
            since=asked.since(self.now()),
            children=bool(asked.state or asked.machine),
            inbox=asked.ask == "inbox",
            limit=limit,
            after=asked.after,
        )

    def _cause(self, asked: requests.OfCause) -> Cause | None:
        found = causes(self._store, self._root, asked.since(self.now()))
        return next((cause for cause in found if _key_of(cause) == asked.cause), None)

    def _heads(self, ids: Sequence[str]) -> list[Head]:
        return current(self._store, [head for head in map(self._store.head, ids) if head])

    def _rows(self, heads: Sequence[Head]) -> list[Json]:
        rows = []
        for head, (usage, failures) in zip(heads, self._tallies.of(heads), strict=True):
            with contextlib.suppress(RunNotFound):  # it was deleted meanwhile
                actor, metadata = starter(self._store, head)
                plain = ("machine", "parent", "status", "state", "degraded", "updated")
                row = _seen(head) | {name: getattr(head, name) for name in plain}
                row |= {
                    "asks": head.asks is not None or head.awaits > 0,
                    "first": headlines.of_run(self._store, head.id),
                }
                row |= {"cost": usage.cost, "tokens": usage.tokens}
                rows.append(row | {"failures": failures, "actor": actor, "metadata": dict(metadata)})
        return rows

    def _inbox_row(self, item: InboxItem) -> Json:
        plain = ("id", "created", "chat", "kind", "actor", "deadline", "updated")
        title, note = headlines.of_item(self._store, item)
        head = self._store.head(item.id)
        row = {name: getattr(item, name) for name in plain}
        row["warning"] = cautions(self._store, head).warning if head else ""
        return row | {"title": title, "note": note, "at": item.seq, "newer": len(item.newer_queries)}


def _seen(head: Head) -> Json:
    return {"id": head.id, "created": head.created, "at": head.seq}


def _key_of(cause: Cause) -> str:
    """Short enough for an address, and the same for as long as the cause lasts."""
    facts = [cause.what, cause.kind, cause.code, cause.name, cause.machine, cause.state]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]


def _cause_row(cause: Cause) -> Json:
    plain = ("what", "kind", "code", "name", "machine", "state", "message", "last")
    return {name: getattr(cause, name) for name in plain} | {"key": _key_of(cause), "runs": len(cause.runs)}
