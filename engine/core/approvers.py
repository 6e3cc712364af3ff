"""Who must agree to a tool's call. It is plain data, so a waiting call can show it and a guard can judge by it."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import JsonValue, field_validator

from stateward.engine.core.messages import Value


class Approver(Value):
    """One step of an approval, and who may answer it.

    Pass one as a tool's `approval=`, or a list of them to ask in order. The `actor` and `metadata` that an answer
    is sent with must meet every condition that is given here.

    Approvers are asked when a model calls the tool. A `Run.call` that would need one is denied.
    """

    name: str
    """What the step is called, such as "supervisor"."""
    actors: list[str] | None = None
    """The actors who may answer, or None for any."""
    requester: bool | None = None
    """True if only the person who asked may answer, False if anybody else may, and None if it does not matter."""
    metadata: dict[str, JsonValue] | None = None
    """Values that the answer's metadata must have, such as `{"role": "finance"}`. It may have each alone or in a
    list."""
    distinct: bool = True
    """Whether it needs a person of its own. One person can approve two steps only if either step has False here."""

    @field_validator("actors")
    @classmethod
    def _in_order(cls, actors: list[str] | None) -> list[str] | None:
        """Steps are compared, and a set's order differs between processes."""
        return None if actors is None else sorted(set(actors))

    def _admits(self, actor: str | None, metadata: Mapping[str, Any], requester: str | None) -> bool:
        return (
            (self.actors is None or actor in self.actors)
            and self.requester in (None, actor == requester)
            and all(
                name in metadata and _has(metadata[name], wanted)
                for name, wanted in (self.metadata or {}).items()
            )
        )

    def _why_not(
        self,
        actor: str | None,
        metadata: Mapping[str, Any],
        requester: str | None,
        approved: Sequence[tuple["Approver", str | None]],
        later: Sequence["Approver"],
    ) -> str | None:
        """Why a send may not answer this step, which stands between those others. It follows "still waits"."""
        who = "a send with no actor" if actor is None else repr(actor)
        if not self._admits(actor, metadata, requester):
            return f"for {self}, and {who} may not answer for them."
        must_differ = self.requester is False or (self.distinct and bool(approved or later))
        if actor is None and must_differ and not self.requester:
            return f"for {self}, who must be told apart from others. Send the answer with actor=."
        for earlier, by in approved:
            if by == actor and earlier.distinct and self.distinct:
                return f"for {self}. It needs another person, since {who} has approved it as {earlier.name}."
        return None

    def __str__(self) -> str:
        who = {True: ["the person who asked"], False: ["not the person who asked"], None: []}[self.requester]
        if self.actors is not None:
            who.append(" or ".join(map(repr, self.actors)) or "nobody")
        who += [f"with {name}={value!r}" for name, value in (self.metadata or {}).items()]
        return f"{self.name} ({', '.join(who) or 'anybody'})"


def steps_of(approval: object) -> tuple[Approver, ...] | None:
    """What a value of `approval=`, or of its function, asks for. None is no approval, and no steps is anybody's."""
    given = approval if isinstance(approval, list | tuple) else [approval]
    steps = tuple(step for step in given if isinstance(step, Approver))
    if steps and len(steps) < len(given):
        raise TypeError("a list of approvers must hold nothing else. Write [Approver(name=...), ...].")
    return steps if approval else None


def _has(given: object, wanted: object) -> bool:
    return given == wanted or (isinstance(given, list | tuple) and wanted in given)
