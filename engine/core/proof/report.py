"""What a check found."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from stateward.diagrams.graph import ASKED

_EACH_APPROVED = "only after Approve, each time"

Rule = Literal[
    "endless loop", "no way to finish", "no input", "dead row", "unrouted failure", "no deadline", "requirement",
    "unrouted hook failure", "outside event", "unknown tools", "unreachable tool", "unrouted input", "lost child",
    "spent bound",
]  # fmt: skip


@dataclass(frozen=True)
class Finding:
    """A fault, a warning or a note, with a shortest way to it from the start.

    `path` names the states, a child's as "machine/state", and `rows[i]` leads from `path[i]` to the next.
    The path of a loop ends with one lap of it.
    """

    rule: Rule
    message: str
    path: tuple[str, ...]
    rows: tuple[str, ...]

    def __str__(self) -> str:
        hops = [f" --{row}--> {state}" for row, state in zip(self.rows, self.path[1:], strict=True)]
        if len(hops) > 16:
            hops[4:-10] = [f" ({len(hops) - 15} more) {self.path[-11]}"]
        return f"{self.rule}: {self.message}\n    {self.path[0]}{''.join(hops)}"


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `Machine.check`. It is true when there is no fault, so `assert report, report` is a test.

    No state is visited more often than `visits` says in a whole run, nor than `visits_per_turn` says between
    two outside events. None means that there is no bound. A child's figures are for one child run.
    """

    machine: str
    faults: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    proved: tuple[str, ...]
    """The rules on states that hold."""
    visits: Mapping[str, int | None]
    visits_per_turn: Mapping[str, int | None]
    notes: tuple[Finding, ...] = ()
    """Risks that a sound machine may take on purpose. They never fail a check, even a strict one."""
    enforced: tuple[str, ...] = ()
    """The rules on tools. They are not proved: each call is judged by them as it is made."""
    tools: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each tool, with its conditions. One that begins "asked when a model calls it" may not hold a `run.call`."""
    unguarded: tuple[str, ...] = ()
    """The tools that are not repeatable, and have no rule or approval. They never fail a check."""

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __repr__(self) -> str:
        found = {"fault": self.faults, "warning": self.warnings, "note": self.notes}
        counts = [_count(len(some), noun) for noun, some in found.items() if some or noun != "note"]
        lines = [f"machine {self.machine!r}: {', '.join(counts)}"]
        lines += [f"- {noun}, {finding}" for noun, some in found.items() for finding in some]
        lines += [f"- proved: {requirement}" for requirement in self.proved]
        lines += self._tool_lines()
        free = [tool for tool, held in self.tools.items() if not held and tool not in self.unguarded]
        for repeatable, tools in (("repeatable", free), ("not repeatable", self.unguarded)):
            lines += [f"- no rule or approval, and {repeatable}: {', '.join(tools)}"] if tools else []
        return "\n".join(lines)

    def _tool_lines(self) -> list[str]:
        enforced, asked, skipped = [], [], []
        for tool, held in self.tools.items():
            if always := [words for words in held if not words.startswith(ASKED)]:
                enforced.append(f"- enforced: {tool} is called {'; '.join(always)}")
            for words in (words for words in held if words not in always):
                asked.append(f"- {ASKED}{tool} needs {words.removeprefix(ASKED)}")
                skipped += [] if _EACH_APPROVED in held else [tool]
        if skipped:
            asked.append(
                f"- not enforced: run.call skips the approval= of {', '.join(skipped)}, unless that gives an Approver. "
                f"To hold every call, require only_after({skipped[0].rpartition('/')[2]}, Approve, each=True)"
            )
        if self.enforced:
            enforced.append("- rules on tools see one chat: what another chat has done does not count")
        return enforced + asked


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
