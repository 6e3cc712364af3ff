"""What the explorer needs of an outcome and an agent. It cannot import their classes, which lie above it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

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


class AppliedLike(Protocol):
    """The part of `Applied` that the explorer reads."""

    @property
    def result(self) -> str: ...

    @property
    def message(self) -> str: ...


class AgentLike(Protocol):
    """The part of `Agent` that the explorer's buttons call."""

    machine: Machine
    _store: Store

    @property
    def _machines(self) -> Mapping[str, Machine]: ...

    def get(self, id: str) -> OutcomeLike: ...

    def apply(
        self,
        runs: Mapping[str, int],
        action: Event | Literal["resume"],
        *,
        actor: str | None,
        metadata: Mapping[str, Any] | None,
        shown: Sequence[str] | None = ...,
    ) -> Sequence[AppliedLike]: ...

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
