"""A stored tag finds the right class: beside a built-in event of that name, and where the class was never made."""

import gzip
import json
from pathlib import Path

import pytest
from pydantic import create_model

from stateward.engine import (
    Agent,
    Cancelled,
    DefinitionError,
    Each,
    Event,
    Failed,
    Joined,
    Machine,
    MemoryStore,
    Started,
    State,
    state,
)
from stateward.engine.core import snapshot
from stateward.engine.core.builtin import is_builtin
from stateward.engine.core.events import Resumed, subclasses
from tests.support.kit import Answer, Gate, Go, Note, Ok, asking, done, gave_up, interrupt, single
from tests.support.processes import ForkedProgram
from tests.support.time import virtual

BUILT_IN = sorted(kind.__tag__ for kind in subclasses(Event) if is_builtin(kind) and kind is not Event)


def own_event(name, **fields):
    return create_model(name, __base__=Event, **fields)


@pytest.mark.parametrize("fields", [{}, {"by": (str, "ana")}], ids=["no fields", "a field"])
@pytest.mark.anyio
async def test_a_users_resumed_is_told_from_the_engines_after_a_crash(location, fields):
    mine, gate = own_event("Resumed", **fields), Gate()

    def agent():
        work, ask = state(name="work", repeatable=True)(gate), State("ask")
        rows = [work.on(Ok).to(ask), ask.on(mine).stay(), ask.on(Answer).to(done)]
        return Agent(Machine("m", rows, initial=work), store=location)

    await interrupt(lambda: agent().arun(id="r"), gate.entered)
    gate.opened.set()
    await agent().aresume("r")
    await agent().asend("r", mine())
    outcome = await agent().asend("r", Answer())
    assert (outcome.status, outcome.log.count(mine), outcome.log.count(Resumed)) == ("done", 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_an_event_may_have_the_name_of_any_built_in_one(name, tmp_path):
    mine, store = own_event(name, by=(str, ...)), MemoryStore()

    def agent():
        async def work(run, event):
            run.emit(mine(by="work"))
            return Ok()

        first, ask = state(work), State("ask")
        rows = [first.on(Ok).to(ask), ask.on(mine).stay(), ask.on(Answer).to(done)]
        return Agent(Machine("m", rows, initial=first), store=store)

    agent().run(id="r")
    agent().send("r", mine(by="ana"))
    outcome = agent().fork("r", new_id="fork")
    outcome = agent().cancel(outcome.id)
    assert outcome.log.all(mine) == [mine(by="work"), mine(by="ana")]
    assert (outcome.log.count(Started), type(agent().get("fork").event)) == (1, Cancelled)
    assert (outcome.prompts, outcome.usage.calls, outcome.forked_from) == ({}, 0, "r")
    assert agent().get("r").forked_from is None
    agent().export(tmp_path / "runs.jsonl")
    assert sorted(Agent(agent().machine).import_(tmp_path / "runs.jsonl")) == ["fork", "r"]


def test_a_table_that_names_both_says_to_give_the_users_a_tag():
    with pytest.raises(DefinitionError, match="Give yours tag="):
        asking(lambda ask: ask.on(own_event("Timeout")).stay(), lambda ask: ask.after(1).to(gave_up))


def joined_by(*children):
    each = Each("each", children)
    outcome = Agent(Machine("parent", each.on(Joined).to(done), initial=each)).run()
    return outcome.event


def returning(name, event):
    work = state(name="work")(lambda run, _: event)
    return Machine(name, work.on(type(event)).to(done), initial=work)


def test_joined_tells_apart_results_that_have_one_tag():
    class Count(Event, tag="Result"):
        n: int

    class Text(Event, tag="Result"):
        text: str

    mine = own_event("Failed", reason=(str, ...))
    results = [Count(n=1), Text(text="a"), mine(reason="no")]
    joined = joined_by(
        *(returning(str(n), event) for n, event in enumerate(results)), single(lambda run, _: 1 / 0)
    )
    assert [joined.results(type(event)) for event in results] == [[event] for event in results]
    assert [failure.error for failure in joined.results(Failed)] == ["ZeroDivisionError"]


@virtual
async def test_a_snapshot_keeps_the_count_of_a_class_that_a_function_makes_again_and_again(monkeypatch):
    monkeypatch.setattr(snapshot, "EVERY", 10)
    store, counts = MemoryStore(), []

    def made():
        class Extra(Go): ...

        return Extra()

    def agent():
        counted = lambda ask: ask.on(Note).when(lambda log, _: not counts.append(log.count(Go))).stay()  # noqa: E731
        return Agent(asking(lambda ask: ask.on(Go).stay(), counted, forever=True), store=store)

    first = agent()
    for _ in range(25):
        await first.asend("r", made(), start=True)
    await agent().asend("r", Note())
    assert counts == [25]


SHOP = """
    import datetime
    from typing import Generic, Literal, TypeVar
    from pydantic import BaseModel, create_model
    from stateward.engine import *

    T = TypeVar("T")

    class Invoice(BaseModel):
        due: datetime.date

    class Found(Event, Generic[T]):
        item: T

    class Order(Event):
        n: int

    class Resumed(Event):
        by: str

    class Cancelled(Event):
        reason: str

    invoice = Invoice(due=datetime.date(2030, 1, 2))

    def local():
        class Rush(Order):
            fee: int
        return Rush(n=1, fee=5)

    RESULTS = {
        "generic": lambda: Found[Invoice](item=invoice),
        "nested": lambda: Found[dict[str, list[Invoice | None]]](item={"a": [invoice, None]}),
        "literal": lambda: Found[tuple[Literal["a", 1], datetime.date]](item=(1, invoice.due)),
        "local": local,
        "dynamic": lambda: create_model("Bulk", __base__=Order, crates=(int, ...))(n=1, crates=2),
    }

    @state(repeatable=True)
    async def find(run, event):
        if run.id == "crashed" and not run.log.count(Event) > 1:
            import os
            os._exit(0)
        return RESULTS.get(run.id.partition("/")[0].removeprefix("parent of "), lambda: Order(n=1))()

    ask, done = State("ask"), Final("done")
    rows = [find.on(Found).to(ask), find.on(Order).to(ask), ask.on(Order).stay(), ask.on(Started).to(done)]
    rows += [ask.on(Resumed).stay(), ask.on(Cancelled).stay()]
    agent = Agent(Machine("shop", rows, initial=find), store="s.db")

    child = Machine("child", find.on(Found).to(done), find.on(Order).to(done), initial=find)
    each, wait = Each("each", child), State("wait")
    parent = Agent(Machine("parent", each.on(Joined).to(wait), wait.on(Started).to(done), initial=each), store="s.db")
"""
WRITE = """
    class Scripted(Order):
        note: str

    for id in RESULTS:
        agent.run(id=id)
    parent.run(id="parent of generic")
    agent.run(id="script")
    agent.send("script", Scripted(n=2, note="hi"))
    agent.run(id="cancelled")
    agent.send("cancelled", Cancelled(reason="mine"))
    agent.cancel("cancelled", reason="the engine's")
    agent.run(id="crashed")
"""
RESUME = """
    agent.resume("crashed")
    agent.send("crashed", Resumed(by="ana"))
"""
READ = """
    def last(id, kind):
        outcome = agent.send(id, Started())
        assert outcome.status == "done"
        return outcome.log.last(kind)

    assert parent.get("parent of generic").event.result(0, Found).item == invoice
    assert last("generic", Found) == Found[Invoice](item=invoice)
    assert last("nested", Found).item == {"a": [invoice, None]}
    assert last("literal", Found).item == (1, invoice.due)
    assert last("local", Order).model_dump() == {"n": 1, "fee": 5}
    assert last("dynamic", Order).model_dump() == {"n": 1, "crates": 2}
    assert last("script", Order).model_dump() == {"n": 2, "note": "hi"}
    assert last("crashed", Resumed) == Resumed(by="ana")
    assert agent.get("cancelled").log.all(Cancelled) == [Cancelled(reason="mine")]
    assert agent.get("cancelled").event.__module__.startswith("stateward")
"""


@pytest.mark.slow
def test_a_new_process_reads_events_of_classes_that_it_has_not_made(tmp_path):
    program = ForkedProgram(tmp_path, SHOP)
    for part in (WRITE, RESUME, READ):
        program(part)


def test_such_events_as_the_first_release_wrote_them_are_read_too(tmp_path):
    """The fixture is the store that the release left after `WRITE` and `RESUME`."""
    stored = Path(__file__).parents[2] / "fixtures" / "tags-1.db.gz"
    (tmp_path / "s.db").write_bytes(gzip.decompress(stored.read_bytes()))
    ForkedProgram(tmp_path, SHOP)(READ)


@pytest.mark.slow
def test_a_deployment_without_a_type_argument_or_a_subclass_keeps_their_fields_as_data(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "from pydantic import BaseModel\n"
        "from tests.support.kit import Go\n"
        "class Receipt(BaseModel):\n    total: int\n"
        "class Timed(Go, time='at'):\n    at: float\n"
    )
    source = f"""
        import sys
        from typing import Generic, TypeVar
        sys.path.append({str(Path(__file__).parents[3])!r})
        from stateward.engine import *
        from tests.support.kit import *
        T = TypeVar("T")
        class Found(Event, Generic[T], tag="Located"):
            item: T
        agent = Agent(asking(lambda ask: [ask.on(Found).stay(), ask.on(Go).stay()]), store="s.db")
    """
    program = ForkedProgram(tmp_path, source)
    program("""
        from plugin import *
        agent.send("r", Found[Receipt](item=Receipt(total=3)), start=True)
        agent.send("r", Timed(n=1, at=100))
    """)
    said = program("""
        import json
        log = agent.send("r", Answer()).log
        found = [log.last(Found).item, log.last(Go).model_dump(), log.count(Go, within=3600), "plugin" in sys.modules]
        from plugin import Timed
        print(json.dumps([*found, log.count(Timed)]))
    """)
    assert json.loads(said) == [{"total": 3}, {"n": 1, "at": 100}, 0, False, 1]
