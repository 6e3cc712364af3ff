"""Chooses scripts: each fault alone, then faults in the work that those uncover, then random combinations."""

import random
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from stateward.engine.core.events import Event
from stateward.engine.core.introspect import label_of
from stateward.engine.core.rules.rulebook import tools_in
from stateward.engine.loop.loops import logger
from stateward.engine.testing.rehearsal.coverage import Coverage
from stateward.engine.testing.rehearsal.faults import CALL_POINTS, Fault, Script
from stateward.engine.testing.rehearsal.report import Breach, Rehearsal
from stateward.engine.testing.rehearsal.scenario import Scenario, with_sender
from stateward.engine.testing.rehearsal.trial import TrialResult, play


def rehearse(scenario: Scenario, *, combinations: int = 200, faults: int = 3, seed: int = 0) -> Rehearsal:
    """Find out what a machine does when things go wrong, before it meets a real system.

    Each activity and call fails in each way, once and for good, and the process crashes on each side of each
    record. Then `combinations` scripts of up to `faults` faults are drawn from `seed`. A breach is shrunk until
    it needs every fault in its script.
    """
    if combinations < 0 or faults < 2:
        raise ValueError(
            "combinations must be 0 or more, and faults, the most in one combination, 2 or more."
        )
    was_disabled, logger.disabled = logger.disabled, True  # or each injected outage is logged as a real one
    try:
        search = _Search(scenario)
        if not search.first.trial.broken:  # otherwise every script would only break it again
            search.try_single_faults()
            search.try_combinations(combinations, faults, random.Random(seed))
    finally:
        logger.disabled = was_disabled
    breaches = tuple(search.breaches.values())
    machine = search.first.machine
    unaccepted = tuple(_unaccepted(scenario, *each) for each in search.unaccepted.items())
    listed = dict.fromkeys(tool.schema.name for tool in tools_in(machine._table.family))
    uncalled = tuple(name for name in listed if name not in search.called)
    return Rehearsal(machine.name, len(search.tried), breaches, search.coverage, unaccepted, uncalled)


def _unaccepted(scenario: Scenario, number: int, refusal: str | None) -> str:
    sent, actor, _ = with_sender(scenario.answers[number - 1])
    what = (sent.__tag__ if isinstance(sent, Event) else label_of(sent)) + (f" by {actor!r}" if actor else "")
    return f"answer {number}, {what}: {refusal or 'no run waited for it.'}"


class _Search:
    """The scripts tried so far, the rows that they took, and the smallest trial for each breach."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.tried: set[frozenset[Fault]] = {frozenset()}
        self.breaches: dict[str, Breach] = {}
        self.first = play(scenario, ())
        self.coverage = Coverage(self.first.machine.to_graph())
        self.unaccepted = self.first.unaccepted
        """The answers that no trial has accepted, each with the first reason that is known."""
        self.called: set[str] = set()
        self.note(self.first)

    def attempt(self, script: Script) -> TrialResult | None:
        if frozenset(script) in self.tried:
            return None
        self.tried.add(frozenset(script))
        played = play(self.scenario, script)
        self.note(played)
        return played

    def note(self, played: TrialResult) -> None:
        self.coverage.add(played.trial.outcome)
        still = played.unaccepted
        self.unaccepted = {n: why or still[n] for n, why in self.unaccepted.items() if n in still}
        self.called |= {fault.site.name for fault in played.candidates if fault.site.point == "tool"}
        for name in played.trial.broken:
            if name not in self.breaches or len(played.script) < len(self.breaches[name].trial.script):
                smallest = self.shrink(played, name)
                trial, again = smallest.trial, name in play(self.scenario, smallest.script).trial.broken
                self.breaches[name] = Breach(name, trial.broken[name], trial, again)

    def try_single_faults(self) -> None:
        """Work that only a fault leads to, such as a fallback, gets its own faults on top of that one."""
        known = {_work_key(fault) for fault in self.first.candidates}
        queue = deque([(self.first.script, self.first.candidates)])
        while queue:
            base, candidates = queue.popleft()
            for played in self._try_each(base, candidates):
                new = [n for n, fault in enumerate(played.candidates) if _work_key(fault) not in known]
                if new and "endless loop" not in played.trial.broken:
                    later = played.candidates[new[0] :]
                    fresh = tuple(f for f in later if f.site.point == "record" or _work_key(f) not in known)
                    known |= set(map(_work_key, fresh))
                    queue.append((played.script, fresh))

    def _try_each(self, base: Script, candidates: Script) -> Iterator[TrialResult]:
        for fault in candidates:
            if (played := self.attempt((*base, fault))) is None:
                continue
            yield played
            outage = replace(fault, persistent=True)
            recurs = any(outage.applies_to(f.site) and f.site != fault.site for f in played.candidates)
            if fault.site.point in CALL_POINTS and recurs and (played := self.attempt((*base, outage))):
                yield played

    def try_combinations(self, count: int, most: int, rng: random.Random) -> None:
        """Draw each added fault from the previous trial's candidates, so that the run does reach it."""
        for _ in range(count):
            played, size = self.first, rng.randint(2, most)
            for _ in range(size):
                free = [f for f in played.candidates if not any(g.applies_to(f.site) for g in played.script)]
                if not free or "endless loop" in played.trial.broken:
                    break
                site = rng.choice(list(dict.fromkeys(fault.site for fault in free)))
                fault = rng.choice([fault for fault in free if fault.site == site])
                persistent = site.point in CALL_POINTS and rng.random() < 0.2
                script = (*played.script, replace(fault, persistent=persistent))
                played = self.attempt(script) or play(self.scenario, script)

    def shrink(self, played: TrialResult, name: str) -> TrialResult:
        for script in dict.fromkeys(_simpler(played.script)):
            if name in (simpler := play(self.scenario, script)).trial.broken:
                return self.shrink(simpler, name)
        return played


def _simpler(script: Script) -> Iterator[Script]:
    for index, fault in enumerate(script):
        rest = script[:index] + script[index + 1 :]
        yield rest
        # Without this fault, later attempts at the same work may each come one place earlier.
        yield tuple(
            replace(f, site=replace(f.site, nth=f.site.nth - 1))
            if f.site.name and _work_key(f) == _work_key(fault) and f.site.nth > fault.site.nth
            else f
            for f in rest
        )
    for index, fault in enumerate(script):
        if fault.persistent:
            yield (*script[:index], replace(fault, persistent=False), *script[index + 1 :])


def _work_key(fault: Fault) -> object:
    site = fault.site
    return site if site.point == "answer" else (site.point, site.name)
