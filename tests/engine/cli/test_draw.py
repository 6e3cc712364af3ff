import json
from pathlib import Path

import pytest

from tests.engine.cli.orders import PEN
from tests.support.cli import stateward

pytestmark = pytest.mark.usefixtures("shop")


@pytest.mark.parametrize(
    ("suffix", "sign"),
    [("svg", b"<svg"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph"), ("mmd", b"flowchart"),
     ("md", b"| "), ("json", b'"states"')],
)  # fmt: skip
def test_the_suffix_gives_the_format(suffix, sign):
    assert stateward("draw", "shop:machine", "-o", f"docs/shop.{suffix}").code == 0
    assert sign in Path(f"docs/shop.{suffix}").read_bytes() and not Path("stateward.db").exists()


def test_a_saved_graph_draws_as_its_machine_does():
    stateward("draw", "shop:wholesale", "-o", "saved.json")
    assert stateward("draw", "saved.json").out == stateward("draw", "shop:wholesale", "-f", "mermaid").out


@pytest.mark.parametrize(
    ("target", "options"),
    [("shop:machine", ["--theme", "dark"]), ("shop:machine", ["--no-legend"]), ("inbox", ["--fold-recovery"]),
     ("inbox", ["--no-fold-recovery"]), ("shop:wholesale", ["--collapse", "baskets"])],
)  # fmt: skip
def test_each_option_changes_the_picture(target, options):
    plain, changed = (stateward("draw", target, "-f", "dot", *given) for given in ([], options))
    assert changed.code == 0 and changed.out != plain.out


def test_runs_are_drawn_without_their_code():
    stateward("run", "shop:machine", PEN, "--id", "order-17")
    stateward("draw", "shop:machine", "-o", "saved.json")
    Path("shop.py").unlink()
    assert "order-17" in stateward("draw", "--run", "order-17", "-f", "dot").out
    assert "1 run" in stateward("draw", "saved.json", "--heat", "traffic", "-f", "dot").out


def test_check_fails_when_the_file_is_missing_or_stale_and_never_writes():
    check, file = ("draw", "shop:machine", "-o", "shop.mmd", "--check"), Path("shop.mmd")
    assert stateward(*check).code == 1 and not file.exists()
    stateward(*check[:-1])
    file.write_bytes(committed := file.read_bytes().replace(b"\n", b"\r\n"))
    assert stateward(*check).code == 0
    Path("shop.py").write_text(Path("shop.py").read_text().replace("3600", "60"))
    result = stateward(*check)
    assert result.code == 1 and "stale" in result.err and file.read_bytes() == committed


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "nothing to draw"),
        (["shop:machine", "-o", "shop.py"], "does not name a format"),
        (["shop:machine", "-f", "mermaids"], "Did you mean mermaid?"),
        (["shop:machine", "-o", "shop.py/x.dot"], "cannot use"),
        (["shop:machine", "-o", "x.svg", "--check"], "the same everywhere"),
        (["shop:machine", "--collapse", "quote"], "quote"),
        (["shop:machine", "--run", "x", "-f", "md"], "no run"),
        (["list.json"], "list.json is not a saved graph"),
        (["odd.json"], "odd.json is not a saved graph"),
        (["gone.json"], "cannot read"),
    ],
)
def test_a_mistake_is_explained(words, said):
    graph = json.loads(stateward("draw", "shop:machine", "-f", "json").out)
    graph["states"][0]["on_enter"] = 3
    Path("odd.json").write_text(json.dumps(graph))
    Path("list.json").write_text("[1]")
    result = stateward("draw", *words)
    assert result.code == 2 and said in result.err
