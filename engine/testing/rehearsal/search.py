"""Chooses scripts: each fault alone, then faults in the work that those uncover, then random combinations."""

import random
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from stateward.engine.core.events import Event
from stateward.engine.core.introspect import label_of
from stateward.engine.core.rules.rulebook import tools_in
from stateward.engine.loop.loops import logger
from stateward.engine.testing.rehearsal.codes import is_users_own
from stateward.engine.testing.rehearsal.coverage import Coverage
from stateward.engine.testing.rehearsal.faults import NAMED_POINTS, Fault, Script, Site
from stateward.engine.testing.rehearsal.report import Breach, Rehearsal
from stateward.engine.testing.rehearsal.scenario import Scenario, with_sender
from stateward.engine.testing.rehearsal.trial import TrialResult, family, play
from stateward.engine.testing.rehearsal.variations import Variations


def rehearse(scenario: Scenario, *, combinations: int = 200, faults: int = 3, seed: int = 0) -> Rehearsal:
    """Run a scenario many times on virtual time, with something else going wrong each time.

    It first plays the run with no fault, and stops there if that breaks an invariant. Then each activity and call
    fails in each way, both once and for good, and the process crashes before and after each record. Calls also fail
    with the codes that your guards test, models make their other choices, and the checks of `refine` fail the work.
    Last come random combinations of those faults.

    Besides your invariants, every trial is held to four rules: no failure that no row takes, no endless loop, no
    hang and no bug. Each breach is shrunk until its script needs every fault in it. Passing is evidence and not
    proof. A rehearsal takes over the loop behind blocking calls, so do not run one beside real runs in the same
    process.

    Args:
        scenario: The machine, its fakes and its invariants.
        combinations: How many random scripts of several faults to try.
        faults: The most faults in one of those scripts.
        seed: The seed from which they are drawn.

    Returns:
        A `Rehearsal`, which is true if nothing was breached.

    Raises:
        TypeError: `scenario` is not a `Scenario`.
        ValueError: `combinations` is negative, `faults` is less than 2, or the machine lives for ever and the
            scenario has no `lasts`.

    Example:
        ::

            from stateward.engine import Event, Final, Machine, Retry, recover, state
            from stateward.engine.testing import Scenario, rehearse

            class Order(Event): ...

            class Charged(Event): ...

            class FakeBank:
                charges = 0

                async def pay(self) -> None:
                    self.charges += 1

            @state
            async def charge(run, order: Order) -> Charged:
                await run.call(run.deps.pay)
                return Charged()

            def charged_once(outcome, bank):
                return bank.charges <= 1

            recovery = recover(charge, retry=Retry(), escalate=Final("failed", status="failed"))
            machine = Machine("checkout", charge.on(Charged).to(Final("done")), recovery, initial=charge)
            result = rehearse(Scenario(machine, Order(), deps=FakeBank, invariants=[charged_once]), combinations=10)
            assert result, result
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
    possible = tuple(each for each in search.possible.values() if each.name not in search.breaches)
    return Rehearsal(
        machine.name, len(search.tried), breaches, search.coverage, unaccepted, uncalled, possible
    )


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
        self.possible: dict[tuple[str, frozenset[str]], Breach] = {}
        """By name, and by the user's codes in the script."""
        self.variations = Variations()
        self.steering: set[object] = set()
        """The choices that have been seen to change a run's route, by `_work_key`."""
        self.coded_sites: dict[tuple[str, str], dict[str, Site]] = {}
        """By state and failure with a code of the user's: the first call of each name that might fail so."""
        self.first = self.play(())
        self.coverage = Coverage(self.first.machine)
        self.unaccepted = self.first.unaccepted
        """The answers that no trial has accepted, each with the first reason that is known."""
        self.called: set[str] = set()
        self.note(self.first)

    def play(self, script: Script) -> TrialResult:
        return play(self.scenario, script, self.variations)

    def attempt(self, script: Script, unless_route: object = None) -> TrialResult | None:
        """Play a script and note what it shows, unless it has been played or takes that route."""
        if frozenset(script) in self.tried:
            return None
        self.tried.add(frozenset(script))
        played = self.play(script)
        if unless_route is not None and _route(played) == unless_route:
            return None
        self.note(played)
        return played

    def note(self, played: TrialResult) -> None:
        self.coverage.add(played.trial.outcome)
        still = played.unaccepted
        self.unaccepted = {n: why or still[n] for n, why in self.unaccepted.items() if n in still}
        self.called |= {fault.site.name for fault in played.candidates if fault.site.point == "tool"}
        for fault in played.candidates:
            if fault.state and is_users_own(fault.code):
                self.coded_sites.setdefault((fault.state, fault.what), {}).setdefault(
                    fault.site.name, fault.site
                )
        for name in played.trial.broken:
            known = self.breaches.get(name) or self.possible.get((name, _own_codes(played.script)))
            if known is None or len(played.script) < len(known.script):
                smallest = self.shrink(played, name)
                trial, again = smallest.trial, name in self.play(smallest.script).trial.broken
                breach = Breach(name, trial.broken[name], trial, again)
                if self._depends_on_a_guess(smallest.script, name):
                    self.possible[name, _own_codes(smallest.script)] = breach
                else:
                    self.breaches[name] = breach

    def _depends_on_a_guess(self, script: Script, name: str) -> bool:
        """Whether the breach goes away if a code of the user's comes from another of the state's calls."""
        for fault in script:
            for site in self.coded_sites.get((fault.state, fault.what), {}).values():
                if site.name != fault.site.name:
                    moved = replace(fault, site=site)
                    played = self.play(tuple(moved if each == fault else each for each in script))
                    if moved in played.script and name not in played.trial.broken:
                        return True
        return False

    def try_single_faults(self) -> None:
        """Work that only a fault leads to, such as a fallback, gets its own faults on top of that one."""
        known = {_work_key(fault) for fault in self.first.candidates}
        queue = deque([(self.first, self.first.candidates)])
        while queue:
            base, candidates = queue.popleft()
            for played in self._try_each(base, candidates):
                new = [n for n, fault in enumerate(played.candidates) if _work_key(fault) not in known]
                if new and "endless loop" not in played.trial.broken:
                    later = played.candidates[new[0] :]
                    has_new_work = any(not played.candidates[n].state for n in new)
                    fresh = tuple(
                        f
                        for f in later
                        if (has_new_work and f.site.point == "record") or _work_key(f) not in known
                    )
                    known |= set(map(_work_key, fresh))
                    queue.append((played, fresh))

    def _try_each(self, before: TrialResult, candidates: Script) -> Iterator[TrialResult]:
        base, route = before.script, _route(before)
        for fault in candidates:
            # A choice that changes no route is dropped, or it would break invariants that expect the fake's answer.
            if (played := self.attempt((*base, fault), route if fault.choice else None)) is None:
                continue
            if fault.choice:
                self.steering.add(_work_key(fault))
            yield played
            outage = replace(fault, persistent=True)
            recurs = any(outage.applies_to(f.site) and f.site != fault.site for f in played.candidates)
            if fault.site.point in NAMED_POINTS and recurs and (played := self.attempt((*base, outage))):
                yield played

    def try_combinations(self, count: int, most: int, rng: random.Random) -> None:
        """Draw each added fault from the previous trial's candidates, so that the run does reach it."""
        for _ in range(count):
            played, size = self.first, rng.randint(2, most)
            for _ in range(size):
                free = [f for f in played.candidates if not any(g.applies_to(f.site) for g in played.script)]
                free = [f for f in free if not f.choice or _work_key(f) in self.steering]
                if not free or "endless loop" in played.trial.broken:
                    break
                site = rng.choice(list(dict.fromkeys(fault.site for fault in free)))
                fault = rng.choice([fault for fault in free if fault.site == site])
                persistent = site.point in NAMED_POINTS and rng.random() < 0.2
                script = (*played.script, replace(fault, persistent=persistent))
                played = self.attempt(script) or self.play(script)

    def shrink(self, played: TrialResult, name: str) -> TrialResult:
        for script in dict.fromkeys(_simpler(played.script)):
            if name in (simpler := self.play(script)).trial.broken:
                return self.shrink(simpler, name)
        return played


def _simpler(script: Script) -> Iterator[Script]:
    for index, fault in enumerate(script):
        rest = script[:index] + script[index + 1 :]
        yield rest
        # Without this fault, later attempts at the same work may each come one place earlier.
        yield tuple(
            replace(f, site=replace(f.site, nth=f.site.nth - 1))
            if f.site.name
            and (f.site.point, f.site.name) == (fault.site.point, fault.site.name)
            and f.site.nth > fault.site.nth
            else f
            for f in rest
        )
    for index, fault in enumerate(script):
        if fault.persistent:
            yield (*script[:index], replace(fault, persistent=False), *script[index + 1 :])


def _work_key(fault: Fault) -> object:
    """The faults with one key are tried on top of one script: the first that comes to any of them."""
    site = fault.site
    if fault.state:
        return site.point, site.name, fault.state, fault.what
    return site if site.point == "answer" else (site.point, site.name)


def _route(played: TrialResult) -> object:
    runs = family(played.trial.outcome)
    return [[(r.source, r.row, r.target) for r in run.records if r.kind != "note"] for run, _ in runs]


def _own_codes(script: Script) -> frozenset[str]:
    return frozenset(fault.what for fault in script if is_users_own(fault.code))
