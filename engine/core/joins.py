"""What a parent run learns of its children."""

from typing import Literal, TypeVar

from pydantic import Field

from stateward.engine.core.codec import parse
from stateward.engine.core.events import Event, family
from stateward.engine.core.messages import Usage, Value

E = TypeVar("E", bound=Event)


class Child(Value):
    """How one child run ended."""

    id: str
    index: int
    status: Literal["done", "failed", "cancelled"]
    state: str = ""
    degraded: bool = False
    type: str = ""
    """The tag of the last event that it took."""
    payload: str = Field(default="{}", repr=False)


class ChildrenStarted(Event, internal=True):
    inputs: tuple[tuple[str, str, str | None], ...]
    """Each child's first event: its tag, its JSON, and where its class lives."""


class ChildEnded(Event, internal=True):
    child: Child
    usage: Usage = Field(default_factory=Usage)


class Joined(Event, internal=True):
    """The children of an `Each`, in the order of their items.

    `ok` says whether as many ended "done" as the join asked for. If not, the run is marked degraded.
    """

    ok: bool
    children: tuple[Child, ...]

    def result(self, index: int, event: type[E]) -> E | None:
        """One child's last event, if it is of this type. Ask for `Failed` to learn why one failed."""
        child = self.children[index]
        for candidate in [event, *reversed(family(event))]:
            if candidate.__tag__ == child.type:
                return parse(candidate, child.payload)
        return None

    def results(self, event: type[E]) -> list[E]:
        """Every child's last event that is of this type."""
        found = (self.result(index, event) for index in range(len(self.children)))
        return [result for result in found if result is not None]
