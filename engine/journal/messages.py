"""Messages between runs, as the store holds them until they are taken: mail of the kind "message".

A message is posted by the write that stores its sender's `EventSent`, and removed by the write that stores its
receiver's record of it. So at any moment it is in exactly one of the two places, the mail or the receiver's journal.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from stateward.engine.core.records import Record
from stateward.engine.journal.store import MESSAGE, Head, Store


def body_of(sender: str, sent: dict[str, Any]) -> str:
    """The mail for the fields of an `EventSent`."""
    payload = json.dumps(sent["data"], ensure_ascii=False, separators=(",", ":"))
    return _body((sent["type"], payload, sent["event_class"]), sent["call"], sender, sent["chain"])


def waiting_for(store: Store, run: str) -> dict[int, str]:
    """The messages that a run has yet to take, by their ids in the mail, oldest first."""
    return {mail.id: mail.body for mail in store.mail(run=run) if mail.body.startswith(MESSAGE)}


def key_of(body: str) -> str:
    return str(json.loads(body)["sender"]["key"])


def received(records: Iterable[Record]) -> Iterator[Record]:
    """The first record of each message that came to a run. One that was deferred has a second, with no key."""
    return (record for record in records if record.key is not None and "sent_by" in record.detail)


def waiting_at(store: Store, head: Head) -> list[str]:
    """The messages that are not in the run's journal up to this head, although the run may have gone on since."""
    waiting, now = waiting_for(store, head.id), store.head(head.id) or head
    taken = [
        _body((r.type, r.payload, r.detail.get("class")), r.key, r.detail["sent_by"], r.detail["chain"])
        for r in received(store.read(head.id, head.seq, now.seq))
    ]
    return list({key_of(body): body for body in (*taken, *waiting.values())}.values())


def checked(message: object) -> str:
    """The mail for a message that was read from an export. Raises `ValueError` if it is not one."""
    match message:
        case {
            "kind": "message",
            "event": [str(tag), str(payload), str() | None as path],
            "sender": {
                "key": str(key),
                "run": str(run),
                "chain": {"id": str(), "began": float() | int(), "hops": int(), "runs": list()} as chain,
            },
        } if isinstance(json.loads(payload), dict):
            return _body((tag, payload, path), key, run, chain)
    raise ValueError("it is not a whole message")


def _body(event: tuple[str, str, str | None], key: str | None, run: str, chain: object) -> str:
    return json.dumps({"kind": "message", "event": event, "sender": {"key": key, "run": run, "chain": chain}})
