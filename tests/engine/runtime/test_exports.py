import pytest

from stateward.engine import (
    Agent,
    StoreError,
)
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, asking


@pytest.mark.parametrize("resave", [lambda t: t.encode(), lambda t: t.replace("\n", "\r\n").encode("utf-16")])
def test_an_export_carries_on_in_another_store(location, tmp_path, resave):
    agent, file = Agent(joining(asking(), over=items(1, 2)), store=location), tmp_path / "runs.jsonl"
    first, second = agent.run(id="r").pending
    agent.send(first.id, Answer(text="é \u2028 \0"), key="k")
    assert len(agent.export(file, ["r"])) == 3
    file.write_bytes(resave(file.read_text()))
    other = Agent(joining(asking(), over=items(1, 2)), store=tmp_path / "other.db")
    assert (len(other.import_(file)), other.import_(file)) == (3, [])
    assert [o.records for o in other.runs(children=True)] == [o.records for o in agent.runs(children=True)]
    assert other.get("r").to_graph() == agent.machine.to_graph()
    other.send(first.id, Answer(), key="k")
    assert other.send("r", Answer(text="2")).event.results(Answer) == [
        Answer(text="é \u2028 \0"),
        Answer(text="2"),
    ]
    assert agent.get(second.id).status == "waiting"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: lines[:-1], "has 0 of the 1 records of run 'b'"),
        (lambda lines: [*lines[:-1], lines[-1][:40]], "line 6 of .* cannot be read"),
        (lambda lines: lines[1:], "an export starts with"),
        (lambda lines: ['{"stateward": 2}\n', *lines[1:]], "from a newer Stateward"),
        (lambda lines: [line.replace('"seq":1', '"seq":"x"') for line in lines], "line 2 of .*seq"),
        (lambda lines: [], "is empty"),
    ],
)
def test_a_bad_export_is_explained_and_adds_nothing(tmp_path, spoil, message):
    agent, file, other = Agent(asking()), tmp_path / "runs.jsonl", Agent(asking())
    for run in "ab":
        agent.run(id=run)
    agent.export(file)
    file.write_text("".join(spoil(file.read_text().splitlines(keepends=True))))
    with pytest.raises(StoreError, match=message):
        other.import_(file)
    assert other.runs() == []


def test_an_import_never_overwrites_a_different_run(tmp_path):
    agent, other = Agent(asking()), Agent(asking())
    agent.run(Go(n=1), id="r")
    other.run(Go(n=2), id="r")
    agent.export(tmp_path / "runs.jsonl")
    with pytest.raises(StoreError, match="already has a different run 'r'"):
        other.import_(tmp_path / "runs.jsonl")
    assert other.get("r").event == Go(n=2)
