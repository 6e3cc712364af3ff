"""The part of the migration to format 2 that needs Python: indexing the runs that the store already has."""

import contextlib
import json

from stateward.diagrams.graph import Graph
from stateward.engine.core.records import Record
from stateward.engine.journal import incidents, rows, texts
from stateward.engine.journal.roles import roles_of
from stateward.engine.journal.sql import Transaction
from stateward.engine.journal.starters import Starter
from stateward.engine.journal.store import GRAPHS, Head

_BATCH = 500
_INTO_INBOX = f"""
    UPDATE runs SET asks = ?, rest_status = '{rows.INBOX}', rest_state = state, rest_time = updated,
        version = version + 1 WHERE n = ?"""


def index_old_runs(db: Transaction) -> None:
    """Fill in `asks`, `labels` and `incidents`. A parent is older than its children, and so is labelled first."""
    stored = dict(db.execute("SELECT key, value FROM entries WHERE space == ?", (GRAPHS,)).fetchall())

    def graph_of(fingerprint: str) -> Graph | None:
        return json.loads(stored[fingerprint]) if fingerprint in stored else None

    last, sql = 0, f"SELECT n, {rows.HEAD} FROM runs WHERE n > ? ORDER BY n LIMIT {_BATCH}"
    while batch := db.execute(sql, (last,)).fetchall():
        last = batch[-1][0]
        for head in map(rows.to_listed_head, batch):
            # A damaged run must not keep the others from being used. Reading it reports the damage.
            with contextlib.suppress(ValueError, LookupError, AttributeError):
                records = _records(db, head)
                for statement in rows.labelling(head, head.number, Starter.of(records[0]).labels(head.root)):
                    db.execute(*statement)
                if asks := roles_of(records[-1].fingerprint, graph_of).waits_for(head):
                    db.execute(_INTO_INBOX, (asks, head.number))
                for incident in list(incidents.find_incidents(head.root, head.machine, records, graph_of)):
                    db.execute(rows.NEW_INCIDENT, incident)


def _records(db: Transaction, head: Head) -> list[Record]:
    """Those that may be incidents, the first among them. Only their own long texts are read."""
    sql = f"SELECT {rows.RECORD} FROM records WHERE run == ? AND (kind <> 'note' OR type = ?) ORDER BY seq"
    records, long_texts = [], dict[str, str]()
    for row in db.execute(sql, (head.id, incidents.FAILED_CALL)).fetchall():
        record = Record(*row[:-1])
        record.metadata, record.detail = json.loads(row[-4] or "{}"), json.loads(row[-2] or "{}")
        if '"kind"' in record.payload:
            for digest in set(texts.references(record.payload)) - long_texts.keys():
                lookup = "SELECT digest, text FROM texts WHERE run == ? AND digest = ?"
                long_texts.update(db.execute(lookup, (head.id, digest)).fetchall())
            record.payload = texts.unpack(record.payload, long_texts)
        records.append(record)
    return records
