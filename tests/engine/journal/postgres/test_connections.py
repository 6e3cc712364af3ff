"""Leases, locks, and connections that drop."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from stateward.engine import PostgresStore, StoreError
from stateward.engine.journal.store import Entry, Query
from tests.support.kit import until
from tests.support.relay import Relay
from tests.support.writes import record, write

pytestmark = pytest.mark.postgres

psycopg = pytest.importorskip("psycopg")

CUTS = ["request lost", "reply lost", "delayed"]


@pytest.fixture
def store(postgres_url):
    with contextlib.closing(PostgresStore(postgres_url)) as opened:
        yield opened


@pytest.fixture
def relay(postgres):
    with Relay(postgres.port) as opened:
        yield opened


@pytest.fixture
def relayed(store, relay, postgres, postgres_url):
    """The same store, by way of the relay."""
    url = postgres_url.replace(f":{postgres.port}/", f":{relay.port}/")
    with contextlib.closing(PostgresStore(url, lease=1)) as opened:
        yield opened


@pytest.mark.parametrize("how", CUTS)
def test_a_commit_whose_connection_drops_is_made_once_and_reported_truly(store, relay, relayed, how):
    store.commit([write("parent"), write("child", parent="parent")])
    waking = replace(write("child", 1, after=store.head("child"), parent="parent"), wake="cut here")
    relay.cut(b"cut here", how)
    assert relayed.commit([write("new", 2), write("parent"), waking]) == [True, False, True]
    assert relayed.commit([write("new", 3, after=store.head("new"))]) == [True]
    relay.release()
    assert relay.delivered.wait(30)
    assert (len(store.records("new", 0, 9)), len(store.mail(run="parent"))) == (3, 1)


@pytest.mark.parametrize("how", CUTS)
@pytest.mark.parametrize("what", ["post", "update", "delete"])
def test_any_other_write_whose_connection_drops_is_made_once(store, relay, relayed, what, how):
    store.commit([write("r")])
    relay.cut(b"COMMIT", how)
    if what == "post":
        assert [relayed.post("r", "{}")] == [mail.id for mail in store.mail(run="r")]
    elif what == "update":
        assert relayed.update("s", "k", lambda old: (old or "") + "1") == store.entries("s")["k"] == "1"
    else:
        assert (relayed.delete([store.head("r")]), store.head("r")) == (True, None)
    assert relay.cuts == 1


def test_a_lease_outlives_its_length_while_it_is_renewed_and_its_connection_may_drop(store, relay, relayed):
    owner = relayed.acquire_lease()
    relay.cut(owner.encode(), "request lost")
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        assert store.alive(owner)
        time.sleep(0.05)
    assert relay.cuts == 1
    relayed.release_lease(owner)


def test_a_lapsed_owner_cannot_write_even_to_let_go_and_is_dead_for_good(store, postgres, postgres_url):
    owner, heir = store.acquire_lease(), store.acquire_lease()
    store.commit([first := write("r", owner=owner)])
    postgres.sql(f"UPDATE owners SET lease = '0' WHERE name = '{owner}'", postgres_url)
    letting_go = write("r", 2, after=first)
    attempts = [write("r", 2, after=first, owner=owner), write("new", owner=owner)]
    assert store.commit([*attempts, replace(letting_go, by=owner)]) == [False] * 3
    assert (store.alive(owner), store.due("m", 0, 5)[0]) == (False, ["r"])
    assert postgres.sql("SELECT name FROM owners", postgres_url) == [(heir,)]
    assert store.commit([replace(letting_go, by=heir)]) == [True]
    store.release_lease(heir)


def test_asking_after_ones_own_lease_needs_no_server(relay, relayed):
    owner = relayed.acquire_lease()
    relay.cut(b"reap", "request lost")
    assert (relayed.alive(owner), relay.cuts) == (True, 0)
    assert (relayed.alive("another"), relay.cuts) == (False, 1)
    relayed.release_lease(owner)


def test_groups_in_any_order_with_the_same_keys_never_deadlock(store, postgres):
    def commit(side):
        order = list(range(60))[:: 1 if side % 2 else -1]
        for round in range(6):
            keyed = [
                record(f"{side} {round} {n}", 1, key=f"{round} {n}", detail={"via": "top"}) for n in order
            ]
            store.commit([write(f"shared {round} {n}") for n in order])
            store.commit([write(r.run, records=[r]) for r in keyed])
            store.put("s", [Entry(str(n), "1") for n in order[::7]])

    earlier = len(postgres.log())  # other tests provoke deadlocks
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(commit, range(4)))
    assert len(store.heads(Query())) == 5 * 6 * 60
    assert "deadlock" not in postgres.log()[earlier:]


def test_a_locked_table_is_named_and_then_recovers(postgres, postgres_url):
    store = PostgresStore(postgres_url, timeout=0.1)
    with psycopg.connect(postgres.url()) as other:
        other.execute(f"LOCK {postgres_url.rpartition('=')[2]}.runs IN SHARE MODE")
        with pytest.raises(StoreError, match=r"Another program has kept it locked for 0\.1 s"):
            store.commit([write("r")])
    assert store.commit([write("r")]) == [True]


def test_a_worker_that_stalls_inside_an_update_holds_nobody_up_and_overwrites_nothing(store, postgres_url):
    stalled, seen = PostgresStore(postgres_url, lease=0.2), []

    def slow(old):
        seen.append(old)
        if len(seen) == 1:
            store.update("s", "k", lambda old: "first")
        return f"{old}, second"

    assert (stalled.update("s", "k", slow), seen) == ("first, second", [None, "first"])


def test_a_listener_hears_of_commits_and_mail_also_after_losing_its_connection(store, postgres, postgres_url):
    other, listening = PostgresStore(postgres_url), f'LISTEN "{postgres_url.rpartition("=")[2]}"'
    backends = f"FROM pg_stat_activity WHERE query = '{listening}'"
    version = store.wait(None, 0)
    for change in (lambda: other.commit([write("r")]), lambda: other.post("r", "{}")):
        version = store.wait(version, 30)  # it starts to listen
        assert store.wait(version, 0.05) == version
        change()
        before, version = version, store.wait(version, 30)
        assert version != before
        postgres.sql(f"SELECT pg_terminate_backend(pid) {backends}")
    store.wait(version, 30)
    store.close()
    until(lambda: not postgres.sql(f"SELECT 1 {backends}"))
