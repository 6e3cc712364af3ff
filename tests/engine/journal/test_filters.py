"""Each filter gives the right runs, page by page, and reads few of those that it leaves out."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from stateward.engine.journal.filters import make_query
from stateward.engine.journal.store import BLOCK, Query
from tests.engine.journal.test_listing import STATUSES, cost
from tests.support.crowd import FILTERS, crowd
from tests.support.slow import slow
from tests.support.writes import record, write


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
