"""Each filter gives the right runs, page by page, and reads few of those that it leaves out."""

import contextlib
import itertools
import random
import re
import uuid
from collections import Counter
from dataclasses import replace

import pytest

from stateward.engine import MemoryStore, PostgresStore, SQLiteStore
from stateward.engine.journal.filters import make_query
from stateward.engine.journal.store import BLOCK, SPAN, Query
from tests.engine.journal.test_listing import STATUSES, cost
from tests.support.crowd import FILTERS, REVIVED, crowd
from tests.support.slow import slow
from tests.support.writes import record, write


def skip_numbers(store, count):
    """Number the next run as if `count` more had come before it. To a walk by time, their blocks hold no match."""
    if isinstance(store, MemoryStore):
        store._index._count += count
        return
    if isinstance(store, SQLiteStore):
        store.commit([write(f"gap {uuid.uuid4()}", root="gap", status="done")])
        sql = "UPDATE runs SET n = n + ?, version = version + 1 WHERE n = (SELECT max(n) FROM runs)"
    else:
        sql = "SELECT setval('runs_n_seq', nextval('runs_n_seq') + ?)"
    store._transact(lambda db: db.execute(sql, (count,)))


@pytest.mark.parametrize("count", [200, *slow(2 * BLOCK + 100)])
def test_any_filters_together_agree_with_testing_every_run(store, count):
    chance, writes, starters = random.Random(2), {}, {}
    for n in range(count):
        parent = chance.choice(list(writes)[-5:]) if n % 4 == 3 else None
        id = f"{parent}/1.{n}" if parent else str(n)
        actor = "rare" if n % 300 == 0 else chance.choice(["ann", "b\0b" * 300, None])
        metadata = {"plan": chance.choice(["free", 1, True]), "customer": n % 50}
        starters[id] = starters[parent] if parent else (actor, metadata)
        writes[id] = write(
            id,
            records=[record(id, 1, actor=actor, metadata=metadata)],
            parent=parent,
            root=writes[parent].head.root if parent else chance.choice("mmmb"),
            status=chance.choice(STATUSES),
            state=chance.choice(["a", "a", "b"]),
            updated=chance.choice([n, n, n, chance.randrange(2_200)]),
        )
    store.commit(list(writes.values()))
    for id in list(writes)[::9]:
        old = writes[id].head
        changes = {"status": chance.choice(STATUSES[:2]), "state": "c", "updated": 3_000, "asks": "held"}
        writes[id] = write(id, after=old, records=[], parent=old.parent, root=old.root, **changes)
    assert all(store.commit(list(writes.values())[::9]))
    assert store.delete([writes.pop(id).head for id in list(writes)[::31]])
    heads = [each.head for each in reversed(writes.values())]

    options = {
        "root": ["m"], "status": [["failed"], ["running", "waiting"]], "state": ["a", "c", "none"],
        "since": [1_000, 2_100], "before": [30, 1_500], "top_level": [True], "inbox": [True], "machine": ["m"],
        "actor": ["rare", "ann", "b\0b" * 300], "metadata": [{"plan": 1}, {"customer": 7, "plan": "free"}],
    }  # fmt: skip
    alone = [{name: value} for name, values in options.items() for value in values]
    mixed = [{k: chance.choice(options[k]) for k in chance.sample(list(options), 3)} for _ in range(25)]
    for query in (Query(**filters) for filters in alone + mixed):
        expected = [
            head
            for head in heads
            if query.root in (None, head.root)
            and head.status in (query.status or STATUSES)
            and query.state in (None, head.state)
            and (query.since or 0) <= head.updated < (query.before or 1e9)
            and not (query.top_level and head.parent)
            and not (query.inbox and not head.asks)
            and query.actor in (None, starters[head.id][0])
            and all(repr(starters[head.id][1][k]) == repr(v) for k, v in (query.metadata or {}).items())
        ]
        assert store.counts(query) == Counter((h.machine, h.state, h.status) for h in expected), query
        assert store.heads(replace(query, limit=7)) == expected[:7], query
        found, below = [], None
        while page := store.heads(replace(query, limit=700, below=below)):
            found, below = found + page, page[-1].number
        assert found == expected, query


