"""What a rehearsal found."""

from dataclasses import dataclass
from typing import Any, Unpack

from stateward.diagrams import Options
from stateward.diagrams.labels import count
from stateward.diagrams.picture import Picture
from stateward.engine.testing.rehearsal.coverage import Coverage
from stateward.engine.testing.rehearsal.trial import Trial


@dataclass(frozen=True)
class Breach:
    """An invariant or a built-in rule that did not hold in a rehearsal.

    Attributes:
        name: The name of the invariant or the rule.
        message: What went wrong.
        trial: The trial with the fewest faults that was found to break it.
        reproducible: Whether the same script broke it a second time. If not, the run depends on chance, on real
            time or on state that is not in `deps`.
    """

    name: str
    message: str
    trial: Trial
    reproducible: bool

    @property
    def script(self) -> tuple[str, ...]:
        """The trial's faults, which you can pass to `replay`."""
        return self.trial.script

    def __str__(self) -> str:
        outcome = self.trial.outcome
        path = outcome.path if len(outcome.path) < 16 else [*outcome.path[:10], "...", *outcome.path[-3:]]
        lines = [f"{self.name}: {self.message}", f"script: {' '.join(self.script) or 'no fault is needed'}"]
        lines.append(f"path: {' > '.join(path)} ({outcome.status})")
        if not self.reproducible:
            lines.append("It did not happen again. Keep all state in deps, and use no chance or real time.")
        return "\n    ".join(lines)


def _as_data(breach: Breach) -> dict[str, Any]:
    fields = {name: getattr(breach, name) for name in ("name", "message", "script", "reproducible")}
    return fields | {"status": breach.trial.outcome.status, "path": breach.trial.outcome.path}


class Rehearsal:
    """What `rehearse` found. It is true if nothing was breached, so `assert result, result` is a test.

    A rehearsal says nothing of what it never reached. `untaken`, `unaccepted` and `uncalled` list that, and none of
    them counts as a breach.

    Attributes:
        machine: The machine's name.
        trials: How many different scripts were played.
        breaches: A `Breach` for each invariant or rule that did not hold.
        possible: Breaches that happen only if a failure with a code of your own comes from a particular one of a
            state's calls. They do not count, since a rehearsal cannot tell which calls can fail with that code.
        untaken: The rows that no trial took, in words.
        unaccepted: The scenario's answers that no trial accepted, each with the reason.
        uncalled: The names of the tools that the machine's states list and no trial called.
    """

    def __init__(
        self,
        machine: str,
        trials: int,
        breaches: tuple[Breach, ...],
        coverage: Coverage,
        unaccepted: tuple[str, ...] = (),
        uncalled: tuple[str, ...] = (),
        possible: tuple[Breach, ...] = (),
    ) -> None:
        rows = coverage.rows()
        self.machine = machine
        self.trials = trials
        self.breaches, self.possible = breaches, possible
        self.untaken = tuple(row for row, is_taken in rows if not is_taken)
        self.unaccepted, self.uncalled = unaccepted, uncalled
        self._rows, self._coverage = len(rows), coverage

    @property
    def ok(self) -> bool:
        """Whether nothing was breached."""
        return not self.breaches

    def __bool__(self) -> bool:
        return self.ok

    def picture(self, **options: Unpack[Options]) -> Picture:
        """Draw the machine, marking the rows and states that no trial reached.

        Args:
            **options: The drawing options that any diagram takes, such as `theme`.

        Returns:
            A `Picture`, which shows in a notebook and has `save`.
        """
        return self._coverage.picture(**options)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `stateward rehearse --json` prints it."""
        return {
            "ok": self.ok,
            "machine": self.machine,
            "trials": self.trials,
            "breaches": list(map(_as_data, self.breaches)),
            "possible": list(map(_as_data, self.possible)),
            "untaken": self.untaken,
            "unaccepted": self.unaccepted,
            "uncalled": self.uncalled,
        }

    def __repr__(self) -> str:
        found = f"{len(self.breaches) or 'no'} breach{'' if len(self.breaches) == 1 else 'es'}"
        taken = f"{self._rows - len(self.untaken)} of {self._rows} rows taken"
        lines = [f"machine {self.machine!r}: {found} in {count(self.trials, 'trial')}, {taken}"]
        if number := len(self.unaccepted):
            were = "was" if number == 1 else "were"
            lines[0] += f", {'but' if self.ok else 'and'} {count(number, 'answer')} {were} never accepted"
        lines += [f"- breach, {breach}" for breach in self.breaches]
        lines += [f"- possible, if that call can fail with that code, {breach}" for breach in self.possible]
        lines += [f"- never accepted: {answer}" for answer in self.unaccepted]
        lines += [f"- never called: {', '.join(self.uncalled)}"] if self.uncalled else []
        return "\n".join(lines + [f"- never taken: {row}" for row in self.untaken])
