"""`Evaluation`: the results of all the runs, with their totals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stateward.diagrams.labels import count
from stateward.engine.core.errors import RunNotFound
from stateward.engine.core.machine import Machine
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.testing.evaluation.results import Measures, RunResult

if TYPE_CHECKING:
    from stateward.diagrams.report.data import Report

_MAX_SHOWN = 20
_MEASURED = {
    "model_calls": "model calls",
    "tool_calls": "tool calls",
    "tokens": "tokens",
    "cost": "cost",
    "seconds": "model seconds",
}


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """What `evaluate` found. It is true if there were runs, and every one was replayed and passed.

    Print it to read what differs. In pytest, `assert evaluation` shows the totals and the first difference, and in
    a notebook it shows as a report.

    Attributes:
        machine: The machine that the runs were played against.
        runs: A `RunResult` for each stored run.
        live: Whether the model was really asked.
        repeat: How many times each run was played.
        assumed: The states whose stored results were used in place of their work.
    """

    machine: Machine
    runs: tuple[RunResult, ...]
    live: bool
    repeat: int
    assumed: tuple[str, ...]
    _load_pair: Callable[[str, int], tuple[Outcome, Outcome]] = field(repr=False)
    _notes: tuple[str, ...] = ()
    """Sentences that every report adds."""

    @property
    def passed(self) -> list[RunResult]:
        """The runs that are unchanged or, in a live evaluation, passed every time."""
        return [run for run in self.runs if run.status == "passed"]

    @property
    def failed(self) -> list[RunResult]:
        """The runs that differ or, in a live evaluation, did not pass every time."""
        return [run for run in self.runs if run.status == "failed"]

    @property
    def unreplayable(self) -> list[RunResult]:
        """The runs that could not be played. Each has the reason in its `error`."""
        return [run for run in self.runs if run.status == "unreplayable"]

    def pair(self, id: str, replay: int | None = None) -> tuple[Outcome, Outcome]:
        """Return the outcomes of a stored run and of its replay, as for `stored.compare(replayed)`.

        Unless the evaluation is live, a replay that differs ends at its first difference.

        Args:
            id: The stored run's id.
            replay: Which of its replays, counted from 0. By default it is the first that did not pass, or else the
                first.

        Raises:
            RunNotFound: The evaluation has no such run or replay.
        """
        run = next((run for run in self.runs if run.id == id), None)
        if run is not None and replay is None:
            replay = next((number for number, each in enumerate(run.replays) if not each.passed), 0)
        if run is None or replay is None or not 0 <= replay < len(run.replays):
            raise RunNotFound(
                f"this evaluation has no such replay of run {id!r}. Its `runs` list those that it has."
            )
        return self._load_pair(id, replay)

    def to_dict(self) -> dict[str, Any]:
        """Return the totals and each run's result, as JSON data."""
        return self._totals() | {"runs": [run.to_dict() for run in self.runs]}

    def to_html(self) -> str:
        """Return the report as one HTML page that works offline. Save it as UTF-8.

        It groups the runs by what differs first, shows some of each group beside their replays, and counts on the
        machine's diagram where they part. It quotes prompts, arguments and results, so it is as private as the
        store.
        """
        from stateward.diagrams.report.page import write_page

        return write_page(self._report())

    def to_markdown(self) -> str:
        """Return a short report in Markdown, for a comment on a pull request.

        It quotes what changed in one run of each large group, so it is as private as the store.
        """
        from stateward.diagrams.report.comment import write_comment

        return write_comment(self._report())

    def _repr_html_(self) -> str:
        from stateward.diagrams.report.page import write_html

        return write_html(self._report())

    def _report(self) -> "Report":
        from stateward.engine.testing.evaluation.report_data import report_of

        return report_of(self, self._figures())

    def _figures(self) -> list[tuple[str, str, str]]:
        """For a live evaluation: each measure's name, its mean in the stored runs, and its mean now."""
        if (scores := self._scores()) is None:
            return []
        return [
            (label, _number(scores["stored"][name]), _number(scores["now"][name]))
            for name, label in _MEASURED.items()
        ]

    def __bool__(self) -> bool:
        return bool(self.runs) and all(run.status == "passed" for run in self.runs)

    def __str__(self) -> str:
        untested = [run for run in self.passed if any(replay.unreached for replay in run.replays)]
        problems = [*self.failed, *self.unreplayable, *untested]
        lines = [self._headline(), *(f"  {run}" for run in problems[:_MAX_SHOWN])]
        if len(problems) > _MAX_SHOWN:
            lines.append(f"  and {len(problems) - _MAX_SHOWN:,} more")
        if scores := self._scores():
            rows = [("per run", "stored", "now"), *self._figures()]
            lines += ["", *(f"  {label:<14}{then:>12}{now:>12}" for label, then, now in rows)]
            lines.append(
                f"  {scores['same_path']:,} of {count(scores['replays'], 'replay')} took the stored run's path."
            )
        if self.assumed:
            lines.append(f"Not run, and taken as stored: {', '.join(self.assumed)}.")
        return "\n".join([*lines, *self._notes])

    def __repr__(self) -> str:
        """pytest shows this for a failed `assert`, on one line."""
        first = next(iter((*self.failed, *self.unreplayable)), None)
        return f"<{self._headline()}{f' {first}' if first else ''}>"

    def _headline(self) -> str:
        if not self.runs:
            return f"There are no stored runs of {self.machine.name!r} to evaluate."
        passed, failed = "unchanged", "changed"
        if self.live:
            passed, failed = f"passed{f' all {self.repeat} times' * (self.repeat > 1)}", "did not"
        parts = [(self.passed, passed), (self.failed, failed), (self.unreplayable, "could not be replayed")]
        counts = ", ".join(f"{len(runs):,} {words}" for runs, words in parts if runs or words is passed)
        return (
            f"{count(len(self.runs), 'stored run')} of {self.machine.name!r}{', live' * self.live}: {counts}."
        )

    def _totals(self) -> dict[str, Any]:
        counts = {name: len(getattr(self, name)) for name in ("passed", "failed", "unreplayable")}
        about = {
            "machine": self.machine.name,
            "live": self.live,
            "repeat": self.repeat,
            "assumed": list(self.assumed),
        }
        return {"ok": bool(self), **about, **counts, "scores": self._scores()}

    def _scores(self) -> dict[str, Any] | None:
        """For a live evaluation: the mean of each measure, in the stored runs and in their replays."""
        pairs = [
            (run.stored, each.measures)
            for run in self.runs
            for each in run.replays
            if run.stored and each.measures
        ]
        if not pairs:
            return None
        return {
            "stored": _means([stored for stored, _ in pairs]),
            "now": _means([now for _, now in pairs]),
            "replays": len(pairs),
            "same_path": sum(stored.path == now.path for stored, now in pairs),
        }


def _means(measures: Sequence[Measures]) -> dict[str, float | None]:
    """A cost that is not known for every run that asked a model has no mean."""
    rows = [each.to_dict() for each in measures]
    means: dict[str, float | None] = {
        name: sum(row[name] or 0 for row in rows) / len(rows) for name in _MEASURED
    }
    if any(row["cost"] is None and row["tokens"] for row in rows) or all(row["cost"] is None for row in rows):
        means["cost"] = None
    return means


def _number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
