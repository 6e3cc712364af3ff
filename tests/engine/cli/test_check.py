import pytest

from stateward import machines
from tests.support.cli import stateward

SOURCE = """
from stateward.engine import Machine, State
from tests.support.tables import Again, Done, Go, done, working

print("importing")
work = working("[red]work", Done | Again)

def shop(laps: int = 0):
    back = work.on(Again).at_most(laps) if laps else work.on(Again)
    return Machine("shop", back.to(work), work.on(Done).to(done), initial=work)
"""


@pytest.fixture(autouse=True)
def module(folder):
    (folder / "shop.py").write_text(SOURCE)


def test_a_fault_exits_1_with_its_path():
    result = stateward("check", "shop:shop")
    assert result.code == 1
    assert "[red]work --Again--> [red]work" in result.out and "no bound" in result.out


def test_a_warning_exits_0_unless_strict():
    result = stateward("check", "shop:shop", "--set", "laps=2")
    assert result.code == 0 and "no faults, 1 warning" in result.out
    assert stateward("check", "shop:shop", "--set", "laps=2", "--strict").code == 1


def test_json_is_all_that_is_printed():
    (report,) = stateward("check", "shop:shop", "--set", "laps=2", "--json").lines
    assert report["ok"] and report["visits"] == {"[red]work": 3, "done": 1}
    assert [warning["rule"] for warning in report["warnings"]] == ["unrouted failure"]


@pytest.mark.parametrize("name", machines.__all__)
def test_every_shipped_machine_passes_the_strict_check(name):
    result = stateward("check", name, "--strict")
    assert result.code == 0, result.out + result.err
