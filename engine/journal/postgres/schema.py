"""A PostgreSQL store's format: making it, bringing it up to date, and refusing what is not one."""

from importlib import resources

from psycopg import sql

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.backfill import index_old_runs
from stateward.engine.journal.postgres.sessions import Session
from stateward.engine.journal.rows import too_new

# Entry n takes a schema from format n to n + 1. A released file is never edited: a change is a new file.
MIGRATIONS = [resources.files(__package__).joinpath(f"format_{n}.sql").read_text("utf-8") for n in (1, 2)]

_CONTENTS = """
    SELECT relname::text FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid WHERE nspname = ?::name"""


def prepare(session: Session, create: bool) -> bool:
    """Make the store if there is none. Returns whether it has the latest format."""
    server = session.server
    if version := _format(session):
        return version == len(MIGRATIONS)
    if not create:
        raise StoreError(
            f"there is no store in the schema {server.schema!r} of {server.name}. "
            "Check the database's name, and name any other schema with ?schema=."
        )
    if (encoding := session.db.info.parameter_status("server_encoding")) != "UTF8":
        raise StoreError(
            f"the database of {server.name} has the encoding {encoding}, which cannot hold all text. "
            "Make one with `createdb --encoding UTF8 --template template0`."
        )
    migrate(session)
    return True


def migrate(session: Session) -> None:
    schema = session.server.schema
    session.execute("BEGIN")
    # Of workers that start together one migrates, and the rest wait here and then find nothing to do.
    session.execute("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (f"stateward {schema}",))
    if not session.execute(_CONTENTS, (schema,)).fetchall():
        session.db.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
    old = _format(session)
    for script in MIGRATIONS[old:]:
        session.db.execute(script.encode(), prepare=False)
    if old == 1:
        index_old_runs(session)
    session.execute("UPDATE stateward SET format = ?", (len(MIGRATIONS),))
    session.execute("COMMIT")


def _format(session: Session) -> int:
    server = session.server
    tables = {name for (name,) in session.execute(_CONTENTS, (server.schema,))} - {None}
    if not tables:
        return 0
    if "stateward" not in tables:
        raise StoreError(
            f"the schema {server.schema!r} of {server.name} holds other tables, and was left as it is. "
            "Name a new or empty schema with ?schema=."
        )
    query = sql.SQL("SELECT format FROM {}.stateward").format(sql.Identifier(server.schema))
    ((version,),) = session.db.execute(query).fetchall()
    if version > len(MIGRATIONS):
        raise too_new(server.name, version, len(MIGRATIONS))
    return int(version)
