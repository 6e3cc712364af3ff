"""Plays one script, and checks the result against the invariants and the built-in rules."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import trio

from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import visit_of
from stateward.engine.core.events import Cancelled, Failed
from stateward.engine.core.introspect import label_of
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import ENDED
from stateward.engine.loop import threads
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.testing.rehearsal.faults import HANG, INJECTED_CODE, Script, parse
from stateward.engine.testing.rehearsal.harness import MAX_RECORDS, TrialHarness
from stateward.engine.testing.rehearsal.scenario import Rule, Scenario
from stateward.engine.testing.rehearsal.variations import Variations
from stateward.engine.testing.virtual import VirtualClock


@dataclass(frozen=True)
class Trial:
    """One run of a scenario under one script of faults, as `replay` returns it.

    Attributes:
        script: The faults that were injected.
        outcome: The run as it was when the trial ended.
        deps: The fakes, as the run left them.
        broken: What went wrong: a message for each invariant or rule that did not hold, by its name.
    """

    script: tuple[str, ...]
    outcome: Outcome
    deps: Any = field(repr=False)
    broken: dict[str, str]


@dataclass(frozen=True)
class TrialResult:
    """A trial, and what the search for the next one needs to know of it."""

    trial: Trial
    script: Script
    """The faults that were injected."""
    candidates: Script
    machine: Machine
    unaccepted: dict[int, str | None]


def replay(scenario: Scenario, script: Iterable[str] = ()) -> Trial:
    """Play a scenario once with the faults that you give, to look into a breach or to keep it as a regression test.

    Args:
        scenario: The machine, its fakes and its invariants.
        script: The faults, such as a `Breach`'s `script`. One is written like `"tool:pay#1=lost-reply"`, which
            means that the first call of `pay` takes effect and then fails. The guide to rehearsal lists them all.
            With none, the clean run is played.

    Raises:
        TypeError: `scenario` is not a `Scenario`.
        ValueError: A fault is not well formed, or the run never came to the place where it would happen.

    Example:
        ::

            from stateward.engine import UserQueryReceived
            from stateward.engine.testing import Scenario, ScriptedModel, replay
            from stateward.machines import assistant

            machine = assistant(ScriptedModel(default="Hello.", name="fake"))
            trial = replay(Scenario(machine, UserQueryReceived(content="Hi")), ["model:fake#1=transient"])
            assert "answered" in trial.outcome.path and not trial.broken
    """
    faults = parse(script)
    played = play(scenario, faults)
    if idle := [str(fault) for fault in faults if fault not in played.script]:
        sites = dict.fromkeys(str(fault.site) for fault in played.candidates if fault.site.name)
        problem = f"the run never came to {', '.join(idle)}. It came to: {', '.join(list(sites)[:20])}."
        if any(fault.choice and str(fault) in idle for fault in faults):
            choices = [
                str(fault) for fault in play(scenario, played.script, Variations()).candidates if fault.choice
            ]
            problem += f" The other choices were: {', '.join(choices[:20]) or 'none'}."
        raise ValueError(problem)
    return played.trial


def play(scenario: Scenario, script: Script, variations: Variations | None = None) -> TrialResult:
    """With `variations`, the result's candidates include those that it finds."""
    if not isinstance(scenario, Scenario):
        raise TypeError(f"{scenario!r} is not a Scenario. Write Scenario(machine, first_event, deps=Fakes).")

    async def run_trial() -> TrialResult:
        harness = TrialHarness(scenario, script, variations)
        outcome = await harness.play()
        broken = {}
        for rule, where, message in _broken_rules(harness, outcome):
            if rule not in scenario.tolerate:
                broken[rule if where is None else f"{rule} in {where}"] = message
        for invariant in scenario.invariants:
            try:
                verdict = await threads.resolved(invariant(outcome, harness.deps))
                if verdict is not None and not verdict:
                    broken[label_of(invariant)] = f"it returned {verdict!r}."
            except Exception as error:
                message = f"{type(error).__name__}: {error}".removeprefix("AssertionError: ")
                broken[label_of(invariant)] = message or "an assertion failed."
        injected = tuple(fault for fault in script if fault in harness.injected)
        trial = Trial(tuple(map(str, injected)), outcome, harness.deps, broken)
        return TrialResult(
            trial, injected, tuple(harness.candidates), harness.agent.machine, harness.unaccepted
        )

    with _deterministic_scheduling(), VirtualClock(start=scenario.start) as clock:
        return clock.run(run_trial)


def family(outcome: Outcome, within: tuple[str, ...] = ()) -> Iterator[tuple[Outcome, tuple[str, ...]]]:
    """A run and its descendants, each with the names of every `Each` and child machine above it."""
    yield outcome, within
    for child in outcome.children:
        entry = outcome.records[visit_of(child.id) - 1]
        yield from family(child, (*within, entry.target or "", child.machine))


def _broken_rules(harness: TrialHarness, outcome: Outcome) -> Iterator[tuple[Rule, str | None, str]]:
    """Each built-in rule that the run broke, with where (if that applies) and a message."""
    hung = any(fault.what == HANG for fault in harness.injected)
    scripted = {INJECTED_CODE, *(fault.code for fault in harness.injected if fault.code)}
    if harness.records > MAX_RECORDS:
        yield "endless loop", None, f"the run wrote {MAX_RECORDS:,} records and had not ended."
    elif name := harness.hung_work:
        yield "hang", name, "after a week nothing had stopped it. Add a timer, or Limits(seconds=...)."
    elif harness.scenario.lasts is None and outcome.status not in ENDED:
        if outcome.status == "running" or outcome.deadline is not None:
            yield "endless loop", None, f"after ten years the run was still busy, in {outcome.state!r}."
    for run, within in family(outcome):
        for record in run.records:
            if not holds(record, Failed) and (record.kind != "end" or holds(record, Cancelled)):
                continue
            if "chosen" in record.detail:
                continue
            failure, where = record.data, "/".join((*within[-1:], record.source or ""))
            kind, code, message = failure["kind"], failure["code"], failure["message"]
            if kind == "exhausted" and (code == "steps" or (code == "seconds" and not hung)):
                yield "endless loop", None, f"only a limit stopped it: {message}"
            elif kind == "bug" and code not in scripted:
                yield "bug", where, f"{failure['error']}: {message}".removeprefix(": ")
            elif record.kind == "end":
                yield "unrouted failure", where, f"no row took this {kind} failure: {message}"


@contextlib.contextmanager
def _deterministic_scheduling() -> Iterator[None]:
    """Seed the order in which trio runs ready tasks, which is otherwise random, so that a script replays.

    These are the two private names that trio keeps for pytest-trio and Hypothesis to do the same.
    """
    scheduler: Any = trio._core._run
    before = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r.getstate()
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(0)
    try:
        yield
    finally:
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = before[0]
        scheduler._r.setstate(before[1])
