"""`evaluate`: choosing the runs, and playing them one at a time on a thread of their own."""

import concurrent.futures
import functools
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack

import anyio

from stateward.engine.core.app import App
from stateward.engine.core.arguments import check_id, listed
from stateward.engine.core.errors import StatewardError, describe
from stateward.engine.core.introspect import is_async, label_of
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.hooks.hook import Hook
from stateward.engine.journal.store import Store
from stateward.engine.loop import threads
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import DepsFor
from stateward.engine.testing.evaluation.archive import Source, as_outcome, open_source, stored_outcome
from stateward.engine.testing.evaluation.evaluators import Evaluators
from stateward.engine.testing.evaluation.live import LivePlayback
from stateward.engine.testing.evaluation.live_verdicts import setback, shortfall, unfounded, unreached
from stateward.engine.testing.evaluation.options import (
    Options,
    Passes,
    check_live_options,
    machine_and_arguments,
    unknown_fakes,
)
from stateward.engine.testing.evaluation.playback import Subject
from stateward.engine.testing.evaluation.recorded import RecordedPlayback
from stateward.engine.testing.evaluation.recording import Recording, Unreplayable, is_dismissal
from stateward.engine.testing.evaluation.report import Evaluation
from stateward.engine.testing.evaluation.results import Measures, Replay, RunResult
from stateward.engine.testing.evaluation.selection import head_to_play, runs_of, tools_called
from stateward.engine.testing.evaluation.spool import Spool

T = TypeVar("T")


def evaluate(
    machine: Machine | App | Agent,
    store: Source,
    ids: Iterable[str] | None = None,
    *,
    deps: Any = None,
    deps_for: DepsFor | None = None,
    hooks: Sequence[Hook] = (),
    limits: Limits | None = None,
    assume: Collection[str] = (),
    live: bool = False,
    repeat: int = 1,
    fakes: Mapping[str, Callable[..., Any]] | None = None,
    passes: Passes | None = None,
    evaluators: Sequence[Any] | None = None,
    on_result: Callable[[RunResult], object] | None = None,
) -> Evaluation:
    """Play stored runs against today's code, to learn whether a change alters them.

    Each run is sent its stored events on virtual time. Every model and tool call is answered from the recording, so
    no key is needed. A run fails at the first prompt, call, answer or step that differs. Activities and hooks do
    run, so **an effect outside** `run.call` **is not held back**. Name such a state in `assume`.

    With `live=True` the model is really asked, to score a new prompt or model. Tools are still answered from the
    recording, by name and arguments. Wording is not compared: a replay passes if it waits and ends in the same
    states as the stored run, and makes the same calls of tools that are not repeatable. `passes` or `evaluators`
    can replace that test. Whatever they say, a replay fails if it makes a call without the approval that the stored
    run waited for, if a turn goes worse than it did, or if it needs a stored result that followed other effects
    than its own, as the result of a check's tests does after another edit.

    Args:
        machine: Today's `Machine`. Give an `Agent` or an `App` to use its deps, hooks and limits too.
        store: Where the runs are: a SQLite file, a PostgreSQL URL, an export, an `Archive` or an `Agent`. It is
            never changed.
        ids: The runs to play, each with its descendants. By default, all those of the machine. A run that was the
            child of another machine's run is played alone, without its parent.
        deps: As for an `Agent`.
        deps_for: As for an `Agent`.
        hooks: As for an `Agent`. Observers and `RateLimit` are left out, as is `InjectHeaders` unless it is live.
        limits: As for an `Agent`.
        assume: The names of states that must not run. Their stored results are used, and their `on_enter` and
            `on_exit` hooks are skipped.
        live: Whether to ask the model again.
        repeat: With `live`, how many times to play each run.
        fakes: With `live`, a dict from the name of a tool, or of a function given to `run.call`, to a function that
            stands in for it. It answers the calls that the recording does not have, and those whose stored result no
            longer holds. Such a call otherwise fails the replay.
        passes: With `live`, a function of the two outcomes, `(stored, replayed)`. It fails the replay by raising,
            or by returning something false other than None.
        evaluators: With `live`, a list of pydantic-evals evaluators that decide in place of `passes`. They need the
            `evals` extra.
        on_result: A function that is given each `RunResult` as soon as it is ready.

    Returns:
        An `Evaluation`, which is true if there were runs and all of them passed. A run that cannot be replayed is
        reported there, and the rest go on.

    Raises:
        StoreError: The store cannot be read.
        ValueError: `assume` or `fakes` names something that does not exist, or an option needs `live=True`.
        TypeError: An argument is of the wrong kind, or both `passes` and `evaluators` are given.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived
            from stateward.engine.testing import ScriptedModel, evaluate
            from stateward.machines import assistant

            with Agent(assistant(ScriptedModel("Hello."), system="Be brief."), store="runs.db") as agent:
                agent.run(UserQueryReceived(content="Hi"))

            assert evaluate(assistant(ScriptedModel(), system="Be brief."), "runs.db")

            changed = evaluate(assistant(ScriptedModel(), system="Be kind."), "runs.db")
            assert changed.failed[0].divergence.kind == "prompt"
    """
    evaluator = _Evaluator.of(
        machine, store, ids, deps=deps, deps_for=deps_for, hooks=hooks, limits=limits, assume=assume, live=live,
        repeat=repeat, fakes=fakes, passes=passes, evaluators=evaluators, on_result=on_result,
    )  # fmt: skip
    return evaluator.on_own_thread(evaluator.run)


