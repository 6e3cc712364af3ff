import json

import anyio
import pytest

from stateward.engine import (
    Agent,
    Archive,
    Child,
    Machine,
    MemoryStore,
    State,
    StoreError,
    hook,
)
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, Note, asking, done, eventually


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
        (lambda lines: lines[:-1], "is cut short after line 6"),
        (lambda lines: [*lines[:-1], lines[-1][:40]], "line 7 of .* cannot be read"),
        (lambda lines: lines[1:], "an export starts with"),
        (lambda lines: ['{"stateward": 3}\n', *lines[1:]], "from a newer Stateward"),
        (lambda lines: [line.replace('"seq":1', '"seq":"x"') for line in lines], "line 2 does not match"),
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


def test_an_old_export_is_not_taken_for_damaged_after_a_rename_a_fork_or_a_hooks_stand_in(tmp_path):
    def version(name, *timers, **options):
        ask = State(name)
        rows = [ask.on(Note).stay(), ask.on(Answer).to(done), *(ask.after(t).to(done) for t in timers)]
        return Machine("m", rows, initial=ask, **options)

    @hook("wrap", "handoff")
    async def stand_in(call, proceed):
        return Child(id="h/1.0", index=0, status="done", state="done")

    store, file = MemoryStore(), tmp_path / "runs.jsonl"
    for id in ("noted", "timed"):
        Agent(version(""), store=store).run(id=id)
    Agent(version("new", renamed={"": "new"}), store=store).send("noted", Note())
    assert Agent(version("newer", 1e9, renamed={"": "newer"}), store=store).resume("timed").state == "newer"
    parent = Agent(joining(asking(), over=items(1, 2)), store=store)
    parent.send(parent.run(id="p").pending[0].id, Answer())
    parent.fork("p", new_id="whole")
    parent.fork("p", at=2, new_id="earlier")
    assert Agent(joining(asking(), over=items(1)), store=store, hooks=[stand_in]).run(id="h").status == "done"

    ids = Archive(store).export(file)
    _, *lines, _ = map(json.loads, file.read_text().splitlines())
    old = [{kind: line[kind] for kind in ("run", "record", "graph") if kind in line} for line in lines]
    file.write_text("\n".join(map(json.dumps, [{"stateward": 1}, *old])))
    assert Archive(MemoryStore()).import_(file) == ids


def test_an_import_never_overwrites_a_different_run(tmp_path):
    agent, other = Agent(asking()), Agent(asking())
    agent.run(Go(n=1), id="r")
    other.run(Go(n=2), id="r")
    agent.export(tmp_path / "runs.jsonl")
    with pytest.raises(StoreError, match="already has a different run 'r'"):
        other.import_(tmp_path / "runs.jsonl")
    assert other.get("r").event == Go(n=2)


@pytest.mark.parametrize("is_same", [True, False], ids=["the same run", "a different run"])
def test_an_id_that_is_taken_during_an_import_never_leaves_a_part_in_silence(tmp_path, is_same):
    agent = Agent(asking())
    for run in "abc":
        agent.run(Go(n=1), id=run)
    agent.export(tmp_path / "all.jsonl")
    agent.export(tmp_path / "b.jsonl", ["b"])

    class Raced(MemoryStore):
        raced = False

        def commit(self, writes, **options):
            if not self.raced:
                self.raced = True
                other.import_(tmp_path / "b.jsonl") if is_same else other.run(Go(n=2), id="b")
            return super().commit(writes, **options)

    other = Agent(asking(), store=Raced())
    if is_same:
        assert other.import_(tmp_path / "all.jsonl") == ["a", "c"]
    else:
        with pytest.raises(StoreError, match="different run 'b', so nothing was imported"):
            other.import_(tmp_path / "all.jsonl")
        assert [run.id for run in other.runs()] == ["b"]


def test_a_run_that_is_deleted_during_an_export_leaves_no_file(tmp_path):
    class Raced(MemoryStore):
        def read(self, run, after, upto):
            Archive(self).delete(run)
            return super().read(run, after, upto)

    Agent(asking(), store=(store := Raced())).run(id="r")
    with pytest.raises(StoreError, match="'r' was deleted during the export"):
        Archive(store).export(tmp_path / "runs.jsonl")
    assert list(tmp_path.iterdir()) == []


def test_a_parent_that_had_not_heard_of_its_childs_end_hears_of_it_after_an_import(location, tmp_path):
    machine, file = joining(asking(), over=items(1)), tmp_path / "runs.jsonl"

    class Exporting(MemoryStore):
        def commit(self, writes, **options):
            applied = super().commit(writes, **options)
            if any(write.wake for write in writes):
                Archive(self).export(file)
            return applied

    with Agent(machine, store=Exporting()) as agent:
        agent.send(agent.run(id="r").pending[0].id, Answer())

    async def serve():
        async with Agent(machine, store=location) as other:
            assert [other.get(id).status for id in other.import_(file)] == ["running", "done"]
            async with other.serving():
                await eventually(lambda: other.get("r").status == "done")

    anyio.run(serve)
