"""Listing runs gives the right ones, and neither it nor a worker's queries read the runs that they leave out."""

import contextlib
import itertools
import random
import sys
from dataclasses import replace

import pytest

from stateward.engine import MemoryStore, PostgresStore, SQLiteStore
from stateward.engine.journal.status import current, current_head, current_heads
from stateward.engine.journal.store import REMOTE, Query
from tests.support.writes import write

STATUSES = ("running", "waiting", "done", "failed", "cancelled")


def family(id, child="waiting", **changes):
    """A run that waits for one child."""
    return [write(id, awaits=1, **changes), write(f"{id}/1.0", parent=id, status=child, **changes)]


CROWDS = {
    "done": lambda n: [write(f"other {n}", status="done")],
    "asleep": lambda n: [write(f"other {n}", deadline=1e9 + n)],
    "waiting for approval": lambda n: family(f"other {n}"),
    "ended children": lambda n: [write(f"idle/0.{n}", parent="idle", status="failed")],
    "of another machine": lambda n: [write(f"other {n}", root="b", status=STATUSES[n % 5], deadline=0)],
    "on Temporal": lambda n: [write(f"other {n}", owner=f"{REMOTE}{n}")],
}


def reads(store, owner):
    """By name: a read whose answer is the same size however large the crowd is."""

    def runs(**options):
        return lambda: current_heads(store, Query(top_level=True, **options))

    return {
        **{status: runs(root="m", status=[status]) for status in ("running", "failed", "cancelled")},
        **{f"newest {status}": runs(status=[status], limit=25) for status in STATUSES},
        "newest": runs(limit=25),
        "newest of one machine": runs(root="m", limit=25),
        "newest, with children": lambda: current_heads(store, Query(limit=25)),
        "unfinished children": lambda: store.heads(Query(parent="idle", status=("running", "waiting"))),
        "one run": lambda: current_head(store, "idle"),
        "due": lambda: store.due("m", 100, 10),
        "mail of a run": lambda: store.mail(run="heard"),
        "mail of an owner": lambda: store.mail(owner=owner),
        "seen": lambda: store.seen("idle", "key"),
    }


