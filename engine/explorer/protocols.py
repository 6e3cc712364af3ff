"""What the explorer needs of an outcome and an agent. It cannot import their classes, which lie above it."""

from collections.abc import Mapping
from typing import Any, Protocol

from stateward.diagrams.themes import ThemeName
from stateward.engine.core.events import Event
from stateward.engine.core.machine import Machine
from stateward.engine.journal.store import Store


class OutcomeLike(Protocol):
    """The part of `Outcome` that the explorer reads."""

    id: str
    parent: str | None
    _store: Store

    def to_svg(self, *, theme: ThemeName) -> str: ...


class AgentLike(Protocol):
    """The part of `Agent` that the explorer's buttons call."""

    machine: Machine
    _store: Store

    @property
    def _machines(self) -> Mapping[str, Machine]: ...

    def get(self, id: str) -> OutcomeLike: ...

    def send(
        self, id: str, event: Event, *, key: str | None, actor: str | None, metadata: Mapping[str, Any] | None
    ) -> object: ...

    def resume(self, id: str) -> object: ...

    def fork(
        self,
        id: str,
        *,
        at: int,
        new_id: str,
        replace: object = ...,
        hold: bool,
        actor: str | None,
        metadata: Mapping[str, Any] | None,
    ) -> object: ...
