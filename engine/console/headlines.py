"""One line by which a person knows a run, or an item of the inbox, in a list."""

import json
from itertools import islice

from stateward.engine.console.protocols import Json
from stateward.engine.core.builtin import holds
from stateward.engine.core.vocabulary import UserQueryReceived
from stateward.engine.journal.inbox_items import InboxItem
from stateward.engine.journal.store import Store

_MAX_LINE = 200
_MAX_READ = 500
_TELLING = ("subject", "title", "content", "text")
"""The fields that most likely say what an event is about."""


def of_run(store: Store, id: str) -> str:
    """From its first event, or from the second if it was started with nothing and then sent one."""
    for record in store.records(id, 0, 2):
        data = record.data if record.target is not None and record.origin != "activity" else {}
        given = {name: value for name, value in data.items() if value not in (None, "", [], {})}
        parts = [
            given,
            *(value for name, value in given.items() if isinstance(value, dict) and len(given) == 1),
        ]
        texts = (part.get(name) for part in parts for name in _TELLING)
        if line := next((text for text in texts if text and isinstance(text, str)), _listed(given)):
            return line[:_MAX_LINE]
    return ""


def of_item(store: Store, item: InboxItem) -> tuple[str, str]:
    """What the inbox calls it, and the line under that."""
    data, note = item.event["data"], f"in {item.state}"
    if item.kind == "approval" and isinstance(data.get("arguments"), dict) and "name" in data:
        title, note = f"{data['name']} · {_listed(data['arguments'])}".removesuffix(" · "), item.why
        note = f"{note} {item.approvers}".strip()
    elif item.kind == "question":
        title, note = item.asked, ""
    elif item.kind in ("escalation", "handed_over", "in_doubt"):
        title = item.why
    elif item.kind == "held":
        title, note = "Resume a fork", item.why
    else:
        title = last_query(store, item.id) or of_run(store, item.id) or f"Waits for {item.asked}"
    return title[:_MAX_LINE], note[:_MAX_LINE]


def last_query(store: Store, id: str) -> str:
    """The last query that the run has read, if it is among its recent records."""
    head = store.head(id)
    for record in islice(store.newest_first(head), _MAX_READ) if head else ():
        if record.target is not None and holds(record, UserQueryReceived):
            return str(record.data["content"])
    return ""


def _listed(fields: Json) -> str:
    def text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return ", ".join(f"{name}: {text(value)}" for name, value in fields.items())
