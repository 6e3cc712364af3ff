"""Correcting wrong answers, as an ordinary state and rows: work, check, and work again with the feedback."""

import functools
import inspect
import operator
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event, Failed, Timeout, is_event
from stateward.engine.core.hints import Hints, members
from stateward.engine.core.introspect import label_of
from stateward.engine.core.joins import Joined
from stateward.engine.core.log import Log
from stateward.engine.core.rounds import Attempt, Round
from stateward.engine.core.rows import On, Recovery, Row
from stateward.engine.core.run import Run
from stateward.engine.core.states import Each, Final, Group, State
from stateward.engine.core.verdicts import Stop, Verdict
from stateward.engine.correction.progress import best_of, lack_of_progress
from stateward.engine.correction.run_internals import RunInternals, internals
from stateward.engine.loop import threads

Checker = Callable[[Run[Any], Any], Verdict | Awaitable[Verdict]]
Kinds = tuple[type[Event], ...]

NOT_PASSED = "not_passed"
"""The `Failed.code` of work that was refined in vain."""

Vary = Callable[[str, Verdict, list[Verdict]], tuple[Verdict, bool | None]]
vary_verdicts: ContextVar[Vary | None] = ContextVar("vary_verdicts", default=None)
"""Set by a rehearsal. From the work's name, a verdict and the earlier ones, it gives a verdict and `is_same`."""

_WHY: dict[Stop, str] = {
    "no_attempts_left": "",
    "same_result": ", and gave the same result twice",
    "no_progress": ", and its score had stopped rising",
}


@dataclass(frozen=True, eq=False)
class Refinement(Recovery):
    """The rows that `refine` writes."""

    @property
    def check(self) -> State[Any]:
        """The state that runs the check, for `recover`, hooks and rows of your own."""
        return next(iter(self.checks))


def refine(
    work: State[Any],
    *,
    check: Checker,
    passed: State[Any],
    degraded: State[Any] | None = None,
    escalate: State[Failed] | None = None,
    attempts: int = 3,
    patience: int | None = 2,
    tell: bool = True,
) -> Refinement:
    """Write the rows that check a state's result, and send the work back with feedback until it passes.

    Use it where work can be wrong without raising, and something outside the model can tell, such as tests or a
    schema. Each further attempt gets the work's original input, and `run.ask` adds the last answer and the feedback
    to its prompt.

    It gives up when the attempts run out, when the work gives the same result twice, or when the score stops
    rising. The run then goes to `degraded` if that is given. Otherwise the check fails as `"permanent"`, with the
    code `"not_passed"`.

    Args:
        work: A working state, a `Group` or an `Each`. For an assistant's `Turn`, use its own `check=`.
        check: A function of `(run, result)`, plain or async, that returns a `Verdict`. The annotation of `result`
            says which of the work's results are checked. It runs in a state of its own, named `WORK.check`, and may
            be run again after a crash.
        passed: The state to enter with the result that passed.
        degraded: The state to enter with the best result, if none passed. The run is then marked as degraded.
        escalate: The state for each failure of the work or the check that no other row of theirs takes.
        attempts: The most attempts at the work, including the first.
        patience: Give up after this many scored attempts in a row with no new best score. None turns that off.
        tell: Whether `run.ask` adds the feedback to its prompt. With False, read it with `Verdict.pending`.

    Returns:
        Rows to list in the machine. Their `check` attribute is the checking state, for `recover`, hooks and rows of
        your own. `Machine` raises `DefinitionError` if another row would take a result past the check.

    Raises:
        TypeError: A state or the check is of the wrong kind.
        ValueError: `attempts` or `patience` is not a whole number from 1.

    Example:
        ::

            from stateward.engine import Agent, Event, Final, Machine, state
            from stateward.engine.correction import Verdict, refine
            from stateward.engine.testing import ScriptedModel

            model = ScriptedModel("A very long title about tea", "On tea")

            class Topic(Event):
                text: str

            class Title(Event):
                text: str

            @state(repeatable=True)
            async def write(run, topic: Topic) -> Title:
                return Title(text=(await run.ask(model, f"Write a title about {topic.text}.")).text)

            def is_short(run, title: Title) -> Verdict:
                return Verdict(ok=len(title.text) <= 10, feedback="Use at most 10 characters.")

            machine = Machine("titles", refine(write, check=is_short, passed=Final("done")), initial=write)
            outcome = Agent(machine).run(Topic(text="tea"))
            assert outcome.path == ["write", "write.check", "write", "write.check", "done"]
    """
    _require_usable(work, check, passed, degraded, escalate, attempts, patience)
    kinds = _checked_kinds(work, check, passed)
    checking = Check(work, check, kinds, attempts, patience, degrades=degraded is not None)
    checking._diff_settings["tell"] = tell
    made = Refinement(checks={checking: work}, untold=set() if tell else {work})
    made.rows.extend(_results(work, kind).to(checking) for kind in kinds)
    if attempts > 1:
        sent_back = checking.on(Verdict).when(_is_not_ok, "not ok")
        made.rows.append(sent_back.at_most(attempts - 1, per="target").to(work, again=True))
    for kind in kinds:
        made.rows.append(checking.on(kind).when(_has_passed, "passed").to(passed))
        if degraded is not None:
            made.rows.append(replace(checking.on(kind).when(_is_best, "best").to(degraded), recovery=True))
    if degraded is not None and degraded is not passed:
        made.roles[degraded] = "degraded"
    if escalate is not None:
        made.roles[escalate] = "escalate"
        failing = [work, checking]
        if degraded is not None and degraded is not escalate and not isinstance(degraded, Final):
            failing.append(degraded)
        rows: list[Row] = [each.on(Failed).to(escalate) for each in failing]
        made.last_resorts.extend(replace(row, recovery=True) for row in rows)
    return made