def cost(store, read, monkeypatch):
    """Lines of Python run, SQLite's instructions, or the rows that PostgreSQL's plans went through."""
    counter = itertools.count()
    if isinstance(store, MemoryStore):

        def trace(*_):
            next(counter)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        read()
        sys.settrace(before)
    elif isinstance(store, SQLiteStore):
        read()  # preparing a statement counts too
        store._db._connection("read").set_progress_handler(lambda: next(counter) < 0, 1)
        read()
        store._db._connection("read").set_progress_handler(None, 1)
    else:
        run, plans = store._all, []

        def explain(sql, *values):
            plans.append(run(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", *values)[0][0][0]["Plan"])
            return run(sql, *values)

        with monkeypatch.context() as patch:
            patch.setattr(store, "_all", explain)
            read()
        for plan in plans:
            plans += plan.get("Plans", ())
        return sum((p["Actual Rows"] + p.get("Rows Removed by Filter", 0)) * p["Actual Loops"] for p in plans)
    return next(counter)


@pytest.mark.parametrize("crowd", CROWDS)
def test_no_read_costs_more_among_ten_times_the_runs(store, crowd, monkeypatch):
    owner = store.acquire_lease()
    store.commit([*family("idle"), *family("busy", "running"), *family("heard", "done")])
    store.commit([write("failed", status="failed"), write("owned", status="running", owner=owner)])
    store.post("heard", "{}")
    costs = []
    for numbers in (range(150), range(150, 1_500)):
        store.commit([each for n in numbers for each in CROWDS[crowd](n)])
        if not store.nonblocking:
            store._transact(lambda db: db.execute("ANALYZE runs", ()))
        costs.append({name: cost(store, read, monkeypatch) for name, read in reads(store, owner).items()})
    few, many = costs
    assert {name: (few[name], many[name]) for name in few if many[name] > 1.2 * few[name] + 10} == {}


@pytest.mark.postgres
@pytest.mark.parametrize("analyzed", [False, True])
def test_plans_that_postgres_made_for_a_small_store_stay_flat_as_it_grows(postgres_url, analyzed):
    def rows_read(db):
        before = db.execute(counted, ()).fetchone()[0]
        for sql, values in statements:
            db.execute(sql, values)
        return db.execute(counted, ()).fetchone()[0] - before

    counted = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class "
        "WHERE relnamespace = current_schema()::regnamespace AND relname LIKE 'runs%'"
    )
    with contextlib.closing(PostgresStore(postgres_url, connections=1)) as store:
        store._transact(lambda db: db.execute("ALTER TABLE runs SET (autovacuum_enabled = false)", ()))
        store.commit([w for n in range(30) for w in (*family(f"few {n}"), write(f"done {n}", status="done"))])
        store.commit([*family("idle"), *family("busy", "running")])
        if analyzed:
            store._transact(lambda db: db.execute("ANALYZE runs", ()))
        run, statements = store._all, []
        store._all = lambda sql, *values: statements.append((sql, values)) or run(sql, *values)
        for read in reads(store, "nobody").values():
            read()
        few = max(store._transact(rows_read) for _ in range(10))  # by now the server keeps their plans
        store.commit([w for n in range(1_000) for w in (*family(f"many {n}"), write(str(n), status="done"))])
        assert 0 < store._transact(rows_read) < 1.5 * few


def test_sqlite_finds_a_runs_mail_among_that_of_many(tmp_path, monkeypatch):
    store = SQLiteStore(tmp_path / "runs.db")
    store.post("other", "{}")
    alone = cost(store, lambda: store.mail(run="mine"), monkeypatch)
    for n in range(20):
        store.post(f"other {n}", "{}")
    assert cost(store, lambda: store.mail(run="mine"), monkeypatch) == alone


def test_a_parent_is_listed_as_running_whatever_keeps_its_family_at_work(store):
    store.commit([*family("idle"), *family("child works", "running"), *family("has mail", "done")])
    store.commit(family("on Temporal", "done", owner=f"{REMOTE}1"))
    store.commit([write("grandchild works", awaits=1), *family("middle", "running")[1:]])
    store.commit([write("middle", parent="grandchild works", awaits=1), *family("has other mail")])
    store.post("has mail", "{}")
    store.post("has other mail", "{}")
    running, waiting = (current_heads(store, Query(status=[s], top_level=True)) for s in STATUSES[:2])
    assert [head.id for head in running] == ["grandchild works", "on Temporal", "has mail", "child works"]
    assert [head.id for head in waiting] == ["has other mail", "idle"]


def test_every_query_agrees_with_filtering_all_the_runs(store):
    chance, latest = random.Random(1), {}
    roots = ["", "m", "m" * 600, "\0"]
    for n in range(300):
        old = latest.get(id := str(chance.randrange(80)))
        fixed = {"root": roots[int(id) % 4], "parent": "0" if int(id) % 3 else None}
        latest[id] = write(
            id, n + 1, after=old, records=[], status=chance.choice(STATUSES), updated=n, **fixed
        )
        assert store.commit([latest[id]]) == [True]
    assert store.delete([latest.pop(id).head for id in list(latest)[::7]])
    heads = current(store, [each.head for each in reversed(latest.values())])
    for root, status, top, since, limit in itertools.product(
        [None, *roots], [None, [], ["done", "done"], STATUSES[:3]], [False, True], [None, 200], [None, 0, 3]
    ):
        query = Query(root, status, top_level=top, since=since, limit=limit)
        expected = [
            head
            for head in heads
            if root in (None, head.root)
            and (status is None or head.status in status)
            and not (top and head.parent)
            and head.updated >= (since or 0)
        ]
        assert current_heads(store, query) == expected[:limit], query
        assert store.heads(replace(query, parent="0")) == [h for h in expected if h.parent][:limit], query
