from pathlib import Path

import pytest

from tests.engine.cli.orders import PEN, PIANO
from tests.support.cli import stateward

pytestmark = pytest.mark.usefixtures("shop")


@pytest.mark.parametrize("path", ["flows/mine.py", "flows/json.py", "flows/my flow.v2.py"])
def test_a_file_is_a_target_and_can_import_its_siblings(path):
    Path("flows").mkdir()
    Path("shop.py").rename("flows/sibling.py")
    Path(path).write_text("from sibling import machine\nprint('loading')")
    result = stateward("run", f"{path}:machine", PEN, "--json")
    assert (result.lines[0]["status"], result.err) == ("done", "loading\n")


def test_a_file_in_a_package_can_import_relatively():
    Path("src/flows").mkdir(parents=True)
    Path("shop.py").rename("src/flows/sibling.py")
    Path("src/flows/__init__.py").touch()
    Path("src/flows/mine.py").write_text("from .sibling import machine")
    assert stateward("run", "src/flows/mine.py:machine", PEN).code == 0


def test_settings_are_converted_by_their_annotations():
    Path("tuned.py").write_text(
        "from __future__ import annotations\nfrom shop import *\n"
        "def make(model: str | None = None, base_url: str | None = None, max_size: int = 1, dry: bool = True,\n"
        "         tags: list[str] = [], where: Path | None = None, ratio=0.5, sizes: dict[str, int] = {}):\n"
        "    print([model, base_url, max_size, dry, tags, where.name, ratio, sizes])\n"
        "    return machine"
    )
    settings = ["max-size=3", "dry=no", "tags=a,b", "where=x/a=b", "ratio=2", 'sizes={"a": 1}']
    options = [word for setting in settings for word in ("--set", setting)]
    result = stateward("draw", "tuned:make", "--model", "7", "--base-url", "http://x", *options)
    assert result.err == "['7', 'http://x', 3, False, ['a', 'b'], 'a=b', 2.0, {'a': 1}]\n"


@pytest.mark.parametrize(
    ("source", "words", "said"),
    [
        ("", ["inbx"], "Did you mean inbox?"),
        ("", ["nowhere:machine"], "there is no module 'nowhere'"),
        ("", ["../shop:machine"], "not a module's name"),
        ("", ["gone.py:machine"], "there is no file 'gone.py'"),
        ("", ["shop.py"], "Try shop.py:machine or "),
        ("", ["shop:machin"], "Try shop:machine or "),
        ("", ["shop:LIMIT"], "Name a Machine, an Agent, an App"),
        ("", ["shop:machine", "--model", "x"], "takes no --model"),
        ("", ["shop:app", "--set", "leger=x"], "Did you mean ledger?"),
        ("", ["shop:app", "--set", "ledger"], "NAME=VALUE"),
        ("", ["shop:app", "--set", "slow_feed=perhaps"], "cannot be 'perhaps'"),
        ("def m(size): ...", ["mine:m"], "needs --set size"),
        ("import absent_package", ["mine:m"], "'absent_package' ("),
        ("\n\ndef m(:", ["mine:m"], "mine.py, line 3"),
        ("def m():\n    return 1 / 0", ["mine:m"], "ZeroDivisionError: division by zero ("),
        ("raise SystemExit(0)", ["mine:m"], "cannot load mine:m"),
        ("from shop import *\nm = Machine('m', initial=approval)", ["mine:m"], "Dead end"),
    ],
)
def test_a_bad_target_is_explained(source, words, said):
    Path("mine.py").write_text(source)
    result = stateward("draw", *words)
    assert result.code == 2 and said in result.err


@pytest.mark.parametrize("setting", ["token=hunter2", "url=https://ana:hunter2@example.com"])
def test_a_secret_is_refused_as_a_setting(setting):
    Path("mine.py").write_text(
        "from pydantic import SecretStr\ndef m(token: SecretStr | None = None, url=''): ..."
    )
    result = stateward("run", "mine:m", PEN, "--set", setting)
    assert "environment variable" in result.err and "hunter2" not in result.err


def test_an_agent_keeps_its_subscribers_deps_and_loop_in_the_commands_store():
    Path("mine.py").write_text(
        "import asyncio\nfrom shop import *\nfrom stateward.engine import Agent\n"
        "agent = Agent(machine, deps_for=lambda id, actor: f'{actor}.txt', loop='asyncio')\n"
        "async def tell(event, record):\n"
        "    await asyncio.sleep(0)\n"
        "    print('heard', agent.get(record.run).id)\n"
        "agent.subscribe(Approve, tell)"
    )
    stateward("run", "mine:agent", PIANO, "--id", "o1", "--actor", "ana")
    assert "heard o1" in stateward("send", "o1", "Approve").out
    assert Path("ana.txt").read_text() == "piano\n"


def test_an_agent_with_a_store_of_its_own_keeps_it_unless_told():
    Path("mine.py").write_text(
        "from shop import *\nfrom stateward.engine import Agent\na = Agent(machine, store='own.db')"
    )
    assert "Approve --store own.db" in stateward("run", "mine:a", PIANO, "--id", "o1").out
    assert not Path("stateward.db").exists()
    stateward("run", "mine:a", PIANO, "--id", "o2", "--store", "other.db")
    assert [run["id"] for run in stateward("runs", "--json", "--store", "own.db").lines] == ["o1"]
    assert stateward("send", "o2", "Approve", "--store", "other.db").code == 0
