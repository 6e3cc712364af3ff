import pytest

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
def folder(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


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


def test_a_target_that_does_not_exist_is_bad_usage():
    assert stateward("check", "shop:nothing").code == 2
