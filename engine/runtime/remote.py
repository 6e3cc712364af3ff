"""What an agent needs of an engine that drives its runs elsewhere, such as Temporal."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from stateward.engine.runtime.attend import Opening
    from stateward.engine.runtime.driver import Driver
    from stateward.engine.runtime.letters import Letter
    from stateward.engine.runtime.outcome import Outcome


class Serving(Protocol):
    async def stop(self, grace: float) -> None: ...


class Remote(Protocol):
    async def attend(
        self,
        id: str,
        opening: "Opening | None",
        letter: "Letter | None",
        above: "Driver | None",
        examine: bool,
    ) -> "Outcome | None":
        """As `attend`. None for a run that has ended, which needs no driver and is answered for here."""

    async def serve(self, concurrency: int) -> Serving: ...
