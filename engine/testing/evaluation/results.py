"""What an evaluation found of each stored run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from stateward.diagrams.differences import Difference
from stateward.engine.core.messages import NOTHING_USED, ONE_CALL, Usage
from stateward.engine.core.records import Record


@dataclass(frozen=True, slots=True)
class Divergence:
    """Where a replay first differs from its stored run.

    Attributes:
        kind: What differs: a model's `"prompt"`, a tool `"call"`, an `"answer"`, or the `"path"` through the
            machine.
        summary: How it differs, in a sentence that gives the stored value first.
        run: The id of the stored run that differs. It may be a descendant of the run that was evaluated.
        machine: The name of that run's machine.
        seq: The number of the stored record that differs, or else of what the stored run did next, if anything.
        state: The state that the run was in.
        stored_row: The row by which the stored run left that state, if it did.
        stored_target: The state that it went to.
        row: The row by which the replay left the state, if it did.
        target: The state that the replay went to.
        difference: The two values, as a `Difference`. It may be None, as when only the path differs.
    """

    kind: Literal["prompt", "call", "answer", "path"]
    summary: str
    run: str
    machine: str
    seq: int
    state: str
    stored_row: str | None = None
    stored_target: str | None = None
    row: str | None = None
    target: str | None = None
    difference: Difference | None = field(default=None, repr=False)
    _cause: str = field(default="", repr=False)
    """What `summary` begins with, if the difference has a known cause."""

    def __str__(self) -> str:
        return f"in {self.state!r}, record {self.seq} of {self.run!r}: {self.summary}"

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON data."""
        names = (
            "kind",
            "summary",
            "run",
            "machine",
            "seq",
            "state",
            "stored_row",
            "stored_target",
            "row",
            "target",
        )
        data = {name: getattr(self, name) for name in names}
        if (found := self.difference) is not None:
            data |= {"name": found.name, "part": found.part, "stored": found.first, "replayed": found.second}
        return data


@dataclass(frozen=True, slots=True)
class Measures:
    """What a run and its descendants did and used. `seconds` is the time that their models took."""

    path: tuple[str, ...]
    tool_calls: int
    usage: Usage
    seconds: float

    @classmethod
    def of(cls, family: Iterable[list[Record]]) -> "Measures":
        """From each run's records, the top's first."""
        runs = list(family)
        usage, seconds, tool_calls = NOTHING_USED, 0.0, 0
        for record in (record for records in runs for record in records if record.kind == "note"):
            tool_calls += record.type == "ToolCallRequested"
            if record.type == "LLMRequestSent":
                usage += ONE_CALL
            elif record.type in ("LLMResponseReceived", "LLMRequestFailed"):
                data = record.data
                usage, seconds = usage + Usage(**data["usage"]), seconds + data["seconds"]
        return cls(tuple(r.target for r in runs[0] if r.target is not None), tool_calls, usage, seconds)

    def to_dict(self) -> dict[str, Any]:
        used = {"model_calls": self.usage.calls, "tokens": self.usage.tokens, "cost": self.usage.cost}
        return {"path": list(self.path), "tool_calls": self.tool_calls, **used, "seconds": self.seconds}


@dataclass(frozen=True, slots=True)
class Replay:
    """One playing of a stored run. `reason` says why it did not pass. Only a live one has `measures`.

    `unreached` names the stored answers of people that a live one never asked for. They fail nothing by themselves.
    """

    passed: bool
    reason: str = ""
    divergence: Divergence | None = None
    measures: Measures | None = None
    unreached: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        parts = {"divergence": self.divergence, "measures": self.measures}
        return {"passed": self.passed, "reason": self.reason, "unreached": list(self.unreached)} | {
            k: v and v.to_dict() for k, v in parts.items()
        }


def never_came_to(unreached: tuple[str, ...]) -> str:
    more = f" and {len(unreached) - 1:,} more" * (len(unreached) > 1)
    return f"never came to the stored {unreached[0]}{more}"


@dataclass(frozen=True, slots=True)
class RunResult:
    """What an evaluation found for one stored run.

    Attributes:
        id: The stored run's id.
        replays: An item for each time that the run was played. It has `passed`, and if that is False a `reason` and
            perhaps a `divergence`. A live replay also has `measures`, and `unreached`, which lists the stored
            approvals and answers that it never asked for.
        error: Why the run could not be replayed, or empty if it could.
        stored: In a live evaluation, the stored run's measures, to compare with each replay's. Measures have
            `path`, `tool_calls`, `usage`, and the `seconds` that models took.
    """

    id: str
    replays: tuple[Replay, ...] = ()
    error: str = ""
    stored: Measures | None = None

    @property
    def status(self) -> Literal["passed", "failed", "unreplayable"]:
        """`"passed"` if every replay passed, `"failed"` if any did not, or `"unreplayable"`."""
        if self.error or not self.replays:
            return "unreplayable"
        return "passed" if all(replay.passed for replay in self.replays) else "failed"

    @property
    def divergence(self) -> Divergence | None:
        """Where the first replay that did not pass differs from the stored run, or None."""
        return next((replay.divergence for replay in self.replays if not replay.passed), None)

    def __str__(self) -> str:
        failed = [replay for replay in self.replays if not replay.passed]
        if self.status == "unreplayable":
            return f"{self.id}: cannot be replayed: {self.error}"
        if not failed:
            unreached = next((replay.unreached for replay in self.replays if replay.unreached), ())
            return f"{self.id}: passed{f', but {never_came_to(unreached)}' if unreached else ''}"
        times = f" {len(failed)} of {len(self.replays)} times" if len(self.replays) > 1 else ""
        where = ""
        if (found := failed[0].divergence) is not None:
            child = f" of {found.run}" if found.run != self.id else ""
            where = f" in {found.state!r}, at record {found.seq}{child}"
        return (
            f"{self.id}: {'differs' if self.stored is None else 'failed'}{times}{where}: {failed[0].reason}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON data."""
        return {
            "id": self.id,
            "status": self.status,
            "error": self.error,
            "stored": self.stored and self.stored.to_dict(),
            "replays": [replay.to_dict() for replay in self.replays],
        }
