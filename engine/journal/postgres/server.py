"""How to reach the server, and what to say when that goes wrong."""

import contextlib
import os
from typing import Any

import psycopg
from psycopg import conninfo, sql

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.postgres import address, escapes
from stateward.engine.journal.rows import damaged

Connection = psycopg.Connection[Any]

_SESSION = """SELECT set_config(name, value, false) FROM json_each_text($1::json) AS settings (name, value)
    UNION ALL SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_MAX_STALL = 5.0
"""How long a worker that stops inside a transaction can keep its locks."""


class Server:
    """Opens connections to one store, and turns psycopg's errors into `StoreError`s."""

    def __init__(self, url: str, schema: str | None, timeout: float, lease: float) -> None:
        plain, self.schema = address.parse(url, schema)
        self.url = address.without_password(address.with_schema(plain, self.schema))
        self.name = repr(self.url)
        self.timeout, self.lease = timeout, lease
        given = None
        with contextlib.suppress(psycopg.Error, UnicodeError):  # libpq's own message may quote the password
            given = conninfo.conninfo_to_dict(plain)
        if given is None or not all(map(str.isdigit, filter(None, str(given.get("port", "")).split(",")))):
            raise address.malformed()
        self._options: dict[str, Any] = {
            "fallback_application_name": "stateward",
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10),
            # Without these, a server that vanishes silently is not noticed for hours.
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "keepalives_count": 3,
            "tcp_user_timeout": 10_000,
            **given,
            "client_encoding": "UTF8",
        }
        self._settings = {
            "search_path": sql.Identifier(self.schema).as_string(),
            "default_transaction_isolation": "read committed",
            "extra_float_digits": 3,
            "lock_timeout": _milliseconds(timeout),
            "idle_in_transaction_session_timeout": _milliseconds(min(lease, _MAX_STALL)),
            # A plan made while a table was small is kept as it grows, so it must use the indexes.
            "enable_seqscan": "off",
            "random_page_cost": 1,  # or, for the newest few, it reads every match and sorts them
            # In a large store the server would plan a listing anew for each page, which takes longer than reading it.
            "plan_cache_mode": "force_generic_plan",
            "jit": "off",
        }

    def connect(self) -> Connection:
        db = psycopg.connect(
            autocommit=True, prepare_threshold=2, cursor_factory=psycopg.RawCursor, **self._options
        )
        try:
            db.adapters.register_dumper(str, escapes.TextDumper)
            db.adapters.register_loader("text", escapes.TextLoader)
            db.execute(_SESSION, (escapes.as_json(self._settings),))
        except BaseException:
            db.close()
            raise
        return db

    def refusal(self, error: psycopg.Error) -> StoreError | None:
        """Why the server turned a connection away, if trying again will not help. libpq gives no code."""
        message = _summary(error)
        if any(sign in message for sign in ("authentication failed", "no password supplied", 'role "')):
            fix = "Check the user and the password, in the URL or in PGPASSWORD"
        elif 'database "' in message and "does not exist" in message:
            fix = "Check its name, or create it with `createdb`"
        elif "permission denied" in message or "pg_hba.conf" in message:
            fix = "Have the user allowed to connect to this database from this host"
        else:
            return None
        return StoreError(f"the store {self.name} refused the connection ({message}). {fix}.")

    def unreachable(self, error: psycopg.Error, in_doubt: bool) -> StoreError:
        doubt = " The last write was made whole or not at all, and the run will show which." * in_doubt
        return StoreError(
            f"cannot reach the store {self.name} ({_summary(error)}). Check the host and the port, and that "
            f"PostgreSQL is running and has connections to spare; then run again.{doubt}"
        )

    def explain(self, error: psycopg.Error) -> StoreError:
        match error.sqlstate or "":
            case "42501":
                fix = (
                    f"Grant the user CREATE on the database, or make it the owner of the schema {self.schema!r}; "
                    "once the tables exist, the rights to use the schema and to read and write them are enough"
                )
            case "25006":
                fix = "It is read-only: name the primary server"
            case "53100":
                fix = "Free some space on the server, and run again"
            case "55P03":
                fix = f"Another program has kept it locked for {self.timeout:g} s. Stop that, and run again"
            case "42P01" | "42703" | "42883" | "XX001" | "XX002":
                return damaged(self.name, _summary(error))
            case _:
                fix = "The server's log may say more"
        return StoreError(
            f"the store {self.name} refused a request ({_summary(error)}). What it had recorded is intact. {fix}."
        )


def _summary(error: psycopg.Error) -> str:
    """The first line only, since the details may quote a run's data."""
    return " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())


def _milliseconds(seconds: float) -> int:
    return max(round(min(seconds, 86_400) * 1000), 1)
