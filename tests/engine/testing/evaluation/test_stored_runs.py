"""Runs of the first release, the demos and the corpus, in each kind of store: unchanged, and left as they are."""

import gzip
import shutil
import socket
import sqlite3
from importlib import metadata
from pathlib import Path

import pytest

from stateward.engine import Agent, Archive, MemoryStore, Retry, StoreError, only_if, tool
from stateward.engine.testing import ScriptedModel, VirtualClock, evaluate
from stateward.machines import assistant, fleet, inbox, outage, provisioner, publisher
from stateward.machines.assistants.stopping import Stopping
from stateward.machines.fleets.practice import PracticeSite
from stateward.machines.mail import Desk
from stateward.machines.provisioning import ScalingPolicy
from tests.engine.runtime import test_stored_formats as formats
from tests.machines.assistants.test_corpus import Recording
from tests.support import handed_over, in_flight, mislabelled, repeats
from tests.support.corpus import each_file_of
from tests.support.evaluated import NoModel, clerk, say, shop, unchanged

FIXTURES = Path(__file__).parents[3] / "fixtures"


def unpacked(name, folder):
    data = (FIXTURES / name).read_bytes()
    path = folder / Path(name).name.removesuffix(".gz")
    path.write_bytes(gzip.decompress(data) if name.endswith(".gz") else data)
    return path


def files(folder):
    """SQLite's index of its log is left out, since a reader takes its locks there."""
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.is_file() and path.suffix != ".db-shm"
    }


@pytest.mark.parametrize("name", ["format-1.db", "format-1.jsonl", "format-2.db", "format-2.jsonl"])
def test_each_format_is_read_and_not_migrated(name, tmp_path):
    path, world = unpacked(name, tmp_path), formats.World()
    before = files(tmp_path)
    assert {run.id for run in unchanged(formats.orders, path, deps=world).runs} == {
        "waiting",
        "fork",
        "crashed",
    }
    unchanged(formats.monitor, path)
    assert (world.charged, world.model.requests) == ([], [])
    assert files(tmp_path) == before


@pytest.mark.parametrize("name", ["sqlite.db.gz", "temporal.db.gz", "export.jsonl.gz"])
@pytest.mark.slow
def test_what_a_killed_worker_of_the_release_left(name, tmp_path):
    path, outside = unpacked(f"in-flight-1/{name}", tmp_path), in_flight.Outside()
    unchanged(in_flight.orders, path, deps=outside, assume=["ship"])
    unchanged(in_flight.chats(), path, deps=outside)
    assert outside.effects == []


def test_the_releases_other_stores(tmp_path):
    unchanged(handed_over.chat(NoModel(), []), unpacked("handed-over-1.db.gz", tmp_path))
    unchanged(repeats.refunds(), unpacked("repeats-1.db.gz", tmp_path))
    unchanged(mislabelled.machine(), unpacked("mislabelled-1.db.gz", tmp_path))


def test_a_store_with_a_log_that_a_crash_left_keeps_its_bytes(tmp_path):
    (tmp_path / "copy").mkdir()
    with Agent(shop(clerk(), []), store=tmp_path / "runs.db") as agent:
        say(agent, "a", "note")
        for name in ("runs.db", "runs.db-wal"):
            shutil.copyfile(tmp_path / name, tmp_path / "copy" / name)
    before = files(tmp_path / "copy")
    assert evaluate(shop(NoModel(), []), tmp_path / "copy" / "runs.db")
    assert files(tmp_path / "copy") == before


@pytest.mark.slow
def test_every_store_is_read_and_nothing_in_it_changes(location, store, tmp_path):
    with Agent(shop(clerk(), [], dependency="model"), store=store) as agent:
        say(agent, "a", "missing", "note", "delegate")
        agent.export(tmp_path / "before.jsonl")
    unchanged(shop(NoModel(), [], dependency="model"), location)
    Archive(store).export(tmp_path / "after.jsonl")
    assert (tmp_path / "after.jsonl").read_bytes() == (tmp_path / "before.jsonl").read_bytes()


