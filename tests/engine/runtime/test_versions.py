"""Stored runs, met by a machine that has changed since."""

import anyio
import pytest

from stateward.engine import Agent, Event, Group, Machine, MachineChanged, MemoryStore, State, fold, state
from stateward.engine.core import snapshot
from tests.support.kit import Answer, Go, Note, Ok, asking, done, gave_up
from tests.support.processes import ForkedProgram
from tests.support.time import virtual


def test_a_renamed_state_is_refused_untouched_and_then_carries_on_with_a_mapping(location):
    """Field case: a run must not resume on a changed graph unnoticed."""
    effects = []

    def build(name, **options):
        @state
        async def charge(run, event):
            effects.append("charge")
            return Ok()

        ask = State(name)
        rows = [
            Group("order", charge, ask),
            charge.on(Ok).to(ask),
            ask.on(Answer).to(done),
            ask.after(99).to(gave_up),
        ]
        return Agent(Machine("m", rows, initial=charge, **options), store=location)

    before = build("ask").run(id="r")
    with pytest.raises(MachineChanged, match=r"is in 'ask', which machine 'm' no longer has.*renamed="):
        build("confirm").send("r", Answer())
    assert build("confirm").get("r").records == before.records
    renamed = build("confirm", renamed={"ask": "confirm"})
    assert renamed.resume("r").deadline == before.deadline
    assert (renamed.send("r", Answer()).status, effects) == ("done", ["charge"])


def test_resuming_follows_the_recorded_states_and_asks_no_guard(location):
    def build(guard):
        first, second = State("first"), State("second")
        rows = [first.on(Go).when(guard).to(second), second.on(Answer).to(done)]
        return Agent(Machine("m", rows, initial=first), store=location)

    build(lambda log, event: True).send("r", Go(), start=True)
    assert build(lambda log, event: 1 / 0).send("r", Answer()).status == "done"


@virtual
async def test_a_timer_added_since_counts_from_when_the_state_was_entered(location):
    await Agent(asking(), store=location).arun(id="r")
    await anyio.sleep(100)
    assert (
        await Agent(asking(lambda s: s.after(60).to(gave_up)), store=location).aresume("r")
    ).state == "gave_up"


def test_a_changed_event_needs_an_upgrade_and_a_renamed_one_its_old_tag(location):
    class Old(Event, tag="Payment"):
        cents: int

    class New(Event, tag="Payment"):
        euros: float

    class Upgraded(New, tag="Payment"):
        @classmethod
        def upgrade(cls, data):
            return {"euros": data["cents"] / 100} if "cents" in data else data

    def build(kind):
        return Agent(asking(lambda s: s.on(kind).stay()), store=location)

    build(Old).send("r", Old(cents=250), start=True)
    with pytest.raises(MachineChanged, match=r"no longer accepts.*New\.upgrade"):
        build(New).send("r", Answer())
    assert build(Upgraded).resume("r").event == Upgraded(euros=2.5)


@pytest.mark.slow
def test_a_stored_run_is_plain_data_and_opening_it_imports_nothing(tmp_path):
    """Field case: loading a saved run must not import or call code."""
    (tmp_path / "secret_sauce.py").write_text(
        "from stateward.engine import Event\nclass Sauce(Event):\n    heat: int\n"
    )
    program = ForkedProgram(
        tmp_path,
        """
        import sys
        from stateward.engine import *
        ask = State("ask")
        agent = Agent(Machine("m", ask.on(Started).to(Final("end")), initial=ask), store="s.db")
        """,
    )
    program("from secret_sauce import Sauce; agent.run(Sauce(heat=3), id='r')")
    said = program("""
        print(agent.get("r").records[0].data)
        try:
            agent.send("r", Started())
        except MachineChanged as error:
            print(error)
        print("secret_sauce" in sys.modules)
    """).splitlines()
    assert (said[0], said[2]) == ("{'heat': 3}", "False")
    assert "unknown type 'Sauce'. Import the module" in said[1]


@virtual
async def test_a_run_that_lives_for_ever_resumes_from_a_snapshot_unless_its_folds_changed(store, monkeypatch):
    monkeypatch.setattr(snapshot, "EVERY", 10)
    read, records, totals = [], store.records, []
    monkeypatch.setattr(store, "records", lambda *span: read.extend(found := records(*span)) or found)

    @fold(Go, start=0)
    def total(so_far, go) -> int:
        return so_far + go.n

    @fold(Go, start=0)
    def doubled(so_far, go) -> int:
        return so_far + 2 * go.n

    def build(derived):
        def report(log, event):
            totals.append((log.fold(derived), log.count(Go), log.count(Go, within=4.5), log.last(Go).n))
            return True

        watch = State("watch")
        rows = [watch.on(Go).stay(), watch.on(Note).when(report).stay()]
        return Agent(Machine("m", rows, initial=watch, forever=True, keep=3, folds=[derived]), store=store)

    agent = build(total)
    for n in range(95):
        await anyio.sleep(1)
        await agent.asend("r", Go(n=n), start=True)
    await build(total).asend("r", Note())
    assert len(read) < 10
    await build(doubled).asend("r", Note())
    assert totals == [(4465, 95, 5, 94), (8930, 95, 5, 94)]


def test_a_new_timer_that_cannot_be_worked_out_for_an_old_run_is_a_change_of_machine():
    def as_noted(log, event):
        return len(log.last(Note).text)

    store = MemoryStore()
    Agent(asking(), store=store).run(id="r")
    with pytest.raises(MachineChanged, match=r"as_noted.*has no Note yet"):
        Agent(asking(lambda ask: ask.after(as_noted).to(done)), store=store).resume("r")
