"""What an agent needs of an engine that drives its runs elsewhere, such as Temporal."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from stateward.engine.runtime.envelope import Envelope
    from stateward.engine.runtime.local import StartRequest
    from stateward.engine.runtime.outcome import Outcome
    from stateward.engine.runtime.runner import Runner


class Serving(Protocol):
    async def stop(self, grace: float) -> None: ...


class Remote(Protocol):
    async def attend(
        self,
        id: str,
        start: "StartRequest | None",
        envelope: "Envelope | None",
        above: "Runner | None",
        examine: bool,
    ) -> "Outcome | None":
        """As `attend`. None for a run that has ended, which needs no driver and is answered for here."""

    async def serve(self, concurrency: int) -> Serving: ...