@pytest.mark.parametrize("content", [b"", b"not a store\n", b"\xff\x00\x01"])
def test_a_file_that_is_no_store_is_refused_and_left_alone(content, tmp_path):
    (tmp_path / "runs.db").write_bytes(content)
    with pytest.raises(StoreError, match=r"runs\.db"):
        evaluate(formats.orders, tmp_path / "runs.db")
    assert files(tmp_path) == {"runs.db": content}


def test_a_damaged_run_is_reported_and_the_rest_go_on(tmp_path):
    with Agent(shop(clerk(), []), store=tmp_path / "runs.db") as agent:
        for id in "abc":
            say(agent, id, "hello")
    with sqlite3.connect(tmp_path / "runs.db") as db:
        db.execute("UPDATE records SET checksum = 0 WHERE run = 'b' AND seq = 2")
    db.close()
    evaluation = evaluate(shop(NoModel(), []), tmp_path / "runs.db")
    assert [run.status for run in evaluation.runs] == ["passed", "unreplayable", "passed"]
    assert not evaluation and "b: cannot be replayed" in str(evaluation) and "damaged" in str(evaluation)


def demo(name, folder):
    list(metadata.entry_points(group="stateward.demos")[name].load()(folder))
    return folder / "runs.db"


@pytest.fixture
def no_network(monkeypatch):
    def refuse(*args):
        raise AssertionError("an evaluation made a connection")

    return lambda: monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.mark.slow
def test_the_inbox_demo(tmp_path, no_network):
    store = demo("inbox", tmp_path)
    no_network()
    ids = [run.id for run in Archive(store).runs() if run.id != "inbox-faults"]
    unchanged(inbox(), store, ids, deps=Desk(outbox=tmp_path / "new"))
    unchanged(inbox(), store, "inbox-faults", deps=Desk(model="openai:practice", outbox=tmp_path / "new"))
    assert not list(tmp_path.glob("new/*"))


def test_the_fleet_demo(tmp_path):
    store = demo("fleet", tmp_path)
    with PracticeSite() as site:
        unchanged(fleet(retry=Retry(wait=0.01)), store, deps=site.webhooks())
        assert not evaluate(fleet(cycle_over=4), store, deps=site.webhooks())
        assert site.requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "machine", "runs"),
    [
        ("outage", lambda: outage.machine, 3),
        ("provisioner", lambda: provisioner(policy=ScalingPolicy(cost_cap=1.0), boot=0.06), 5),
        ("publisher", lambda: publisher(lag=0.1), 4),
    ],
)
def test_the_demos_that_need_no_deps_to_be_evaluated(name, machine, runs, tmp_path, no_network):
    store = demo(name, tmp_path)
    no_network()
    evaluation = unchanged(machine(), store)
    assert len(evaluation.runs) == runs
    assert "Not run, and taken as stored" in str(evaluation)


@each_file_of("conversations")
def test_a_conversation_of_the_corpus_is_unchanged_until_a_change_is_planted(path, monkeypatch):
    made, store = Recording(path), MemoryStore()
    with VirtualClock(), Agent(made.machine(), store=store) as agent:
        for query in made.queries:
            agent.send("chat", query, start=True)
    today, model = Recording(path), ScriptedModel()
    first, *others = today.tools

    def machine(**change):
        usual = {"tools": today.tools, "system": today.system, "repeats": len(today.messages)}
        return assistant(model, **usual | change)

    def found(**change):
        [run] = evaluate(machine(**change), store).failed
        return run.divergence

    unchanged(machine(), store)
    assert found(system=f"{today.system} Be brief.").difference.part == "system prompt"

    @tool(name=first.name)
    async def with_other_parameters(planted: int) -> str:
        today.made.append(planted)

    schema = found(tools=[with_other_parameters, *others])
    assert schema.difference.part == "tools" and schema.seq == 2

    rule = found(require=[only_if(first, lambda log, arguments: False)])
    assert rule.kind == "call" and f"{first.name} was refused by the rule" in str(rule.difference.second)

    monkeypatch.setattr(Stopping, "stuck", lambda self, log, asked: ("loop", "planted"))
    guard = found()
    assert (guard.kind, guard.stored_target, guard.target) == ("path", "use_tools", "hand_over")
    assert (today.made, model.requests) == ([], [])
