"""One line of a run's journal."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, cast

from stateward.diagrams.graph import Step

RecordKind = Literal["start", "move", "stay", "defer", "note", "late", "end"]
Origin = Literal["outside", "activity", "engine"]
Status = Literal["running", "waiting", "done", "failed", "cancelled"]

UNFINISHED = ("running", "waiting")
ENDED = ("done", "failed", "cancelled")
TAKEN = ("start", "move", "stay", "end")
"""The kinds of record whose event the run acted on."""


@dataclass(slots=True)
class Record:
    """One line of a run's journal: an event, and what the run did with it.

    Records are plain data, so reading them needs none of the machine's code.

    Attributes:
        run: The run's id.
        seq: The record's number in the run, from 1.
        time: When it was recorded, in seconds since 1970.
        kind: "start" for the first record; "move", "stay" or "defer" for a row that was taken; "note" for a call, a
            hook or an emitted event; "late" for an event that came when nothing could take it; "end" for a
            cancellation, or a failure that no row took.
        type: The event's tag, which is normally the name of its class.
        payload: The event as JSON text. `data` has it decoded.
        source: The state that the run was in, or None for the first record.
        target: The state that it entered, if it entered one.
        row: The label of the row that was taken, if one was.
        origin: Where the event came from: "outside", an "activity", or the "engine".
        cause: The `seq` of the record that led to this one.
        actor: The `actor` that was given to `Agent.run` or `Agent.send`.
        key: The `key` that the event was sent with.
        metadata: The run's metadata at this point.
        fingerprint: The `Machine.fingerprint` of the table that made the decision.
        detail: The engine's own notes, whose keys may change. If another run sent the event, "sent_by" is that
            run's id. A move with "chosen" is a `Choice` passing on its input, so its event is that of an earlier
            record.
    """

    run: str
    seq: int
    time: float
    kind: RecordKind
    type: str
    payload: str = field(repr=False)
    source: str | None
    target: str | None
    row: str | None
    origin: Origin
    cause: int | None
    actor: str | None
    key: str | None
    metadata: dict[str, Any]
    fingerprint: str = field(repr=False)
    detail: dict[str, Any] = field(repr=False)

    @property
    def data(self) -> dict[str, Any]:
        """The event's fields, as JSON data."""
        return cast("dict[str, Any]", json.loads(self.payload))

    def to_dict(self) -> Step:
        """The record as JSON data, with `data` in place of `payload`."""
        names = ("data" if f.name == "payload" else f.name for f in fields(self))
        return cast(Step, {name: getattr(self, name) for name in names})

    @classmethod
    def _from_dict(cls, step: Step) -> "Record":
        values: dict[str, Any] = dict(step)
        payload = json.dumps(values.pop("data"), ensure_ascii=False, separators=(",", ":"))
        return cls(payload=payload, **values)


def adds_event(record: Record) -> bool:
    """Whether its event joins the run's log here. A deferred one joins later, and a choice's input already has."""
    return record.kind not in ("late", "defer") and "chosen" not in record.detail


def came_from(record: Record) -> str | None:
    """The state that a move left, or if that is a choice, the last state before it that is not one."""
    return cast("str | None", record.detail.get("came_from", record.source))


def how_it_came(record: Record) -> str:
    """Whether a move's event came from "outside", ended the rest of a monitor ("rested"), or is the run's "own".

    It looks through choices, since this is what a record's `detail["chosen"]` holds.
    """
    if "chosen" in record.detail:
        return str(record.detail["chosen"])
    if record.origin == "outside" and record.kind == "move":
        return "outside"
    return "rested" if "rested" in record.detail else "own"


@dataclass(slots=True, eq=False)
class Sender:
    """Who sent an outside event, and what came with it."""

    actor: str | None = None
    key: str | None = None
    metadata: dict[str, Any] | None = None
    via: str | None = None
    """The run that it was addressed to, if that passed it down to a child."""
    earlier_work: list[dict[str, Any]] | None = None
    """With the first event of a child that is being retried: the `AttemptState`s of its last try, as data."""
    ancestors: Mapping[str, int] | None = None
    """With the first event of a child: its `RunState.ancestors`."""
    is_spawned: bool = False
    """With the first event of a child: whether a `Spawn` starts it."""
    run: str | None = None
    """For a message: the run that sent it."""
    chain: dict[str, Any] | None = None
    """For a message, and for the first event of a child that a message led to: see `core/chains.py`."""
    round: dict[str, Any] | None = None
    """With the first event of a child whose `Each` has been sent back: its `Round`, as data."""
    seen: int | None = None
    """How many records the sender saw. If the run has more by now, it refuses the event."""

    @classmethod
    def of(cls, record: Record, key: str | None = None) -> "Sender":
        """The sender of a recorded event, for routing that event again."""
        detail = record.detail
        return cls(record.actor, key, record.metadata, run=detail.get("sent_by"), chain=detail.get("chain"))

    def to_dict(self) -> dict[str, Any]:
        data = {"actor": self.actor, "key": self.key, "metadata": self.metadata, "via": self.via}
        return data if self.seen is None else data | {"seen": self.seen}
