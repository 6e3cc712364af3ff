"""Users' programs, as mypy and pyright see them."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.slow import slow
from tests.test_docs import BLOCK, PAGES, ROOT, samples

pytestmark = pytest.mark.timeout(600)  # with no cache, mypy reads every library that the samples import

PROGRAM = """
import httpx
from stateward.engine import (
    Agent, Each, Event, Failed, Failure, Final, Group, Joined, Log, Machine, Retry, Run, State, fold, recover,
    state, tool, ChildEnded, Spawn, Spawned,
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
launch = Spawn("launch", machine, over=split, limit=5)
ask_operator.on(Order).to(launch)
launch.on(Spawned).when(lambda log, spawned: len(spawned.ids) > 0).to(ask_operator)

def in_europe(log: Log, ended: ChildEnded) -> bool:
    found: Provisioned | None = ended.result(Provisioned)
    return ended.spawn == launch.name and ended.remaining == 0 and found is not None and found.region == "eu"

ask_operator.on(ChildEnded).when(in_europe).to(done)
ask_operator.on(Resolved).to(launch)  # wrong
launch.on(Spawned).to(provision)  # wrong
ask_operator.on(ChildEnded).when(lambda log, ended: ended.result(Provisioned).region == "eu")  # wrong

ask_operator.on(Resolved).to(many)  # wrong
ask_operator.on(Resolved).to(provision)  # wrong
ask_operator.on(Resolved).when(big)  # wrong
ask_operator.on(Resolved).when(lambda log, event: event.servers)  # wrong
ask_operator.after(1).to(provision)  # wrong
ask_operator.on(Resolved).at_most(2, otherwise=provision)  # wrong
recover(other_region, degraded=provision)  # wrong

Failure("transient", "busy", code=429)
Failure("transient", "busy", code=[429])  # wrong

agent = Agent(machine, deps=httpx.AsyncClient(), store="runs.db")
agent.subscribe(Order, lambda order: print(order.servers))
agent.subscribe(Order, lambda order, record: print(record.seq))
outcome = agent.run(Order(servers=2), id="order-17")
summary: tuple[str, str, list[str], Event, bool] = (
    outcome.status, outcome.state, outcome.path, outcome.event, outcome.degraded
)
picture: str = machine.to_svg() + machine.to_dot() + machine.to_mermaid()
"""


TYPED_PROGRAM = (ROOT / "tests/engine/tools/typed_program.py").read_text(encoding="utf-8")
WHOLE_PROGRAMS = ["guides/fastapi.md", "examples/research.md"]
# What only `--strict` asks for. The shorter samples leave some annotations out.
STRICT_ONLY = ("[no-untyped-def]", "[no-untyped-call]", "[type-arg]", "[no-any-return]")


def module_for(page):
    return f"{page.parent.name if page.parent != ROOT else 'root'}_{page.stem.replace('-', '_')}_page"


def typed_lines(page):
    """The lines of the samples that annotate a function."""
    text, lines = page.read_text(encoding="utf-8"), set()
    for block in BLOCK.finditer(text):
        nodes = list(ast.walk(ast.parse(block[1])))
        if any(
            getattr(node, "returns", None) or (type(node) is ast.arg and node.annotation) for node in nodes
        ):
            first = text.count("\n", 0, block.start(1)) + 1
            lines.update(range(first, first + block[1].count("\n")))
    return lines


TYPED_PAGES = [page for page in PAGES if typed_lines(page)]


def mypy(folder, files):
    """It takes the project's strict settings, and so shares that check's cache."""
    ended = subprocess.run([sys.executable, "-m", "mypy", *files], cwd=ROOT, capture_output=True, text=True)
    assert f"checked {len(files)} source files" in ended.stdout, ended.stdout + ended.stderr
    return re.findall(r"^(.+?):(\d+): error: (.*)", ended.stdout, re.MULTILINE)


def pyright(folder, files):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT / ".dev")]}))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    # The package holds pyright and Node.js. This stops it from asking the network for a newer version.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.stdout.startswith("{"), ended.stdout + ended.stderr
    report = json.loads(ended.stdout)
    assert report["summary"]["filesAnalyzed"] == len(files)
    found = (each for each in report["generalDiagnostics"] if each["severity"] == "error")
    return [(each["file"], each["range"]["start"]["line"] + 1, each["message"]) for each in found]


@pytest.fixture(scope="module", params=slow(mypy, pyright))
def errors(request, tmp_path_factory):
    """The messages of one run of a checker over every sample: by module, then by line."""
    folder = tmp_path_factory.mktemp("programs")
    sources = {module_for(page): samples(page) for page in TYPED_PAGES}
    sources |= {"program": PROGRAM, "typed_program": re.sub("# type: ignore.*", "", TYPED_PROGRAM)}
    for module, source in sources.items():
        (folder / f"{module}.py").write_text(source, encoding="utf-8")
    found = {module: {} for module in sources}
    for file, line, message in request.param(folder, sorted(folder.iterdir())):
        found.get(Path(file).stem, {}).setdefault(int(line), []).append(message)
    return found


def marked(source, mark):
    return {number for number, line in enumerate(source.splitlines(), 1) if mark in line}


def test_a_right_program_passes_strictly_and_each_wrong_row_is_a_type_error(errors):
    assert set(errors["program"]) == marked(PROGRAM, "# wrong"), errors["program"]


def test_tools_and_hooks_keep_their_types(errors):
    assert set(errors["typed_program"]) == marked(TYPED_PROGRAM, "# type: ignore"), errors["typed_program"]


@pytest.mark.parametrize("page", WHOLE_PROGRAMS)
def test_a_page_that_is_a_whole_program_passes_strictly(errors, page):
    assert errors[module_for(ROOT / "docs" / page)] == {}


@pytest.mark.parametrize("page", TYPED_PAGES, ids=lambda page: page.name)
def test_the_manuals_typed_samples_pass(errors, page):
    lines = typed_lines(page)
    found = [
        (line, each) for line, said in errors[module_for(page)].items() if line in lines for each in said
    ]
    found = [(line, message) for line, message in found if not message.endswith(STRICT_ONLY)]
    assert found == []
