"""An event on its way into a run, and its sender's wait for an answer."""

import json
from typing import Any, Literal

import anyio

from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import EventRegistry
from stateward.engine.core.events import Event
from stateward.engine.core.records import Sender

LetterKind = Literal["event", "late", "wake"]


class Envelope:
    """An outside event; or a result that came too late; or word that a child has ended."""

    __slots__ = (
        "_stirred",
        "awaited",
        "done",
        "error",
        "event",
        "kind",
        "mail",
        "patient",
        "payload",
        "repeated",
        "sender",
        "woken",
    )

    def __init__(self, event: Event, payload: str, sender: Sender, kind: LetterKind = "event") -> None:
        self.event, self.payload, self.sender, self.kind = event, payload, sender, kind
        self.mail: int | None = None
        """Its id in the store, once it has been posted there."""
        self.patient = False
        """It came to a run that had crashed or overslept, so it may wait while the run catches up."""
        self.awaited = kind == "event"
        """Whether its sender goes on to wait for the run to rest."""
        self.woken = ""
        self.repeated = False
        """The run has already taken an event with its key."""
        self.done = False
        """Durably taken, or answered with `error`."""
        self.error: BaseException | None = None
        self._stirred: anyio.Event | None = None

    def answer(self, error: BaseException | None = None) -> None:
        if not self.done:
            self.done, self.error = True, error
            self.stir()

    def stir(self) -> None:
        if self._stirred is not None:
            self._stirred.set()
            self._stirred = None

    async def stirred(self) -> None:
        """Until it is answered, or is put on a desk, or the driver that had it is gone."""
        self._stirred = self._stirred or anyio.Event()
        await self._stirred.wait()

    @property
    def packed(self) -> tuple[str, str, str]:
        """The event's tag, its JSON, and where its class lives."""
        return self.event.__tag__, self.payload, class_path(type(self.event))

    def body(self) -> str:
        return json.dumps({"kind": self.kind, "event": self.packed, "sender": self.sender.to_dict()})


def wake_body(child: str) -> str:
    return json.dumps({"kind": "wake", "child": child})


def opened(run: str, body: str, registry: EventRegistry) -> Envelope:
    data: dict[str, Any] = json.loads(body)
    if data["kind"] == "wake":
        envelope = Envelope(Event(), "", Sender(), "wake")
        envelope.woken = data["child"]
        return envelope
    return Envelope(
        registry.decode(run, *data["event"]), data["event"][1], Sender(**data["sender"]), data["kind"]
    )