class Check(State[Any]):
    """The state that checks a result. It returns the verdict to send the work back, and otherwise notes it."""

    def __init__(
        self,
        work: State[Any],
        check: Checker,
        kinds: Kinds,
        attempts: int,
        patience: int | None,
        degrades: bool,
    ) -> None:
        doc = inspect.getdoc(check) if inspect.isroutine(check) else None
        super().__init__(f"{work.name}.check", doc=doc or f"Checks the result with {label_of(check)}.")
        self._work, self._check, self._degrades = work.name, check, degrades
        self._attempts, self._patience = attempts, patience
        self._diff_settings = {"check": check, "patience": patience}

        async def activity(run: Run[Any], result: Event) -> Event:
            return await self._decide(internals(run), result)

        activity.__annotations__ |= {
            "result": Hints(check).at(1),
            "return": functools.reduce(operator.or_, (*kinds, *[Verdict] * (attempts > 1))),
        }
        self._activity, self._hints, self._repeatable = activity, Hints(activity), True

    async def _decide(self, run: RunInternals, result: Event) -> Event:
        so_far = run.rounds.get(self._work) or Round()
        earlier = so_far.before(result)
        if so_far.ended_at > run.entered_at:  # a crash came between the last verdict and the move
            verdict = so_far.attempts[-1].verdict
        else:
            found = await self._judge(run, result)
            if isinstance(found, Failed):
                return found
            verdict = self._stamped(run, found, result, earlier)
            if not (verdict.ok or verdict.stopped):
                return verdict
            run.emit(verdict)
        if verdict.ok:
            return result
        if self._degrades:
            return [*(each.result for each in earlier), result][(verdict.best or 0) - 1]
        return self._not_passed(verdict)

    async def _judge(self, run: RunInternals, result: Event) -> Verdict | Failed:
        found = await threads.call(self._check, run, result)
        if isinstance(found, Verdict | Failed):
            return found
        what = "None" if found is None else type(found).__name__
        problem = (
            f"the check {label_of(self._check)!r} returned {what}. Return Verdict(ok=..., feedback=...)."
        )
        raise Failure("bug", problem)

    def _stamped(self, run: RunInternals, found: Verdict, result: Event, earlier: list[Attempt]) -> Verdict:
        """The verdict with its place in the round, and with the reason to stop if there is one."""
        is_same = None
        if vary := vary_verdicts.get():
            found, is_same = vary(self._work, found, [each.verdict for each in earlier])
        # Made anew, so that a verdict from `model_copy` is validated too.
        plain = Verdict(ok=found.ok, feedback=found.feedback, score=found.score)
        plain = Verdict(ok=plain.ok, feedback=run.scrub(plain.feedback), score=plain.score)
        verdict = found.model_copy(update={**dict(plain), "state": self._work, "attempt": len(earlier) + 1})
        if verdict.ok:
            return verdict
        attempts = [*earlier, Attempt(result, verdict)]
        stopped = lack_of_progress(attempts, self._patience, is_same)
        if len(attempts) >= self._attempts or not run.would_take(verdict):
            stopped = "no_attempts_left"
        if stopped is None:
            return verdict
        return verdict.model_copy(update={"stopped": stopped, "best": best_of(attempts) + 1})

    def _not_passed(self, last: Verdict) -> Failed:
        count = "1 attempt" if last.attempt == 1 else f"{last.attempt} attempts"
        why = _WHY[last.stopped or "no_attempts_left"]
        message = f"{self._work!r} did not pass {label_of(self._check)} in {count}{why}."
        feedback = f" The last feedback: {last.feedback}" if last.feedback else ""
        return Failed(kind="permanent", message=message + feedback, name=self.name, code=NOT_PASSED)


