"""What self-correction needs of a run beyond the public `Run`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, cast

from stateward.engine.core.events import Event, Failed, FailureSource
from stateward.engine.core.run import Run
from stateward.engine.core.states import State
from stateward.engine.correction.events import Health
from stateward.engine.journal.store import Store

if TYPE_CHECKING:
    from stateward.engine.core.rounds import Round


class RunInternals(Run[Any], Protocol):
    """The private members that every `Run` made by the engine has."""

    @property
    def store(self) -> Store: ...
    @property
    def machine(self) -> str: ...
    @property
    def hooks(self) -> tuple[object, ...]:
        """The agent's, then the state's."""

    @property
    def timed_out(self) -> bool:
        """Whether a timer has fired and moved the run out of this state."""

    @property
    def came_from(self) -> str | None:
        """The state from which this one was entered."""

    @property
    def earlier_result(self) -> Event | None:
        """If a group's retry is redoing this work: what the state last returned for it."""

    @property
    def entered_at(self) -> int:
        """The `seq` of the record that began this visit."""

    @property
    def rounds(self) -> "Mapping[str, Round]":
        """The latest attempts at each piece of refined work, by its name."""

    @property
    def checked_input(self) -> Event | None:
        """In the check state of a `refine`: the input of its work, or of the switch that picked its work."""

    def would_take(self, event: Event) -> bool:
        """Whether a row would take this result now."""

    def scrub(self, text: str) -> str:
        """The text without the run's secrets."""

    def working_state(self, name: str | None) -> State[Any] | None:
        """The state of that name, or the one that it retries or verifies."""

    @property
    def awaited(self) -> tuple[tuple[str, ...], float | None]:
        """The outside events that the run takes now, and when its next timer is due."""

    def now(self) -> float: ...
    def owner(self) -> str:
        """This process's lease owner, which the store counts as alive for as long as the process is. It may block."""

    def observed(self, health: Health) -> Health:
        """Journal a reading, and return it. In an evaluation it is the stored run's that is returned."""

    async def tell(self, notify: Callable[[Any], object], notice: object) -> None:
        """Give a notice to a notifier. In an evaluation nobody is told."""

    def to_failed(self, error: BaseException, source: FailureSource, name: str, **facts: Any) -> Failed: ...


def internals(run: Run[Any]) -> RunInternals:
    return cast(RunInternals, run)
