"""Stores and exports written by released versions must always open, whole, and their runs carry on.

The files in tests/fixtures/ are never made again. For a new format, add a pair:
`python -m tests.engine.runtime.test_stored_formats NUMBER`.
"""

import json
import shutil
import sys
from pathlib import Path

import anyio
import pytest

from stateward.engine import (
    Agent,
    Archive,
    Each,
    Event,
    Final,
    Group,
    Joined,
    Machine,
    Retry,
    Run,
    State,
    fold,
    recover,
    state,
)
from stateward.engine.core import snapshot
from stateward.engine.testing import ScriptedModel

FIXTURES = Path(__file__).parents[2] / "fixtures"
LONG = "A text that is long enough to be stored once, with é and 😀. " * 6
CENTURIES = 1e10


class Request(Event, tag="FixtureRequest"):
    text: str = ""


class Paid(Event, tag="FixturePaid"):
    receipt: str


class Signed(Event, tag="FixtureSigned"): ...


class World:
    def __init__(self, hang=None):
        self.hang, self.charged, self.model = hang, [], ScriptedModel(default="Paid.")


async def charge(run: Run[World], text: str) -> str:
    run.deps.charged.append(run.id)
    if text == "flaky" and run.attempt == 1:
        raise ConnectionRefusedError("not yet")
    return f"receipt for {text}"


@state(repeatable=True)
async def pay(run: Run[World], request: Request) -> Paid:
    receipt = await run.call(charge, request.text)
    await run.ask(run.deps.model, request.text, system=LONG)
    await run.memory.write("customers", run.id, {"bought": "green tea"})
    if run.deps.hang:
        run.deps.hang.cancel()
        await anyio.sleep_forever()
    return Paid(receipt=receipt)


@fold(Request, start=0)
def letters(so_far: int, request: Request) -> int:
    return so_far + len(request.text)


sign, watch, done = State("sign"), State("watch"), Final("done")
signature = Machine("signature", sign.on(Signed).to(done), initial=sign)
collect = Each("collect", signature, over=lambda log, paid: [Request(), Request()])
order = Group("order", pay, collect)
orders = Machine(
    "orders",
    pay.on(Paid).to(collect),
    recover(pay, retry=Retry(wait=0)),
    collect.on(Joined).to(done),
    order.defer(Request),
    order.after(CENTURIES).to(done),
    initial=order,
)
monitor = Machine(
    "monitor",
    watch.on(Request).stay(),
    watch.on(Signed).when(lambda log, event: log.fold(letters) == 11, "all counted").to(done),
    initial=watch,
    forever=True,
    keep=2,
    folds=[letters],
)


async def make(path):
    async with Agent(orders, store=path, deps=World()) as agent:
        agent.subscribe(Paid, lambda paid: 1 / 0, name="ledger")
        first, _ = (
            await agent.arun(Request(text="flaky"), id="waiting", actor="a", metadata={"n": 1})
        ).pending
        await agent.asend(first.id, Signed(), key="first")
        await agent.asend("waiting", Request(text="held"))
        await agent.afork("waiting", new_id="fork")
        await agent.acancel("fork", reason="a trial")
    async with Agent(orders, store=path, deps=World(crash := anyio.CancelScope())) as agent:
        with crash:
            await agent.arun(Request(text=LONG), id="crashed")
    async with Agent(monitor, store=path) as agent:
        for _ in range(11):
            await agent.asend("monitor", Request(text="x"), start=True)


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("format-*")), ids=lambda file: file.name)
def test_what_a_release_stored_opens_whole_and_carries_on(file, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "EVERY", 10)
    path, world = tmp_path / "runs.db", World()
    if file.suffix == ".db":
        shutil.copyfile(file, path)
    agent = Agent(orders, store=path, deps=world)
    if file.suffix == ".jsonl":
        agent.import_(file)
    else:
        assert [letter.subscriber for letter in agent.dead_letters()] == ["ledger"]
        assert len(anyio.run(agent.memory.search, "customers", "tea")) == 2

    lines = map(json.loads, file.with_suffix(".jsonl").read_text().splitlines())
    stored = [r.to_dict() for run in Archive(path).runs(children=True)[::-1] for r in run.records]
    assert stored == [line["record"] for line in lines if "record" in line]
    assert agent.get("waiting").to_graph()["name"] == "orders"
    assert [p.messages[0].content for p in agent.get("waiting").prompts.values()] == [LONG]
    assert (agent.get("fork").status, agent.get("fork").forked_from) == ("cancelled", "waiting")

    agent.send(agent.get("waiting").children[0].id, Signed(), key="first")
    assert agent.send("waiting", Signed()).status == "done"
    assert agent.resume("crashed").state == "collect"
    assert (world.charged, world.model.requests) == ([], [])
    assert Agent(monitor, store=path).send("monitor", Signed()).status == "done"


if __name__ == "__main__":
    new = FIXTURES / f"format-{sys.argv[1]}.db"
    assert not new.exists()
    snapshot.EVERY, sys.tracebacklimit = 10, 0  # a small file, with no path of the host that made it
    anyio.run(make, new)
    (archive := Archive(new)).export(new.with_suffix(".jsonl"))
    archive.close()
