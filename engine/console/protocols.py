"""What the console needs of an archive and an agent. It cannot import their classes, which lie above it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel

from stateward.engine.core.events import Event
from stateward.engine.explorer import protocols
from stateward.engine.journal.store import Store

T = TypeVar("T")
Json = dict[str, Any]


class Operator(NamedTuple):
    """Who is at the console. Their actions are journalled with both."""

    actor: str | None = None
    metadata: Mapping[str, Any] | None = None


class ArchiveLike(Protocol):
    """The part of `Archive` that the console reads."""

    _store: Store
    _root: str | None


class PortalLike(Protocol):
    """The way into an agent's event loop from a thread."""

    def block(self, work: Callable[[], Awaitable[T]], name: str) -> T: ...


class AgentLike(protocols.AgentLike, Protocol):
    """The part of `Agent` that the console calls."""

    @property
    def _portal(self) -> PortalLike: ...

    def run(self, *, id: str, actor: str | None, metadata: Mapping[str, Any] | None) -> object: ...

    def send(
        self,
        id: str,
        event: Event,
        *,
        key: str | None,
        actor: str | None,
        metadata: Mapping[str, Any] | None,
        start: bool = False,
        wait: bool = True,
    ) -> object: ...

    def apply(
        self,
        runs: Mapping[str, int],
        action: Event | Literal["resume", "cancel"],
        *,
        actor: str | None,
        metadata: Mapping[str, Any] | None,
        reason: str = "",
        shown: Sequence[str] | None = None,
    ) -> Sequence[Any]: ...

    def stream(self, id: str, *, after: str | None, until: Literal["now"]) -> AsyncIterator[BaseModel]: ...
