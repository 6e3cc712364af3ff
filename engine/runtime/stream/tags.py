"""Telling what a record holds with no machine's code. The assistant's classes are a floor above, so go by name."""

from stateward.engine.core.builtin import PACKAGE
from stateward.engine.core.records import Record

_OURS = (PACKAGE, "stateward.machines.assistants.")


def holds(record: Record, tag: str) -> bool:
    """Whether its event is the engine's or the assistant's of this name, or derives from that.

    No class is stored for an event that its table names, so there a user's own of the same name passes too.
    """
    path = record.detail.get("class", "")
    if record.type == tag:
        return not path or path.startswith(_OURS)
    if tag not in path and tag not in (record.row or ""):  # the usual case, so it is made quick
        return False
    bases = (line.removeprefix("is ") for line in path.split("\n") if line.endswith(f" as {tag}"))
    is_routed_as = (record.row or "").removeprefix("defer ").partition(" ")[0] == tag
    return is_routed_as or any(base.startswith(_OURS) for base in bases)


def is_failure(record: Record) -> bool:
    return holds(record, "Failed") or holds(record, "NotDone")


def is_query(record: Record) -> bool:
    """Whether a user sent it. A query that an activity or another run wrote is a prompt."""
    is_from_outside = record.origin == "outside" and not {"sent_by", "chosen"} & record.detail.keys()
    return is_from_outside and holds(record, "UserQueryReceived") and "content" in record.data
