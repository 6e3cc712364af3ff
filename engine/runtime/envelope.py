"""An input on its way to a run, and its sender's wait for the answer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import anyio

from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import EventRegistry, encode
from stateward.engine.core.errors import MachineChanged, StatewardError
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.inbox import Input, InputKind
from stateward.engine.core.records import Sender


@dataclass(slots=True, eq=False)
class Envelope(Input):
    """An input whose sender is in this process, or that was read from the store."""

    stored_id: int | None = None
    """Its id in the store, once it has been posted there for the run's owner."""
    awaited: bool = True
    """Whether its sender goes on to wait until the run is idle."""
    done: bool = False
    """Whether it has been durably taken, or has failed with `error`."""
    error: BaseException | None = None
    _changed: anyio.Event | None = field(default=None, repr=False)

    @classmethod
    def of(cls, event: Event, limit: int, sender: Sender | None = None, kind: InputKind = "event") -> Self:
        """Raises `NotStorable` if the event's JSON is over `limit` bytes, or does not read back equal."""
        return cls(event, encode(event, limit), sender or Sender(), kind, awaited=kind == "event")

    @classmethod
    def from_store(cls, stored_id: int, run: str, body: str, registry: EventRegistry) -> Self:
        data: dict[str, Any] = json.loads(body)
        if data["kind"] == "wake":
            return cls(Event(), "", Sender(), "wake", data["child"], stored_id)
        sender = Sender(**data["sender"])
        if data["kind"] == "message":
            return cls(
                read_message(registry, run, data["event"]),
                data["event"][1],
                sender,
                "message",
                None,
                stored_id,
            )
        event = registry.decode(run, *data["event"])
        return cls(event, data["event"][1], sender, data["kind"], None, stored_id)

    @property
    def packed(self) -> tuple[str, str, str]:
        """The event's tag, its JSON, and its class path."""
        return self.event.__tag__, self.payload, class_path(type(self.event))

    def body(self) -> str:
        """The text that `from_store` reads."""
        return json.dumps({"kind": self.kind, "event": self.packed, "sender": self.sender.to_dict()})

    def route(self, via: str | None, awaited: bool) -> None:
        """`via` is the run that it was addressed to, if it is going to a descendant of that run."""
        self.awaited = awaited
        if via is not None:
            self.sender = replace(self.sender, via=via)

    def mark_stored(self, stored_id: int) -> None:
        self.stored_id = stored_id

    def answer(self, error: BaseException | None = None) -> None:
        if not self.done:
            self.done, self.error = True, error
            self.notify()

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error

    def notify(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def changed(self) -> None:
        """Wait until it is answered, or is put in a mailbox, or that mailbox closes."""
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    async def answered(self) -> None:
        while not self.done:
            await self.changed()


def read_message(registry: EventRegistry, run: str, packed: Sequence[Any]) -> Event:
    """A message's event. If this machine cannot read it, a failure that says why, to be recorded in its place."""
    try:
        return registry.decode(run, *packed)
    except MachineChanged as error:
        return Failed(kind="invalid", source="engine", name=packed[0], message=str(error))


def fate_unknown(run: str) -> StatewardError:
    """The error for a sender whose agent stopped before its envelope was answered."""
    return StatewardError(
        f"the agent stopped before it knew whether run {run!r} took the event. Send it again, with the same key."
    )
