"""Keep a release's stores with runs in flight: `python -m tests.support.make_in_flight FORMAT`.

It makes tests/fixtures/in-flight-FORMAT/, which is then never changed. On SQLite, on PostgreSQL and on Temporal a
worker does the same work, and is killed with SIGKILL in the middle of its calls. Each store has a JSON file beside
it, with the effects that had happened by then and what this release read from the store.
"""

import contextlib
import gzip
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio

from stateward.engine import Agent, Approve, Archive, PostgresStore, UserQueryReceived
from stateward.engine.journal import open_store
from stateward.engine.temporal import TemporalAgent
from tests.support import postgres, temporal
from tests.support.in_flight import LONG, Order, Outside, Remark, Signed, chats, orders, summary
from tests.support.kit import eventually, until

ROOT = Path(__file__).parents[2]
CUT_OFF = {
    ("cut-in-label", "label"),
    ("cut-in-charge", "charge"),
    ("cut-in-ship", "ship"),
    ("cut-in-child/", "label"),
    ("cut-in-refund/", "refund 70"),
    ("cancelled-by-mail", "label"),
    ("recovered", "label"),
}
"""The effect after which a run never answers. A name that ends in / stands for that run's first child."""


class Hanging(Outside):
    def __init__(self, folder):
        self.file, self.hanging = folder / "effects", set()
        super().__init__(effects(folder))

    async def do(self, run, what):
        is_repeat = [run.id, what, run.key] in self.effects
        await super().do(run, what)
        with self.file.open("a") as file:
            file.write(json.dumps(self.effects[-1]) + "\n")
        place = (re.sub(r"/\d+\.0$", "/", run.id), what)
        if place in CUT_OFF and not is_repeat:
            self.hanging.add(place)
            await anyio.sleep_forever()


def effects(folder):
    file = folder / "effects"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def agent(machine, store, address="", **options):
    if address:
        return TemporalAgent(machine, address, store=store, lease=5, **options)
    # After a restore a dead owner counts as alive for one more lease, which the tests wait out.
    return Agent(machine, store=PostgresStore(store, lease=1) if "://" in store else store, **options)


async def first_worker(folder, store, address):
    """It dies early, so that one history shows a lost activity and the recovery from it."""
    outside = Hanging(Path(folder))
    async with agent(orders, store, address, deps=outside).serving() as shop:
        await shop.asend("recovered", Order(), start=True, wait=False)
        await eventually(lambda: outside.hanging)
        os.kill(os.getpid(), signal.SIGKILL)


async def worker(folder, store, address):
    outside = Hanging(Path(folder))
    async with (
        agent(orders, store, address, deps=outside).serving() as shop,
        agent(chats(), store, address, deps=outside).serving() as chat,
    ):
        for child in (await shop.aresume("recovered")).pending:
            await shop.asend(child.id, Signed())
        assert (await shop.aresume("recovered")).status == "done"

        first, _ = (await shop.arun(Order(text=LONG), id="waiting", actor="ana", metadata={"n": 1})).pending
        await shop.asend(first.id, Signed(), key="first")
        await shop.asend("waiting", Remark(), key="remark")
        await shop.arun(Order(), id="cancelled")
        await shop.acancel("cancelled", reason="a trial")

        query = UserQueryReceived(content="Refund 20 and 500")
        first, _ = (await chat.asend("chat", query, key="query", start=True)).pending
        await chat.asend("chat", Approve(call=first.id), key="approval", actor="ana")
        (call,) = (await chat.arun(UserQueryReceived(content="Refund 70"), id="cut-in-refund")).pending
        await chat.asend(call.id, Approve(), wait=False)

        for id in ("cut-in-label", "cut-in-charge", "cut-in-ship", "cut-in-child", "cancelled-by-mail"):
            await shop.asend(id, Order(), start=True, wait=False)
        await eventually(lambda: len(outside.hanging) == len(CUT_OFF) - 1)
        await anyio.sleep(3)  # for the child that does not hang
        (Path(folder) / "frozen").touch()
        time.sleep(600)  # The loop is blocked, so this owner is alive and takes no mail.


