"""The errors of real database drivers."""

import contextlib
import socket
import sqlite3
import threading

import pytest

from tests.support.faulty import failure_from, never_accepting, refusing, serving, silence
from tests.support.kit import until
from tests.support.relay import Relay


def outcome(call):
    failure = failure_from(call)
    return failure.kind, failure.code


@contextlib.contextmanager
def with_psycopg(url):
    import psycopg

    with psycopg.connect(url) as connection:
        yield connection.execute


@contextlib.contextmanager
def with_sqlalchemy(url):
    import sqlalchemy

    engine = sqlalchemy.create_engine(url.replace(":", "+psycopg:", 1), poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        yield connection.exec_driver_sql


@pytest.fixture(params=[with_psycopg, with_sqlalchemy])
def transaction(request):
    """The outcome of a transaction of these steps: SQL, or functions to call in between."""

    def attempt(url, *steps):
        def transact():
            with request.param(url) as execute:
                for step in steps:
                    step() if callable(step) else execute(step)

        return outcome(transact)

    return attempt


@pytest.fixture
def table(postgres):
    postgres.sql(
        "CREATE TABLE accounts (id int PRIMARY KEY, n int); INSERT INTO accounts VALUES (1, 0), (2, 0)"
    )
    yield
    postgres.sql("DROP TABLE accounts")


def test_a_postgres_that_cannot_be_reached_is_transient(transaction, monkeypatch):
    monkeypatch.setattr("psycopg.connection.timeout_from_conninfo", lambda params: 0.05)  # its least is 2 s
    for host, server in [
        ("127.0.0.1", refusing()),
        ("127.0.0.1", never_accepting()),
        ("nowhere.invalid", refusing()),
    ]:
        with server as port:
            assert transaction(f"postgresql://u:dummy@{host}:{port}/d") == ("transient", "no_connection")


@pytest.mark.postgres
def test_a_refused_login_is_permanent(transaction, postgres):
    assert transaction(postgres.url(password="wrong"))[0] == "permanent"
    assert transaction(postgres.url(database="missing"))[0] == "permanent"


@pytest.mark.postgres
def test_a_statement_is_judged_by_its_sqlstate(transaction, postgres, table):
    url, update = postgres.url(), "UPDATE accounts SET n = n + 1"
    assert transaction(url, "INSERT INTO accounts VALUES (1, 0)") == ("permanent", "sql_23505")
    assert transaction(url, "SELECT * FROM missing") == ("permanent", "sql_42P01")
    assert transaction(url, "SET statement_timeout = 10", "SELECT pg_sleep(9)") == ("transient", "sql_57014")
    assert transaction(url, "SELECT pg_terminate_backend(pg_backend_pid())") == ("unknown", "sql_57P01")
    serializable = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SELECT * FROM accounts"
    assert transaction(url, *serializable, lambda: postgres.sql(update), update) == ("transient", "sql_40001")


@pytest.mark.postgres
def test_a_deadlock_is_transient(transaction, postgres, table):
    lock = "UPDATE accounts SET n = 1 WHERE id = {}".format
    other = threading.Thread(target=postgres.sql, args=[f"SET deadlock_timeout = '1h'; {lock(2)}; {lock(1)}"])

    def cross():
        other.start()
        until(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))

    steps = "SET deadlock_timeout = 10", lock(1), cross, lock(2)
    assert transaction(postgres.url(), *steps) == ("transient", "sql_40P01")
    other.join()


@pytest.mark.postgres
def test_a_commit_whose_reply_is_lost_is_unknown(transaction, postgres, table):
    with Relay(postgres.port) as relay:
        relay.cut(b"COMMIT", "reply lost")
        assert transaction(postgres.url(port=relay.port), "UPDATE accounts SET n = 5") == (
            "unknown",
            "cut_off",
        )
    assert postgres.sql("SELECT sum(n) FROM accounts") == [(10,)]


