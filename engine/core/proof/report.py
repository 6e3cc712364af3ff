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
    """One fault, warning or note that `Machine.check` found, with a shortest path to it from the start.

    Attributes:
        rule: Which check found it, such as "endless loop" or "unrouted failure".
        message: What is wrong.
        path: The names of the states on the way. A state of a child machine is named "machine/state". The path of a
            loop ends with one lap of it.
        rows: The labels of the rows on the way: `rows[i]` leads from `path[i]` to `path[i + 1]`.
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
    """The result of `Machine.check`. Print it to read it.

    It is true when there is no fault, so `assert report, report` is a test that shows what is wrong.

    Attributes:
        machine: The machine's name.
        faults: What makes the check fail.
        warnings: What makes only a strict check fail.
        proved: The rules on states that hold, in words.
        visits: For each state, the most times that a run can enter it, or None if there is no bound. The figures
            for a child machine's states are for one child run.
        visits_per_turn: The same, between one outside event and the next.
        notes: Risks that a sound machine may take on purpose. They never fail a check, even a strict one.
        enforced: The rules on tools, in words. They are not proved: each call is judged by them as it is made.
        tools: The conditions for calling each tool. A condition that begins "asked when a model calls it" may not
            apply to `Run.call`.
        unguarded: The tools that are not repeatable, and have no rule or approval. They never fail a check.
    """

    machine: str
    faults: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    proved: tuple[str, ...]
    visits: Mapping[str, int | None]
    visits_per_turn: Mapping[str, int | None]
    notes: tuple[Finding, ...] = ()
    enforced: tuple[str, ...] = ()
    tools: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unguarded: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there is no fault."""
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, with `ok`, ready for `json.dumps`."""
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
            names = list(dict.fromkeys(tool.rpartition("/")[2] for tool in skipped))
            listed = names[0] if len(names) == 1 else f"[{', '.join(names)}]"
            asked.append(
                f"- your own run.call of {', '.join(skipped)} asks nobody: it is denied if approval= gives an "
                f"Approver, and made otherwise. To hold every call, require only_after({listed}, Approve, each=True)"
            )
        if self.enforced:
            enforced.append("- rules on tools see one chat: what another chat has done does not count")
        return enforced + asked


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
