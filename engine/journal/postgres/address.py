"""A PostgreSQL URL, taken apart so that its password is never shown."""

import re
from urllib.parse import quote, unquote

from stateward.engine.core.errors import StoreError

EXAMPLE = "postgresql://user:password@host:5432/database"

_SCHEMA = "stateward"
_SCHEMES = ("postgresql://", "postgres://")
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_LOOKALIKE = re.compile(r"^\s*postgres(ql)?:[/\\]|(^|\s)(dbname|password)=", re.IGNORECASE)


def means_postgres(location: str) -> bool:
    """True for a mangled URL too, which must not become the name of a file with a password in it."""
    return bool(_LOOKALIKE.search(location))


def without_password(location: str) -> str:
    """Any store's path or URL, fit to print."""
    if "://" not in location:
        return location
    base, parameters = _split(re.sub(r"(://[^/:@?]*):[^/?]*@", r"\1@", location, count=1))
    return _joined(base, [(name, value) for name, value in parameters if unquote(name) not in _SECRETS])


def parse(url: str, schema: str | None) -> tuple[str, str]:
    """The URL as libpq takes it, and the schema, which the URL may name too."""
    if not isinstance(url, str) or not url.startswith(_SCHEMES) or not url.isprintable():
        raise StoreError(f"that is not a PostgreSQL URL. Write it as a string, in the form {EXAMPLE}.")
    # libpq would take the rest of such a password for the host, and quote it in its error.
    if "@" in re.sub(r"^[^@/?]*@", "", url.partition("://")[2]):
        raise malformed()
    base, parameters = _split(url)
    named = {unquote(value) for name, value in parameters if name == "schema"}
    named |= set() if schema is None else {schema}
    if len(named) > 1:
        raise StoreError(
            f"the store is given two schemas, {' and '.join(map(repr, sorted(named)))}. Name one."
        )
    schema = named.pop() if named else _SCHEMA
    if not (schema.isprintable() and 0 < len(schema.encode()) <= 63):
        raise StoreError(f"{schema!r} cannot be a schema's name. Use 1 to 63 bytes of printable text.")
    return _joined(base, [pair for pair in parameters if pair[0] != "schema"]), schema


def with_schema(url: str, schema: str) -> str:
    base, parameters = _split(url)
    return url if schema == _SCHEMA else _joined(base, [*parameters, ("schema", quote(schema, safe=""))])


def malformed() -> StoreError:
    return StoreError(
        f"the PostgreSQL URL cannot be read. Its form is {EXAMPLE}?schema=name&sslmode=require, with only "
        "parameters that libpq knows. In a name or password write @ as %40, / as %2F, ? as %3F and % as %25."
    )


def _split(url: str) -> tuple[str, list[tuple[str, str]]]:
    base, _, query = url.partition("?")
    return base, [part.partition("=")[::2] for part in query.split("&") if part]


def _joined(base: str, parameters: list[tuple[str, str]]) -> str:
    return f"{base}?{'&'.join(map('='.join, parameters))}" if parameters else base