async def aevaluate(
    machine: Machine | App | Agent,
    store: Source,
    ids: Iterable[str] | None = None,
    **options: Unpack[Options],
) -> Evaluation:
    """The async form of `evaluate`. It plays the runs on another thread, so the event loop stays free."""
    evaluator = _Evaluator.of(machine, store, ids, **options)
    try:
        with threads.real_time(float("inf")):
            work = functools.partial(evaluator.on_own_thread, evaluator.run)
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except BaseException:
        evaluator.stopped.set()
        raise


def subject_of(target: Machine | App | Agent, assume: Collection[str]) -> Subject:
    """What `evaluate` would play. Raises `ValueError` for a state that is not there."""
    return _Evaluator.of(target, None, None, assume=assume).subject


@dataclass
class _Evaluator:
    """One call of `evaluate`."""

    subject: Subject
    machines: dict[str, Machine]
    source: Source
    ids: list[str] | None
    options: Options
    stopped: threading.Event
    spool: Spool
    evaluators: Evaluators | None
    doubtful_fakes: set[str] = field(default_factory=set)
    """Those of tools that no state lists and no stored run called, until a call goes to them."""
    has_children: bool = False
    """Whether any run that it has played was the child of another machine's."""

    @classmethod
    def of(
        cls,
        machine: Machine | App | Agent,
        source: Source,
        ids: Iterable[str] | None,
        **options: Unpack[Options],
    ) -> "_Evaluator":
        """Raises for a bad argument."""
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(
                f"evaluate takes no {min(unknown)}=. It takes: {', '.join(Options.__annotations__)}."
            )
        machine, given = machine_and_arguments(machine, options)
        services = Agent(machine, **given)._services  # which checks them
        assumed = frozenset(listed(options.get("assume", ()), "assume"))
        states = {name for each in services.machines.values() for name in each._table.nodes}
        if missing := sorted(map(repr, assumed - states)):
            raise ValueError(
                f"there is no state {missing[0]} to assume. There are: {', '.join(sorted(states))}."
            )
        check_live_options(options)
        hooks, evaluators = tuple(services.hooks), None
        if (judges := options.get("evaluators")) is not None:
            evaluators = Evaluators(judges)
            hooks, options["passes"] = (evaluators.tracing, *hooks), evaluators.judge
        subject = Subject(machine, services.deps, services.deps_for, hooks, services.limits, assumed)
        chosen = (
            None
            if ids is None
            else list(dict.fromkeys(map(check_id, [ids] if isinstance(ids, str) else ids)))
        )
        return cls(
            subject, services.machines, source, chosen, options, threading.Event(), Spool(), evaluators
        )

    def on_own_thread(self, work: Callable[[], T]) -> T:
        """A playback has an event loop of its own, and the caller's thread may have one already."""
        with concurrent.futures.ThreadPoolExecutor(1, "stateward evaluation") as pool:
            future = pool.submit(work)
            try:
                return future.result()
            except KeyboardInterrupt:
                self.stopped.set()
                raise

    def run(self) -> Evaluation:
        store, is_ours = open_source(self.source)
        machine, results = self.subject.machine, []
        try:
            if (ids := self.ids) is None:
                ids = runs_of(store, machine.name)
            fakes = self.options.get("fakes") or {}
            self.doubtful_fakes = unknown_fakes(fakes, self.machines.values(), tools_called(store, ids))
            for id in ids:
                result = self._evaluate(store, id)
                if self.stopped.is_set():
                    break
                results.append(result)
                if on_result := self.options.get("on_result"):
                    on_result(result)
        finally:
            if is_ours:
                store.close()
        assumed = {
            *self.subject.assumed,
            *(name for m in self.machines.values() for name in m._assumed_in_evaluation),
        }
        live, repeat = self.options.get("live", False), self.options.get("repeat", 1)
        pair = functools.partial(self._pair, store, is_ours)
        notes = tuple(
            f"No call went to the fake of {name}, and no state lists such a tool. Check its name."
            for name in sorted(self.doubtful_fakes)
        )
        notes += (_PLAYED_ALONE,) * self.has_children
        return Evaluation(machine, tuple(results), live, repeat, tuple(sorted(assumed)), pair, notes)

    def _evaluate(self, store: Store, id: str) -> RunResult:
        try:
            recording = self._recording(store, id)
            self.has_children |= recording.root != self.subject.machine.name
            return self._play_live(recording) if self.options.get("live") else self._play_recorded(recording)
        except StatewardError as error:
            return RunResult(id, error=str(error))
        except Exception as error:
            return RunResult(id, error=f"{type(error).__name__}: {describe(error)}")

    def _recording(self, store: Store, id: str) -> Recording:
        return Recording(store, head_to_play(store, id, self.subject.machine.name))

    def _play_recorded(self, recording: Recording) -> RunResult:
        playback = RecordedPlayback(self.subject, recording, self.stopped.is_set)
        playback.play()
        if (found := playback.divergence) is None:
            return RunResult(recording.top.id, _UNCHANGED)
        self.spool.put(recording.top.id, 0, playback.family())
        return RunResult(recording.top.id, (Replay(False, found.summary, found),))

    def _play_live(self, recording: Recording) -> RunResult:
        id, replays = recording.top.id, list[Replay]()
        if is_dismissal(recording.top.steps[-1]):
            raise Unreplayable(
                "its parent cancelled it, so it has no end to compare with. Evaluate the parent."
            )
        for number in range(self.options.get("repeat", 1)):
            if self.evaluators is not None:
                self.evaluators.begin()
            playback = LivePlayback(
                self.subject, recording, self.stopped.is_set, self.options.get("fakes") or {}
            )
            playback.play()
            if self.stopped.is_set():
                break
            family, found = playback.family(), playback.divergence or unfounded(playback) or setback(playback)
            self.doubtful_fakes -= playback.faked
            self.spool.put(id, number, family)
            reason = found.summary if found else ""
            if found is None and (passes := self.options.get("passes")) is not None:
                stored = stored_outcome(recording, self.machines)
                reason = _objection(passes, stored, as_outcome(family, recording, self.machines))
                found = shortfall(playback) if reason else None
            elif found is None and (found := shortfall(playback)):
                reason = found.summary
            measures = Measures.of(records for _, records in family)
            not_asked = () if playback.divergence else unreached(playback)
            replays.append(Replay(not reason, reason, found, measures, not_asked))
        return RunResult(
            id, tuple(replays), stored=Measures.of(run.records for run in recording.runs.values())
        )

    def _pair(self, store: Store, is_ours: bool, id: str, number: int) -> tuple[Outcome, Outcome]:
        try:
            recording = self._recording(store, id)
            if (family := self.spool.get(id, number)) is None:  # one that is unchanged is not kept
                playback = RecordedPlayback(self.subject, recording, self.stopped.is_set)
                self.on_own_thread(playback.play)
                family = playback.family()
            return stored_outcome(recording, self.machines), as_outcome(family, recording, self.machines)
        finally:
            if is_ours:
                store.close()


_UNCHANGED = (Replay(True),)
_PLAYED_ALONE = (
    "Child runs were played without their parents. One that relied on its parent's rules, hooks or log may differ "
    "for that reason alone."
)


def _objection(passes: Passes, stored: Outcome, replayed: Outcome) -> str:
    """Why the user's test does not pass a replay, or nothing. It may return a truth value, or only assert."""
    try:
        verdict = (
            anyio.run(threads.call, passes, stored, replayed)
            if is_async(passes)
            else passes(stored, replayed)
        )
    except AssertionError as error:
        return str(error) or f"An assertion of {label_of(passes)} failed"
    except Exception as error:
        return f"{label_of(passes)} raised {type(error).__name__}: {describe(error)}"
    if verdict is None or verdict:
        return ""
    return (
        not isinstance(verdict, int | float) and str(verdict)
    ) or f"{label_of(passes)} returned {verdict!r}"
