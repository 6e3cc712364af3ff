from importlib import metadata
from pathlib import Path

import pytest

from stateward.machines.practice import Service
from tests.support.cli import stateward

pytestmark = pytest.mark.usefixtures("shop")


@pytest.mark.slow
def test_every_demo_runs_past_any_proxy_and_its_diagrams_and_show_command_are_real(monkeypatch):
    with Service({}) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        result = stateward("demo")
    assert (result.code, result.err, proxy.requests) == (0, "", [])
    for name in metadata.entry_points(group="stateward.demos").names:
        diagrams = list(Path("stateward-demo", name).glob("*.svg"))
        assert diagrams and all("<svg" in file.read_text() and file.stem in result.out for file in diagrams)
        assert all(file.with_suffix(".html").exists() for file in diagrams)
    assert stateward(*result.out.splitlines()[-3].split()[1:]).code == 0


@pytest.mark.slow
def test_a_second_demo_overwrites_nothing():
    Path("out/outage").mkdir(parents=True)
    Path("out/outage/blip.svg").write_text("mine")
    Path("out/2").write_text("mine")
    assert stateward("demo", "outage", "--out", "out").code == 0
    assert Path("out/outage/blip.svg").read_text() == Path("out/2").read_text() == "mine"
    assert Path("out/3/outage/blip.svg").exists()


def test_a_broken_demo_does_not_stop_the_others(monkeypatch):
    Path("extra-1.dist-info").mkdir()
    Path("extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    Path("extra-1.dist-info/entry_points.txt").write_text(
        "[stateward.demos]\nbad = extra:bad\ngood = extra:good\n"
    )
    Path("extra.py").write_text("def bad(out):\n    yield 1 / 0\ndef good(out):\n    yield f'in {out.name}'")
    monkeypatch.syspath_prepend(Path.cwd())
    result = stateward("demo", "bad", "good")
    assert result.code == 1 and "in good" in result.out
    assert "the demo bad stopped: ZeroDivisionError" in result.err


@pytest.mark.parametrize(
    ("words", "said"), [(["outge"], "Did you mean outage?"), (["--out", "shop.py"], "is a file")]
)
def test_a_mistake_is_explained(words, said):
    result = stateward("demo", *words)
    assert result.code == 2 and said in result.err
