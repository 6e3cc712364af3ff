"""Records and writes made by hand, for tests of the stores themselves."""

from dataclasses import replace

from stateward.engine import Record
from stateward.engine.journal.store import Head, Write


def record(run, seq, payload="{}", **changes):
    plain = Record(
        run, seq, 1.5, "stay", "Note", payload, "a", None, "Note", "outside", None, None, None, {}, "f", {}
    )
    return replace(plain, **changes)


def write(run, seq=1, *, after=None, owner=None, records=None, **changes):
    """`after` is the write, or the stored head, that it follows."""
    old = getattr(after, "head", after)
    head = Head(run, "m", "m", None, "waiting", "a", "settled", seq, owner, None, 1.0, 2.0, False)
    records = [record(run, n + 1) for n in range(old.seq if old else 0, seq)] if records is None else records
    return Write(replace(head, **changes), records, old)
