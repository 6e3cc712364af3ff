"""Random machines, events and crash points, held against an oracle that reads only the drawn table."""

import anyio
import pytest
import trio
import trio.testing
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from stateward.engine import (
    Agent,
    Event,
    EventRefused,
    Failed,
    Failure,
    Final,
    Group,
    Limits,
    Machine,
    MemoryStore,
    Retry,
    State,
    StoreError,
    recover,
    state,
)
from stateward.engine.core import snapshot
from stateward.engine.core.run_state import RunState
from stateward.engine.loop import clock
from tests.support.kit import Answer, Go, Ok

EVENTS = st.sampled_from([Go(), Answer()])


class Mortal(MemoryStore):
    """Once `lives` commits have been made it fails, just before or just after the next, until revived."""

    lives, after = None, False

    def commit(self, writes):
        if self.lives == 0:
            if self.after:
                self.after = False
                super().commit(writes)
            raise StoreError("crashed")
        self.lives = self.lives and self.lives - 1
        return super().commit(writes)


def even(log, event):
    return log.count(Event) % 2 == 0


@st.composite
def machines(draw):
    effects = []

    async def effect(visit: int) -> None:
        effects.append(("call", visit))

    def activity(repeatable):
        async def work(run, event) -> Ok:
            if not repeatable:
                effects.append(("activity", run.visit.seq))
            await run.call(effect, run.visit.seq)
            await anyio.sleep(1)
            if run.visit.seq % 3 == 0:
                raise Failure("transient", "every third")
            return Ok()

        return work

    kinds = draw(st.lists(st.sampled_from([True, None, False]), min_size=2, max_size=5))
    states = [
        State(f"s{n}") if kind is None else state(name=f"s{n}", repeatable=kind)(activity(kind))
        for n, kind in enumerate(kinds)
    ]
    group = Group("group", *states[draw(st.integers(1, len(states) - 1)) :])
    targets = st.sampled_from([*states, *states, group, group.history(), Final("end")])
    rows = []
    for source in draw(st.lists(st.sampled_from([*states, group]), min_size=2, max_size=10)):
        trigger = draw(st.sampled_from([Go, Go, Answer, Failed, 0.5, 30]))
        row = source.on(trigger) if isinstance(trigger, type) else source.after(trigger)
        row = row.when(even) if draw(st.booleans()) else row
        row = row.at_most(2) if draw(st.booleans()) else row
        action = draw(st.sampled_from(["to", "to", "again", "stay", "defer"]))
        rows.append(
            source.defer(Answer) if action == "defer"
            else row.stay() if action == "stay"
            else row.to(draw(targets), again=action == "again")
        )  # fmt: skip
    for source, kind in zip(states, kinds, strict=True):
        rows.append(source.on(Go if kind is None else Ok).to(draw(targets)))
        if kind is not None and draw(st.booleans()):
            rows.append(recover(source, retry=Retry(attempts=2), escalate=draw(st.sampled_from(states))))
    tolerate = ["unreachable", "dead end", "shadowed"]
    machine = Machine("m", group, rows, initial=states[0], tolerate=tolerate, forever=False)
    return machine, effects


class Runs(RuleBasedStateMachine):
    @initialize(made=machines())
    def build(self, made):
        self.machine, self.effects = made
        self.store, self.now, self.keys, self.journal = Mortal(), 1e9, [], []
        self.perform(lambda agent: agent.arun(id="r"))

    def perform(self, action):
        """Each action is by a new agent, so all that it knows is what it reads from the journal."""

        async def main():
            agent = Agent(self.machine, store=self.store, limits=Limits(steps=8))
            agent._watcher._shared = False  # no other process is alive, so there is nothing to watch for
            try:
                outcome = await action(agent)
            except (StoreError, EventRefused):
                return False
            finally:
                self.store.lives, self.now = None, clock.now()
                agent._local.release_lease()
            if live := agent._services.cache.pop("r"):
                assert _facts(live.run_state) == _facts(self.replayed())
            stored = agent.get("r")
            assert (outcome.path, outcome.event, outcome.usage) == (stored.path, stored.event, stored.usage)
            return True

        virtual = trio.testing.MockClock(autojump_threshold=0)
        clock.set_epoch(virtual, self.now)
        return trio.run(main, clock=virtual)

    def replayed(self):
        run_state = RunState(self.machine._table, "r")
        for record in self.store.records("r", 0, 10**6):
            run_state.replay(record)
        return run_state

    @rule(event=EVENTS, lives=st.none() | st.integers(0, 6), after=st.booleans(), wait=st.booleans())
    def send(self, event, lives, after, wait):
        self.store.lives, self.store.after, key = lives, after, f"{len(self.keys)} {len(self.journal)}"
        if self.perform(lambda agent: agent.asend("r", event, key=key, wait=wait)):
            self.keys.append(key)

    @precondition(lambda self: self.keys)
    @rule(event=EVENTS)
    def send_a_key_again(self, event):
        assert self.perform(lambda agent: agent.asend("r", event, key=self.keys[-1]))

    @rule(lives=st.lists(st.integers(1, 4), min_size=3, max_size=3))
    def crash_again_and_again(self, lives):
        """Few commits apart, so that crashes fall between a call's intent, its result and the next move."""
        self.send(Go(), 0, False, False)
        self.send(Go(), lives[0], False, True)
        for more in lives[1:]:
            self.resume_later(0, more, False)

    @rule(seconds=st.sampled_from([0, 1, 60]), lives=st.none() | st.integers(0, 6), after=st.booleans())
    def resume_later(self, seconds, lives, after):
        self.store.lives, self.store.after, self.now = lives, after, self.now + seconds
        self.perform(lambda agent: agent.aresume("r"))

    @invariant()
    def the_journal_only_grows_and_holds_every_acknowledged_event_once(self):
        records = self.store.records("r", 0, 10**6)
        assert records[: len(self.journal)] == self.journal
        assert [record.seq for record in records] == list(range(1, len(records) + 1))
        assert all([record.key for record in records].count(key) == 1 for key in self.keys)
        self.journal = records

    @invariant()
    def the_head_is_what_the_journal_says(self):
        head, records = self.store.head("r"), self.store.records("r", 0, 10**6)
        assert (head.state, head.seq) == ([r.target for r in records if r.target][-1], len(records))

    @invariant()
    def every_transition_is_a_row_of_the_table(self):
        graph = self.machine.to_graph()
        rows = {(row["source"], row["label"]): row for row in graph["rows"]}
        parents, here = {s["name"]: s["parent"] for s in graph["states"]}, None
        for record in self.store.records("r", 0, 10**6):
            if record.kind in ("move", "stay", "defer"):
                row = rows[record.detail.get("owner", record.source), record.row]
                assert record.source == here
                assert row["source"] in (here, parents[here])
                assert (row["action"], row["event"]) == (record.kind, record.type)
                assert row["target"] in (record.target, parents.get(record.target))
            here = record.target or here

    @invariant()
    def nothing_is_done_twice(self):
        assert len(self.effects) == len(set(self.effects))


def _facts(run_state):
    names = (*snapshot._PLAIN.values(), "timers", "path", "event", "entry_event", "work")
    return {name: getattr(run_state, name) for name in names} | {
        "held": list(run_state.deferred),
        "log": run_state.log.all(Event),
        "messages": run_state.prompts.count,
    }


Runs.TestCase.settings = settings(
    max_examples=60,
    stateful_step_count=12,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TestRandomRuns = pytest.mark.slow(pytest.mark.timeout(300)(Runs.TestCase))
