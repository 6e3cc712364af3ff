"""What can go wrong with a file, and what it costs."""

import contextlib
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import anyio
import pytest

from stateward.engine import Agent, Archive, Limits, SQLiteStore, StoreError
from stateward.engine.journal import sqlite_file
from tests.support.kit import Answer, Go, Note, Ok, asking, single
from tests.support.processes import ForkedProgram

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX users and limits")

ASKING = """
    from stateward.engine import *
    class Note(Event):
        text: str = ""
    ask = State("ask")
    machine = Machine("asking", ask.on(Note).stay(), initial=ask, forever=True)
"""


def noting():
    return asking(lambda s: s.on(Note).stay())


def filled(path, notes=3):
    with Agent(noting(), store=path) as agent:
        for n in range(notes):
            agent.send("r", Note(text=f"note number {n} " * 5), start=True)
    return path


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize("content", [b"x", b"name,age\n" * 500, None], ids=["a byte", "text", "a database"])
def test_a_file_that_is_not_a_store_is_named_and_left_alone(tmp_path, content):
    path = tmp_path / "other"
    path.write_bytes(content) if content else sql(path, "CREATE TABLE runs (x)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="other' is not a Stateward store"):
        Agent(noting(), store=path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["other"])


@pytest.mark.parametrize(("name", "message"), [("", "it is a folder"), ("no/runs.db", "there is no folder")])
def test_a_path_that_cannot_be_a_store_says_why(tmp_path, name, message):
    with pytest.raises(StoreError, match=message):
        Agent(noting(), store=tmp_path / name)


def test_reading_creates_no_store(tmp_path):
    with pytest.raises(StoreError, match="there is no store at"):
        Archive(tmp_path / "typo.db")
    assert os.listdir(tmp_path) == []


def test_any_file_name_works_and_a_closed_store_leaves_one_file(tmp_path):
    filled(tmp_path / "a b#c%20[é].db")
    assert os.listdir(tmp_path) == ["a b#c%20[é].db"]


def test_a_store_from_a_newer_version_is_refused_untouched(tmp_path):
    path = filled(tmp_path / "s.db")
    sql(path, "PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=r"has format 99, from a newer Stateward.*Upgrade"):
        Archive(path)
    assert path.read_bytes() == before


def test_a_migration_runs_once_and_whole_or_not_at_all(tmp_path, monkeypatch):
    path, current = filled(tmp_path / "s.db"), list(sqlite_file.MIGRATIONS)
    monkeypatch.setattr(sqlite_file, "MIGRATIONS", [*current, ("ALTER TABLE runs ADD colour", "not SQL")])
    with pytest.raises(StoreError):
        SQLiteStore(path).upgrade()
    assert sql(path, "PRAGMA user_version") == [(len(current),)]
    monkeypatch.setattr(sqlite_file, "MIGRATIONS", [*current, ("ALTER TABLE runs ADD colour",)])
    for _ in range(2):
        SQLiteStore(path).upgrade()
    assert len(Archive(path).get("r").records) == 4
    assert sql(path, "SELECT colour FROM runs") == [(None,)]


@pytest.mark.parametrize(
    "harm",
    [
        "a changed byte",
        "a byte that is not UTF-8",
        "a lost record",
        "a lost tail",
        "cut short",
        "a wiped page",
    ],
)
def test_damage_is_reported_never_read_as_data(tmp_path, harm):
    path = filled(tmp_path / "s.db", 60)
    data = path.read_bytes()
    page = data.index(b"note number 30") // 4096 * 4096
    match harm:
        case "a changed byte":
            path.write_bytes(data.replace(b"note number 30", b"note number 31"))
        case "a byte that is not UTF-8":
            path.write_bytes(data.replace(b"note number 30", b"note number 3\xff"))
        case "a lost record" | "a lost tail":
            sql(path, f"DELETE FROM records WHERE seq = {9 if harm == 'a lost record' else 61}")
        case "cut short":
            path.write_bytes(data[: len(data) // 2])
        case _:
            path.write_bytes(data[:page] + bytes(4096) + data[page + 4096 :])
    with pytest.raises(StoreError, match=r"is damaged.*Restore a backup"):
        Agent(noting(), store=path).send("r", Answer())


def test_a_locked_store_can_be_read_says_so_on_writing_and_then_recovers(tmp_path):
    agent = Agent(noting(), store=SQLiteStore(filled(tmp_path / "s.db"), timeout=0.05))
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert agent.get("r").status == "waiting"
        with pytest.raises(StoreError, match="locked by another program"):
            agent.send("r", Answer())
    assert [r.type for r in agent.send("r", Answer()).records[-2:]] == ["Note", "Answer"]


def test_a_store_that_fails_in_mid_work_stops_the_run_as_a_crash_would(tmp_path):
    other, effects = (
        sqlite3.connect(filled(tmp_path / "s.db"), isolation_level=None, check_same_thread=False),
        [],
    )

    async def work(run, event):
        other.execute("BEGIN IMMEDIATE")
        with contextlib.suppress(Exception):
            await run.call(effects.append, "charged")
        return Ok()

    agent = Agent(single(work), store=SQLiteStore(tmp_path / "s.db", timeout=0.05))
    with pytest.raises(StoreError, match="locked"):
        agent.run(Go(), id="w")
    other.close()
    assert (agent.resume("w").event.kind, effects) == ("unknown", [])


@posix
@pytest.mark.slow
def test_a_full_disk_is_named_and_all_that_was_acknowledged_is_kept(tmp_path):
    out = ForkedProgram(tmp_path, ASKING)("""
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, resource.RLIM_INFINITY))
        agent, sent = Agent(machine, store="s.db"), 0
        try:
            while True:
                agent.send("r", Note(text=str(sent) * 9000), start=True)
                sent += 1
        except StoreError as error:
            print(sent, error)
    """)
    sent, message = out.split(" ", 1)
    assert "the disk is full" in message
    outcome = Agent(noting(), store=tmp_path / "s.db").send("r", Answer())
    assert sum(r.type == "Note" for r in outcome.records) == int(sent) > 0


@posix
@pytest.mark.slow
def test_a_read_only_store_can_be_read_and_says_so_on_writing(tmp_path):
    with (
        tempfile.TemporaryDirectory() as folder
    ):  # where another user can see it, since root can write anything
        shutil.copy(filled(tmp_path / "s.db"), folder)
        Path(folder, "s.db").chmod(0o444)
        Path(folder).chmod(0o555)
        out = ForkedProgram(folder, ASKING)("""
            import os
            Agent(machine).send("warm", Note(), start=True)  # imports all that it needs while it still may
            if os.geteuid() == 0:
                os.setuid(65534)
            agent = Agent(machine, store="s.db")
            print(len(agent.get("r").records))
            try:
                agent.send("r", Note())
            except StoreError as error:
                print(error)
        """)
        Path(folder).chmod(0o755)
    assert out.startswith("4\n")
    assert "read-only" in out


def test_deleting_really_removes_the_data(tmp_path):
    agent = Agent(noting(), store=tmp_path / "s.db")
    for run, text in (("keep", "harmless"), ("forget", "a private matter")):
        for repeat in (1, 1000):
            agent.send(run, Note(text=text * repeat), start=True, key=f"{text} {repeat}")
    agent.delete("forget")
    on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("s.db*") if not file.name.endswith("shm"))
    assert b"harmless" in on_disk
    assert b"private" not in on_disk


def size_of(path, count):
    async def talk(run, event):
        for n in range(count):
            run.emit(Note(text=f"{n:08}" * 128))
            if n % 10 == 0:
                await anyio.lowlevel.checkpoint()
        return Ok()

    with Agent(single(talk), store=path, limits=Limits(queue=count)) as agent:
        agent.run()
    return path.stat().st_size


@pytest.mark.slow
def test_storage_grows_linearly(tmp_path):
    small, large = size_of(tmp_path / "small.db", 2_000), size_of(tmp_path / "large.db", 20_000)
    assert 2_000 * 1024 < small <= 4_000_000
    assert large <= 11 * small


def test_a_commit_is_synced_through_the_drives_own_cache_where_the_system_can(tmp_path):
    database = SQLiteStore(tmp_path / "s.db")._db
    assert [database.read(f"PRAGMA {name}", role="write") for name in ("synchronous", "fullfsync")] == [
        [(2,)],
        [(1,)],
    ]
