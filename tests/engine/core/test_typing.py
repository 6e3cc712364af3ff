"""Users' programs, as mypy sees them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import ROOT, samples

PROGRAM = """
import httpx
from stateward.engine import (
    Agent, Each, Event, Failed, Final, Group, Joined, Log, Machine, Retry, Run, State, fold, recover, state, tool,
)

class Order(Event):
    servers: int
class Rush(Order): ...
class Provisioned(Event):
    region: str
class Resolved(Event):
    note: str

@tool(repeatable=True)
async def price(servers: int) -> float:
    return servers * 2.0

def keyed(run: Run[httpx.AsyncClient], n: int) -> str:
    return run.key

@fold(Order, start=0)
def total(so_far: int, order: Order) -> int:
    return so_far + order.servers

@state
async def provision(run: Run[httpx.AsyncClient], order: Order) -> Provisioned:
    (await run.deps.post("/eu/servers", json={"count": order.servers})).raise_for_status()
    cost: float = await run.call(price, order.servers + run.log.fold(total))
    key: str = await run.call(keyed, 1)
    region: str = (await run.ask("openai:x", "Where?", output=Provisioned)).region
    text: str = (await run.ask("openai:x", "Where?", tools=[price], temperature=0)).text
    await run.call(price, "two")  # wrong
    return Provisioned(region="eu")

@state(repeatable=True)
def other_region(run: Run[httpx.AsyncClient], failure: Failed) -> Provisioned:
    return Provisioned(region=str(run.log.last(Order).servers))

ask_operator = State("ask_operator")
done, abandoned = Final("done"), Final("abandoned", status="failed")

@ask_operator.on_enter
async def page(run: Run[httpx.AsyncClient], cause: Failed) -> None: ...

def big(log: Log, order: Order) -> bool:
    return order.servers > 9

def split(log: Log, order: Order) -> list[Order]:
    return [order]

machine = Machine(
    "provisioner",
    provision.on(Provisioned).to(done),
    recover(provision, retry=Retry(attempts=3, wait=0.5), degraded=other_region, escalate=ask_operator),
    other_region.on(Provisioned).to(done),
    ask_operator.on(Resolved).when(lambda log, event: event.note != "").to(done),
    ask_operator.on(Rush).when(big).at_most(2).to(provision),
    ask_operator.on(Resolved).to(provision, again=True),
    ask_operator.after(seconds=3600).to(abandoned),
    Group("all", provision, ask_operator).on(Resolved).stay(),
    initial=provision,
)
many = Each("many", machine, over=split)
ask_operator.on(Order).to(many)
many.on(Joined).to(done)

ask_operator.on(Resolved).to(many)  # wrong
ask_operator.on(Resolved).to(provision)  # wrong
ask_operator.on(Resolved).when(big)  # wrong
ask_operator.on(Resolved).when(lambda log, event: event.servers)  # wrong
ask_operator.after(1).to(provision)  # wrong
recover(other_region, degraded=provision)  # wrong

agent = Agent(machine, deps=httpx.AsyncClient(), store="runs.db")
agent.subscribe(Order, lambda order: print(order.servers))
agent.subscribe(Order, lambda order, record: print(record.seq))
outcome = agent.run(Order(servers=2), id="order-17")
summary: tuple[str, str, list[str], Event, bool] = (
    outcome.status, outcome.state, outcome.path, outcome.event, outcome.degraded
)
picture: str = machine.to_svg() + machine.to_dot() + machine.to_mermaid()
"""


PAGES = ["fastapi", "research"]


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """By file, then by line. It takes the project's strict settings, and so shares that check's cache."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "program.py").write_text(PROGRAM)
    for page in PAGES:
        (folder / f"{page}_page.py").write_text(samples(ROOT / "docs" / f"{page}.md"), encoding="utf-8")
    files = [*folder.iterdir(), ROOT / "tests/engine/tools/typed_program.py"]
    ended = subprocess.run([sys.executable, "-m", "mypy", *files], cwd=ROOT, capture_output=True, text=True)
    assert f"checked {len(files)} source files" in ended.stdout, ended.stdout + ended.stderr
    found = {file.stem: {} for file in files}
    for file, line, message in re.findall(r"^(.+?):(\d+): error: (.*)", ended.stdout, re.MULTILINE):
        found.get(Path(file).stem, {})[int(line)] = message
    return found


def test_a_right_program_passes_strictly_and_each_wrong_row_is_a_type_error(errors):
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(errors["program"]) == wrong, errors["program"]


def test_tools_and_hooks_keep_their_types(errors):
    assert errors["typed_program"] == {}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_that_is_a_whole_program_passes_strictly(errors, page):
    assert errors[f"{page}_page"] == {}