def is_in_vain(event: Event) -> bool:
    """Whether this is the failure of a check whose work never passed."""
    return isinstance(event, Failed) and event.code == NOT_PASSED


def _is_not_ok(log: Log, verdict: Verdict) -> bool:
    return not verdict.ok


def _is_result(log: Log, event: Event) -> bool:
    return not isinstance(event, Failed | Timeout | Verdict) and log._sender is None


def _has_passed(log: Log, result: Event) -> bool:
    return _is_result(log, result) and log.last(Verdict).ok


def _is_best(log: Log, result: Event) -> bool:
    return _is_result(log, result) and not log.last(Verdict).ok


def _results(work: State[Any], kind: type[Event]) -> On[Any]:
    """A row for `Event` itself would also take failures, timers and outside events."""
    return work.on(kind).when(_is_result, "result") if kind is Event else work.on(kind)


def _checked_kinds(work: State[Any], check: Checker, passed: State[Any]) -> Kinds:
    """The types of result that go to the check: those that the work returns, narrowed to those that it takes."""
    wanted = _named(Hints(check).at(1))
    if wanted and isinstance(work, Group):  # any of its states may give the result
        return wanted
    returned = _returned_by(work)
    if not returned:
        return wanted or (_named(passed._hints.at(1)) if passed._hints else ()) or (Event,)
    pairs = [(one, other) for one in returned for other in wanted]
    both = [a if issubclass(a, b) else b for a, b in pairs if issubclass(a, b) or issubclass(b, a)]
    return tuple(dict.fromkeys(both)) or returned  # if none fits, `Machine` says so


def _returned_by(work: State[Any]) -> Kinds:
    if isinstance(work, Group):
        return _returned_by(work._members[-1])
    return (Joined,) if isinstance(work, Each) else _named(work._hints.returns) if work._hints else ()


def _named(hint: Any) -> Kinds:
    """The types of result that an annotation names. Empty if it allows any."""
    kinds = tuple(kind for kind in members(hint) if is_event(kind) and not issubclass(kind, Failed))
    return () if Event in kinds else kinds


def _require_usable(
    work: object,
    check: object,
    passed: object,
    degraded: object,
    escalate: object,
    attempts: object,
    patience: object,
) -> None:
    if not isinstance(work, State):
        raise TypeError(f"refine() needs a state, not {work!r}. Put @state on a function.")
    if work._activity is None and not isinstance(work, Group | Each):
        raise TypeError(f"{work.name!r} has no work to refine. Give a working state, a Group or an Each.")
    if work._instead_of_refine:
        raise TypeError(
            f"refine() cannot check {work.name!r}, whose own rows take its result. Write {work._instead_of_refine}."
        )
    if isinstance(check, State):
        raise TypeError(f"refine(check={check.name}) makes its own state. Take @state off the function.")
    if not takes(check, 2):
        raise TypeError(f"refine(check={check!r}) needs a function of (run, result) that returns a Verdict.")
    for name, target in (("passed", passed), ("degraded", degraded), ("escalate", escalate)):
        if not isinstance(target, State) and (target is not None or name == "passed"):
            raise TypeError(f"refine({name}={target!r}) needs a state. Put @state on a function.")
    if type(attempts) is not int or attempts < 1:
        raise ValueError(f"refine(attempts={attempts!r}) counts the first, so it is a whole number from 1.")
    if patience is not None and (type(patience) is not int or patience < 1):
        raise ValueError(f"refine(patience={patience!r}) needs a whole number from 1, or None for no limit.")