async def sender(folder, store, address):
    async with agent(orders, store) as shop, anyio.create_task_group() as group:
        group.start_soon(lambda: shop.asend("cut-in-label", Remark(), key="by mail", actor="ben"))
        group.start_soon(lambda: shop.acancel("cancelled-by-mail", reason="by mail"))


def start(role, *arguments):
    # With no traceback, no record holds a path of this host.
    code = (
        f"import sys, anyio, {__spec__.name} as m; sys.tracebacklimit = 0; anyio.run(m.{role}, *sys.argv[1:])"
    )
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], cwd=ROOT)


def work_and_die(folder, store, address=""):
    """Returns what to keep beside the store."""
    folder.mkdir()
    assert start("first_worker", folder, store, address).wait() == -signal.SIGKILL
    processes = [start("worker", folder, store, address)]
    try:
        until(lambda: (folder / "frozen").exists() or processes[0].poll() is not None)
        assert processes[0].poll() is None
        if not address:
            processes.append(start("sender", folder, store, address))
            with contextlib.closing(open_store(store)) as opened:
                until(lambda: opened.mail(run="cut-in-label") and opened.mail(run="cancelled-by-mail"))
    finally:
        for process in reversed(processes):
            process.kill()
            process.wait()
    return {"effects": effects(folder), "runs": summary(store)}


def keep_json(file, kept):
    parts = (f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]" for name, rows in kept.items())
    file.write_text("{" + ",\n".join(parts) + "}\n")


def keep_sqlite(store, file):
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    file.write_bytes(gzip.compress(store.read_bytes(), mtime=0))


def on_sqlite(scratch, out):
    store = scratch / "sqlite" / "runs.db"
    keep_json(out / "sqlite.json", work_and_die(store.parent, store))
    with Archive(store) as archive:
        archive.export(scratch / "export.jsonl")
    (out / "export.jsonl.gz").write_bytes(gzip.compress((scratch / "export.jsonl").read_bytes(), mtime=0))
    keep_sqlite(store, out / "sqlite.db.gz")


def on_postgres(scratch, out):
    with postgres.Server() as server:
        kept = work_and_die(scratch / "postgres", f"{server.url()}?schema=kept_schema")
        options = ["--schema=kept_schema", "--no-owner", "--no-privileges", "--rows-per-insert=1000"]
        dump = subprocess.check_output([postgres.programs() / "pg_dump", *options, server.url()], text=True)
    # Without its schema's name it restores into whichever schema is first on the search path.
    dump = re.sub(r"(?m)^(--|\\|CREATE SCHEMA|SELECT pg_catalog.set_config).*\n", "", dump)
    dump = re.sub(r"\n{3,}", "\n\n", dump.replace("kept_schema.", ""))
    (out / "postgres.sql").write_text(dump.strip() + "\n", encoding="utf-8")
    keep_json(out / "postgres.json", kept)


def on_temporal(scratch, out):
    store, histories = scratch / "temporal" / "runs.db", {}
    with temporal.Server(scratch, prompt=True) as server:
        kept = work_and_die(store.parent, store, server.address)
        for id, *_ in kept["runs"]:
            shown = server.cli("workflow", "show", "--workflow-id", id, "--output", "json")
            histories[id] = json.loads(shown.stdout)
    text = json.dumps(histories, separators=(",", ":")).replace(os.uname().nodename, "host")
    (out / "histories.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    keep_json(out / "temporal.json", kept)
    keep_sqlite(store, out / "temporal.db.gz")


if __name__ == "__main__":
    new = ROOT / "tests" / "fixtures" / f"in-flight-{sys.argv[1]}"
    new.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        for make in (on_sqlite, on_postgres, on_temporal):
            make(Path(temporary), new)
