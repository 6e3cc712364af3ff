"""From store format 1 to 2, with a real worker of the release that wrote format 1 still at work."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stateward.engine import Agent, Archive
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, Note, asking

ROOT = Path(__file__).parents[3]
RELEASE = "f4e2157"
WORKER = """
import sys
from stateward.engine import Agent, Archive, StoreError
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, Note, asking

agent = Agent(joining(asking(), lambda each: each.on(Note).stay(), over=items(1, 2)), store=sys.argv[1])
for line in sys.stdin:
    try:
        print(eval(line).status, flush=True)
    except StoreError as error:
        print(error, flush=True)
"""
MACHINE = joining(asking(), lambda each: each.on(Note).stay(), over=items(1, 2))


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    paths = [".dev", "engine", "machines", "diagrams", "tests/support"]
    archive = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this is not a clone that has the released commit {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def url(request, tmp_path):
    return str(tmp_path / "runs.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@contextlib.contextmanager
def old_worker(release, url):
    """A function that has it evaluate an expression, and gives the outcome's status or the store's error."""
    environment = {**os.environ, "PYTHONPATH": str(release / ".dev")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", WORKER, url], cwd=release, env=environment, **pipes
    ) as worker:

        def ask(expression):
            print(expression, file=worker.stdin, flush=True)
            return worker.stdout.readline().strip()

        yield ask


@pytest.mark.slow
def test_an_old_worker_goes_on_until_the_first_new_write_and_can_change_nothing_after_it(release, url):
    with old_worker(release, url) as old, contextlib.ExitStack() as closing:
        assert [old(f"agent.run(Go(), id={id!r})") for id in ("r", "gone")] == ["waiting"] * 2

        archive, agent = closing.enter_context(Archive(url)), closing.enter_context(Agent(MACHINE, store=url))
        assert [len(run.pending) for run in archive.runs(status="waiting")] == [2, 2]
        assert (archive.runs(status="running"), len(agent.get("r").records)) == ([], 2)
        assert old("agent.send('r', Note(text='old'))") == "waiting"

        assert agent.send("r", Note(text="new")).status == "waiting"
        before = [(run.id, run.status, run.records) for run in archive.runs(children=True)]
        for write in (
            "send('r', Note())",
            "cancel('gone')",
            "run(Go(), id='another')",
            "fork('r')",
            "delete('gone')",
        ):
            assert "a newer Stateward has upgraded" in old(f"agent.{write}")
        assert "from a newer Stateward" in old("Archive(sys.argv[1])")
        assert [(run.id, run.status, run.records) for run in archive.runs(children=True)] == before

        assert archive.get("gone")._head.awaits == 2
        for child in agent.get("r").pending:
            agent.send(child.id, Answer())
        assert [note.text for note in agent.get("r").log.all(Note)] == ["old", "new"]
        assert agent.get("r").status == agent.run(Go(), id="r").status == "done"


@pytest.mark.slow
def test_a_delete_may_be_the_first_write(release, url):
    with old_worker(release, url) as old:
        assert old("agent.run(Go(), id='r')") == "waiting"
    with Archive(url) as archive:
        archive.delete("r")
        assert archive.runs(children=True) == []


def test_a_read_that_a_migration_overtakes_still_answers(url, monkeypatch):
    with Agent(MACHINE, store=url) as agent:
        agent.run(Go(), id="r")
        monkeypatch.setattr(agent._store, "_is_current", lambda: False)
        assert (agent.get("r").status, agent.runs(status="running")) == ("waiting", [])


def test_an_old_workers_runs_are_found_by_actor_and_in_the_inbox_before_and_after_the_migration(release, url):
    with old_worker(release, url) as old:
        assert old("agent.run(Go(), id='r', actor='ann', metadata={'customer': 17})") == "waiting"
        assert old("agent.run(Go(), id='other')") == "waiting"
    with Archive(url) as archive:
        for is_current in (False, True):
            assert archive._store._is_current() == is_current
            assert [run.id for run in archive.runs(actor="ann", state="each", since=0)] == ["r"]
            waiting = archive.inbox(metadata={"customer": 17})
            assert [(item.chat, item.actor) for item in waiting] == [("r", "ann")] * 2
            archive._store.upgrade()