@pytest.mark.slow
def test_no_page_reads_much_more_among_ten_times_the_runs(store, monkeypatch):
    costs = []
    for numbers in (range(2 * BLOCK), range(2 * BLOCK, 20 * BLOCK)):
        store.commit(list(crowd(numbers)))
        if not store.nonblocking:
            store._transact(lambda db: db.execute("ANALYZE", ()))
        pages = {name: make_query("m", limit=50, **filters) for name, filters in FILTERS.items()}
        costs.append(
            {name: cost(store, lambda q=q: store.heads(q), monkeypatch) for name, q in pages.items()}
        )
    few, many = costs
    slack = (
        3_000 if store.nonblocking else 300
    )  # PostgreSQL's cost is in rows, and the others' in instructions
    assert {name: (few[name], many[name]) for name in few if many[name] > 1.5 * few[name] + slack} == {}


def test_pages_by_time_are_right_across_spans_with_many_matches_few_and_none(store):
    chance, heads = random.Random(3), []
    for size, gap in [
        (320, BLOCK),
        (3, SPAN - BLOCK - 326),
        (9, 2 * SPAN),
        (2, SPAN + BLOCK),
        (9, BLOCK),
        (2, 0),
    ]:
        numbers = range(len(heads), len(heads) + size)
        writes = [
            write(str(n), updated=chance.choice([n, n, 400]), machine=chance.choice("ab")) for n in numbers
        ]
        store.commit(writes)
        heads = [each.head for each in reversed(writes)] + heads
        skip_numbers(store, gap)
    for (since, before), machine in itertools.product(
        [(0, 500), (322, 500), (0, 330), (318, 340)], [None, "a"]
    ):
        query = Query("m", ["waiting"], top_level=True, since=since, before=before, machine=machine)
        expected = [h for h in heads if since <= h.updated < before and machine in (None, h.machine)]
        assert store.counts(query).total() == len(expected)
        found, below = [], None
        for limit in (1, 4, 4, 7, 7, 400):
            page = store.heads(replace(query, limit=limit, below=below))
            assert page == expected[len(found) :][:limit], (query, limit)
            found += page
            below = found[-1].number


@pytest.mark.parametrize("times", [{"since": REVIVED}, {"before": 10}])
def test_a_page_of_a_rare_time_does_not_look_into_every_block(store, times, monkeypatch):
    query, costs = make_query("m", limit=50, **times), []
    for first in (0, 1_000):
        store.commit(list(crowd(range(first, first + 100))))
        costs.append(cost(store, lambda: store.heads(query), monkeypatch))
        skip_numbers(store, 100_000)
    assert costs[1] < 2.5 * costs[0]


@pytest.mark.postgres
def test_postgres_plans_a_listing_once_for_all_its_pages(postgres_url):
    def plans():
        """How many statements the server keeps, and how many plans it made for one use."""
        kept = "SELECT count(*), sum(custom_plans) FROM pg_prepared_statements WHERE statement LIKE ?"
        return store._all(kept, "%AS newest%")

    with contextlib.closing(PostgresStore(postgres_url, connections=1)) as store:
        store.commit(list(crowd(range(100))))
        for below, filters in itertools.product(range(90, 80, -1), [{"state": "answered"}, {"since": 5}]):
            assert store.heads(Query("m", limit=5, below=below, **filters))
        assert plans() == [(2, 0)]


@pytest.mark.postgres
@pytest.mark.parametrize(("count", "analyzed"), [(0, False), (0, True), (30, False), (200, False)])
def test_postgres_takes_the_right_indexes_in_a_store_too_small_to_tell_them_apart(
    postgres_url, count, analyzed
):
    def indexes_used(**filters):
        query, run, used = make_query("m", limit=50, **filters), store._all, set()

        def explain(sql, *values):
            for _ in range(3):  # until it is prepared
                found = run(sql, *values)
            ((name,),) = run("SELECT name FROM pg_prepared_statements ORDER BY prepare_time DESC LIMIT 1")
            plan = run(f"EXPLAIN EXECUTE {name}({', '.join(['NULL'] * len(values))})")
            used.update(re.findall(r"(?:using|Index Scan on) runs_([a-z]+)", str(plan)))
            return found

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store, "_all", explain)
            store.heads(query)
        store.close()
        return used

    with contextlib.closing(PostgresStore(postgres_url, connections=1)) as store:
        store.commit(list(crowd(range(count))))
        if analyzed:
            store._transact(lambda db: db.execute("ANALYZE runs", ()))
        assert indexes_used(status="failed") == {"listing"}
        assert indexes_used(status="failed", state="failed") == {"state"}
        assert indexes_used(status="failed", since=5) == {"time", "span"}
        assert indexes_used(inbox=True) == {"inbox"}