@pytest.mark.postgres
def test_rows_that_are_cut_off_are_unknown(transaction, postgres):
    def relay(client):
        with socket.create_connection(("127.0.0.1", postgres.port)) as server:
            threading.Thread(target=forward, args=(client, server), daemon=True).start()
            while (data := server.recv(65_536)) and b"xxxx" not in data:
                client.sendall(data)
            client.sendall(data[: data.index(b"xxxx")])
            for end in (client, server):
                end.shutdown(socket.SHUT_RDWR)

    def forward(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65_536):
                target.sendall(data)

    with serving(relay) as port:
        assert transaction(postgres.url(port=port), "SELECT repeat('x', 99)") == ("unknown", "cut_off")


def test_a_pool_with_no_free_connection_is_transient(tmp_path):
    import sqlalchemy

    engine = sqlalchemy.create_engine(
        f"sqlite:///{tmp_path}/a.db", pool_size=1, max_overflow=0, pool_timeout=0
    )
    with engine.connect():
        assert outcome(lambda: engine.connect()) == ("transient", "no_connection")
    engine.dispose()


def test_sqlite_is_judged_by_its_result_code(tmp_path):
    def attempt(*arguments):
        with contextlib.closing(sqlite3.connect(tmp_path / "a.db", timeout=0, check_same_thread=False)) as db:
            return outcome(lambda: db.execute(*arguments))

    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as other:
        other.executescript("CREATE TABLE t (id int UNIQUE); INSERT INTO t VALUES (1)")
        assert attempt("INSERT INTO t VALUES (1)") == ("permanent", "sqlite_constraint_unique")
        assert attempt("SELECT * FROM missing") == ("permanent", "sqlite_error")
        assert attempt("SELECT ?", ()) == ("bug", None)
        other.execute("BEGIN IMMEDIATE")
        assert attempt("INSERT INTO t VALUES (2)") == ("transient", "sqlite_busy")


def redis_server(reply=b"", then=None):
    """A step that accepts Redis's greetings, answers INCRBY with these bytes, and hangs up."""

    def step(connection):
        while (data := connection.recv(65_536)) and b"INCRBY" not in data:
            connection.sendall(b"+OK\r\n" * data.count(b"*"))
        connection.sendall(reply)
        if then:
            then(connection)

    return step


def redis_outcome(server, command=lambda client: client.incr("n"), host="127.0.0.1", retries=0, **options):
    import redis

    retry = redis.retry.Retry(redis.backoff.NoBackoff(), retries)
    with server as port, redis.Redis(host, port, protocol=2, retry=retry, **options) as client:
        return outcome(lambda: command(client))


@pytest.mark.parametrize("retries", [0, 2])
def test_a_redis_command_that_was_never_sent_is_transient(retries):
    not_sent = ("transient", "no_connection")
    assert redis_outcome(refusing(), retries=retries) == not_sent
    assert redis_outcome(refusing(), host="nowhere.invalid", retries=retries) == not_sent
    assert redis_outcome(never_accepting(), socket_connect_timeout=0.05, retries=retries) == not_sent


def test_a_redis_command_whose_reply_is_lost_is_unknown():
    assert redis_outcome(serving(redis_server())) == ("unknown", "cut_off")
    assert redis_outcome(serving(redis_server(b"$9\r\nhalf"))) == ("unknown", "cut_off")
    assert redis_outcome(serving(redis_server(then=silence)), socket_timeout=0.3) == ("unknown", "timeout")


def test_redis_reconnecting_does_not_hide_a_lost_reply():
    assert redis_outcome(serving(redis_server(), then_refuse=True), retries=2)[0] == "unknown"
    for reply in (b"-LOADING the data\r\n", b"-READONLY replica\r\n"):
        assert redis_outcome(serving(redis_server(), redis_server(reply)), retries=1)[0] == "unknown"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("LOADING the data", "transient"),
        ("READONLY replica", "transient"),
        ("WRONGTYPE no", "permanent"),
        ("NOAUTH no", "permanent"),
    ],
)
def test_redis_is_judged_by_its_error_reply(reply, kind):
    assert redis_outcome(serving(redis_server(f"-{reply}\r\n".encode())))[0] == kind


def test_a_redis_pipeline_that_failed_in_part_is_unknown():
    def both(client):
        client.pipeline(transaction=False).incr("a").incr("b").execute()

    assert (
        redis_outcome(serving(redis_server(b":1\r\n-WRONGTYPE no\r\n", then=silence)), both)[0] == "unknown"
    )
