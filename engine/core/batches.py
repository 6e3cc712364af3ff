"""The child runs that one visit to an `Each` started, as their parent remembers them."""

from dataclasses import dataclass, field
from typing import Any

from stateward.engine.core.joins import Child, ChildInput


@dataclass(slots=True)
class ChildBatch:
    """Kept after the visit, so that a retry can reuse the children's work and a shared log can copy their events."""

    run: str
    visit: int
    """The `seq` of the record that entered the `Each`."""
    inputs: tuple[ChildInput, ...]
    ended: dict[int, Child]
    """By index: the children whose end the parent has recorded."""
    left_at: int | None = None
    """The `seq` of the record that left the `Each`."""
    forked_from: dict[int, str] = field(default_factory=dict)
    """By index: the original run that a child belongs to, if it was started before this run was forked."""
    refused: bool = False
    """Whether a later activity found their results invalid, so that a retry must not reuse them."""
    shares_log: bool = False

    def ids(self, index: int) -> list[str]:
        """The ids that a child may have in the store. Use the first that exists."""
        parents = (self.run, self.forked_from.get(index))
        return [f"{parent}/{self.visit}.{index}" for parent in parents if parent is not None]

    def fork(self, original: str) -> None:
        """Note which children still belong to the original run. The fork copies or restarts the unfinished ones."""
        for index in self.ended if self.left_at is None else range(len(self.inputs)):
            self.forked_from.setdefault(index, original)

    def to_data(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "visit": self.visit,
            "inputs": [list(given) for given in self.inputs],
            "ended": [child.model_dump() for child in self.ended.values()],
            "left_at": self.left_at,
            "forked_from": [list(pair) for pair in self.forked_from.items()],
            "refused": self.refused,
            **({"shares_log": True} if self.shares_log else {}),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "ChildBatch":
        return cls(
            data["run"],
            data["visit"],
            tuple((tag, payload, hint) for tag, payload, hint in data["inputs"]),
            {child["index"]: Child(**child) for child in data["ended"]},
            data["left_at"],
            dict(data["forked_from"]),
            data["refused"],
            data.get("shares_log", False),
        )
