import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import stateward

pytestmark = pytest.mark.usefixtures("shop")
needs_git = pytest.mark.skipif(shutil.which("git") is None, reason="needs git")


def edit(old, new, file="shop.py"):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def commit():
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "--", ":!*.db*"], [*who, "commit", "-qm", "A version"]):
        subprocess.run(["git", *words], check=True, capture_output=True)


@pytest.fixture
def stored():
    for item, price in (("lamp", 50), ("piano", 900)):
        stateward("run", "shop:machine", f'{{"item": "{item}", "price": {price}}}', "--id", item)
    stateward("draw", "shop:machine", "-o", "old.json")


def test_changes_are_listed_and_drawn(stored):
    assert stateward("diff", "old.json", "shop:machine").out == "shop: no change\n"
    edit("    approval.on(Discount).stay(),\n", "")
    listed = stateward("diff", "old.json", "shop:machine")
    assert listed.code == 0 and "removed row approval on Discount" in listed.out
    assert "```mermaid" in stateward("diff", "old.json", "shop:machine", "--format", "markdown").out
    stateward("diff", "old.json", "shop:machine", "-o", "change.svg")
    assert "1 row removed" in Path("change.svg").read_text()


def test_a_replay_finds_a_changed_guard_that_the_table_does_not_show_and_does_no_effect(stored):
    edit("LIMIT = 100", "LIMIT = 10")
    before = stateward("export").out
    result = stateward("diff", "old.json", "shop:machine", "--store", "stateward.db")
    assert result.code == 0 and "2 runs replayed: 1 would go another way, 0 would be stranded" in result.out
    assert "at record 2, in quote, Priced went to ship; it would go to approval" in result.out
    assert stateward("export").out == before and Path("ledger.txt").read_text() == "lamp\n"


def test_a_stranded_run_fails_the_diff_in_every_format_until_the_rename_is_declared(stored):
    edit('State("approval")', 'State("sign_off")')
    words = ("diff", "old.json", "shop:machine", "--store", "stateward.db", "-f")
    for format in ("text", "markdown", "json", "dot"):
        result = stateward(*words, format)
        assert result.code == 1 and "piano" in result.out + result.err
    edit("initial=quote,", 'initial=quote, renamed={"approval": "sign_off"},')
    assert stateward(*words, "json").lines[0]["runs"] == [] and stateward(*words, "text").code == 0


def test_a_restarted_count_is_reported_in_every_format(stored):
    edit("on(Discount).stay()", "on(Discount).when(lambda log, e: True).at_most(1).stay()")
    assert stateward("send", "piano", "Discount", '{"percent": 5, "why": "scratched"}').code != 2
    edit("lambda log, e: True", "lambda log, e: e.percent > 0")
    words = ("diff", "old.json", "shop:machine", "--store", "stateward.db", "-f")
    for format in ("text", "markdown", "json"):
        result = stateward(*words, format)
        assert result.code == 0 and "would count from 0" in result.out
    assert "1 would restart an at_most count" in stateward(*words, "text").out


def test_the_limits_and_hooks_of_an_app_are_compared(stored):
    Path("apps.py").write_text(
        "from shop import machine\n"
        "from stateward.engine import App, Limits\n"
        "from stateward.engine.hooks import RateLimit\n"
        "old, new = (App(machine, limits=Limits(steps=n), hooks=[RateLimit(requests=n)]) for n in (5, 6))"
    )
    said = stateward("diff", "apps:old", "apps:new").out
    assert "RateLimit, requests: 5 → 6" in said and "limits, steps: 5 → 6" in said


@pytest.mark.slow
@needs_git
def test_either_side_may_be_at_a_revision(stored):
    edit('State("approval")', 'State("sign_off")')
    commit()
    edit('State("sign_off")', 'State("approval")')
    back = stateward("diff", "old.json@HEAD", "shop.py:machine@HEAD", "--store", "stateward.db")
    assert back.code == 1 and "added state sign_off" in back.out
    status = subprocess.run(["git", "status", "--short", "-uno"], capture_output=True, text=True).stdout
    assert status == " M shop.py\n"


@needs_git
@pytest.mark.slow
def test_an_editable_install_does_not_pass_todays_code_off_as_old(shop, monkeypatch):
    Path("src").mkdir()
    Path("shop.py").rename("src/shop.py")
    commit()
    monkeypatch.syspath_prepend(shop / "src")
    monkeypatch.setenv("PYTHONPATH", str(shop / "src"))
    edit("3600", "60", "src/shop.py")
    shutil.copy("src/shop.py", "src/newer.py")
    assert "1 h → 1 min" in stateward("diff", "shop:machine@HEAD", "src/newer.py:machine").out
    assert "not among the files of revision" in stateward("diff", "newer:machine@HEAD", "newer:machine").err


@needs_git
def test_mistakes_are_explained(stored):
    assert "not in a git repository" in stateward("diff", "shop:machine@HEAD", "shop:machine").err
    commit()
    for words, said in [
        (["shop:machine@v9", "shop:machine"], "has no revision 'v9'"),
        (["shop:machine@--help", "shop:machine"], "has no revision '--help'"),
        (["new.py:machine@HEAD", "shop:machine"], "there is no new.py at revision 'HEAD'"),
        (["shop:machine", "old.json", "--store", "stateward.db"], "NEW must be a target"),
        (["old.json", "shop:machine", "--store", "gone.db"], "there is no store"),
    ]:
        result = stateward("diff", *words)
        assert result.code == 2 and said in result.err
