"""Reaching a server, the schema's format, and what is said when either is wrong."""

import contextlib
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

from stateward.engine import Agent, Archive, PostgresStore, StoreError
from stateward.engine.journal import open_store
from stateward.engine.journal.postgres.address import without_password
from tests.support.cli import stateward
from tests.support.kit import Answer, asking
from tests.support.loopback import free_port
from tests.support.postgres import PASSWORD
from tests.support.writes import write

pytestmark = pytest.mark.postgres

pytest.importorskip("psycopg")


def refusal(location, opener=open_store):
    """The error's message. No part of its traceback may hold a password, and all of these have "sesame" in them."""
    with pytest.raises(StoreError) as caught:
        opener(location)
    assert "sesame" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_each_way_of_not_getting_in_is_named(postgres):
    postgres.sql("CREATE ROLE guest LOGIN PASSWORD 'sesame'")
    assert "cannot reach the store 'postgresql://admin@127.0.0.1" in refusal(postgres.url(port=free_port()))
    assert "Check the user and the password" in refusal(postgres.url(password="sesame-wrong"))
    assert "Check the user and the password" in refusal(postgres.url(user="nobody"))
    assert "create it with `createdb`" in refusal(postgres.url(database="typo"))
    assert "Grant the user CREATE" in refusal(postgres.url("guest", "sesame"))


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://admin:open@sesame@{at}/postgres",
        "postgresql://admin:sesame/sesame@{at}/postgres",
        "postgresql://admin:sesame?sesame@{at}/postgres",
        "postgresql://admin:sesame%zz@{at}/postgres",
        "postgresql://admin:sesame%ff@{at}/postgres",
        "postgresql://admin:sesame@{at}/postgres?colour=red",
        "postgresql://{at}/postgres?password=open&sesame",
        "postgresql://{at}?password=open@sesame",
        "postgresql://127.0.0.1:sesame/postgres",
        "postgresql://admin:sesame@{at}/postgres\n",
        "postgresql+psycopg://admin:sesame@{at}/postgres",
        "host=127.0.0.1 dbname=postgres password=sesame",
    ],
)
def test_a_mangled_url_is_refused_without_being_quoted_or_made_a_file(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = form.format(at=f"127.0.0.1:{free_port()}")
    assert "postgresql://user:password@host:5432/database" in refusal(url)
    assert list(tmp_path.iterdir()) == []


def test_a_url_given_as_a_path_is_refused(postgres_url):
    assert "Write it as a string" in refusal(Path(postgres_url))


def test_a_password_and_a_schema_may_hold_any_character(postgres):
    password, schema = "sesame@/?#%&= é", 'My "runs"; $1 ?%'
    postgres.sql(f"CREATE ROLE odd LOGIN SUPERUSER PASSWORD '{password}'")
    given, plain = quote(password, safe=""), f"postgres://odd@127.0.0.1:{postgres.port}/postgres"
    store = PostgresStore(postgres.url("odd", given), schema=schema)
    before = store.wait(store.wait(None, 0), 0.3)
    assert store.commit([write("r")]) == [True]
    assert store.wait(before, 30) != before
    url = f"{plain}?password={given}&schema={quote(schema)}"
    assert Archive(url).get("r").status == "waiting"
    assert without_password(url) == f"{plain}?schema={quote(schema)}"
    assert repr(store) == f"PostgresStore({without_password(url).replace('postgres:', 'postgresql:')!r})"


@pytest.mark.parametrize(
    ("options", "fix"),
    [({"lease": 0}, "from 0.1"), ({"connections": 0}, "1 or more"), ({"schema": "other"}, "two schemas")],
)
def test_bad_options_name_the_fix(postgres_url, options, fix):
    with pytest.raises((ValueError, StoreError), match=fix):
        PostgresStore(postgres_url, **options)


def test_without_psycopg_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "pip install 'stateward[postgres]'" in refusal("postgresql://127.0.0.1:1/runs")


def test_reading_creates_no_store_and_other_tables_are_left_alone(postgres, postgres_url):
    assert "there is no store in the schema" in refusal(postgres_url, Archive)
    postgres.sql(f"CREATE SCHEMA {postgres_url.rpartition('=')[2]} CREATE TABLE runs (x int)")
    assert "holds other tables, and was left as it is" in refusal(postgres_url)


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    postgres.sql("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    assert "--encoding UTF8" in refusal(postgres.url(database="latin"))


def test_a_user_needs_only_the_rights_that_the_manual_lists(postgres, postgres_url):
    schema = postgres_url.rpartition("=")[2]
    postgres.sql(f"CREATE ROLE keeper LOGIN PASSWORD 'sesame'; CREATE SCHEMA {schema} AUTHORIZATION keeper")
    postgres.sql("CREATE ROLE worker LOGIN PASSWORD 'sesame'")
    keeper, worker = (f"{postgres.url(user, 'sesame')}?schema={schema}" for user in ("keeper", "worker"))
    with Agent(asking(), store=keeper) as agent:
        agent.run(id="r")
    assert "permission denied for schema" in refusal(worker)
    postgres.sql(
        f"GRANT USAGE ON SCHEMA {schema} TO worker; GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO worker"
    )
    with Agent(asking(), store=worker) as agent:
        assert agent.get("r").status == "waiting"
        assert "read and write them" in refusal("r", lambda id: agent.send(id, Answer()))
        postgres.sql(f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO worker")
        postgres.sql(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO worker")
        assert [agent.send(id, Answer(), start=True).status for id in ("r", "new")] == ["done", "done"]


def test_workers_that_start_together_migrate_once_and_whole_or_not_at_all(
    postgres, postgres_url, monkeypatch
):
    from stateward.engine.journal.postgres import schema

    def upgrade(_=None):
        with contextlib.closing(PostgresStore(postgres_url)) as store:
            store.upgrade()

    def start_together():
        with ThreadPoolExecutor(5) as pool:
            list(pool.map(upgrade, range(5)))
        return postgres.sql("SELECT format FROM stateward", postgres_url)

    current, step = list(schema.MIGRATIONS), "ALTER TABLE runs ADD colour text"
    assert start_together() == [(len(current),)]
    monkeypatch.setattr(schema, "MIGRATIONS", [*current, f"{step}; SELECT 1 / 0"])
    with pytest.raises(StoreError, match="division by zero"):
        upgrade()
    monkeypatch.setattr(schema, "MIGRATIONS", [*current, step])
    assert start_together() == [(len(current) + 1,)]
    monkeypatch.undo()
    assert "from a newer Stateward" in refusal(postgres_url)


@pytest.mark.parametrize(
    "harm", ["UPDATE records SET actor = 'x'", "DELETE FROM records", "DROP TABLE records"]
)
def test_damage_is_reported_never_read_as_data(postgres, postgres_url, harm):
    store = PostgresStore(postgres_url)
    store.commit([write("r", 2)])
    postgres.sql(harm, postgres_url)
    assert "is damaged" in refusal("r", lambda run: store.records(run, 0, 2))


SHOP = """
from stateward.engine import Approve, Final, Machine, State
ask = State("ask")
machine = Machine("shop", ask.on(Approve).to(Final("done")), initial=ask)
"""


@pytest.mark.parametrize("in_query", [False, True])
def test_the_command_line_takes_a_url_and_never_prints_its_password(
    postgres_url, in_query, tmp_path, monkeypatch
):
    url = f"{without_password(postgres_url)}&password={PASSWORD}" if in_query else postgres_url
    monkeypatch.chdir(tmp_path)
    Path("shop.py").write_text(SHOP)
    lines = {
        "runs": 2, "run shop:machine --id a": 3, "show a": 0, "runs --json": 0, "health": 0, "export a -o a.jsonl": 0,
        "delete a": 0, "show a --json": 2, "import a.jsonl": 0, "fork a --target shop:machine": 3,
        "send a Approve --target shop:machine": 0, "prune --older-than 0s": 0,
    }  # fmt: skip
    results = {line: stateward(*line.split(), "--store", url) for line in lines}
    assert {line: result.code for line, result in results.items()} == lines
    assert without_password(postgres_url) in results["show a"].out
    assert [line for line, result in results.items() if PASSWORD in result.out + result.err] == []


def test_the_command_line_names_the_store_of_an_agent_that_has_its_own(postgres_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop.py").write_text(
        f"{SHOP}from stateward.engine import Agent\nagent = Agent(machine, store={postgres_url!r})"
    )
    result = stateward("run", "shop:agent")
    assert f"--store '{without_password(postgres_url)}'" in result.out + result.err
