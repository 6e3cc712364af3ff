"""Many chats written straight to a store, and filters that match most of them, a few of them or none.

Run n last changed at time n. The rare values belong to runs among the first 1,000, which a scan comes to last.
"""

from tests.support.writes import record, write

REVIVED = 10**7
"""When a few old chats were last written to."""

FILTERS = {
    "no filter": {},
    "status, common": {"status": "waiting"},
    "status, rare": {"status": "failed"},
    "state, common": {"state": "answered"},
    "state, rare": {"state": "handed_over"},
    "state of children": {"state": "awaiting_approval", "children": True},
    "state that none has": {"state": "nowhere"},
    "actor, common": {"actor": "widget"},
    "actor, rare": {"actor": "ann"},
    "metadata, common": {"metadata": {"plan": "free"}},
    "metadata, rare": {"metadata": {"customer": "rare"}},
    "since, common": {"since": 500},
    "since, rare": {"since": REVIVED},
    "before, the oldest": {"before": 500},
    "common actor, rare status": {"actor": "widget", "status": "failed"},
    "rare actor, common state": {"actor": "ann", "state": "answered"},
    "a page near the end": {"after": "c500"},
    "inbox": {"inbox": True},
    "inbox, rare state": {"inbox": True, "state": "handed_over"},
    "inbox, rare actor": {"inbox": True, "actor": "ann"},
    "inbox, common metadata": {"inbox": True, "metadata": {"plan": "free"}},
    "inbox, since, rare": {"inbox": True, "since": REVIVED},
    "inbox, before": {"inbox": True, "before": 700},
}


def crowd(numbers):
    """A write for each number. One run in ten is an approval that waits, and the one before it is its chat."""
    for n in numbers:
        rare = n % 100 if n < 1_000 else None
        id, head = str(n), {"state": "answered", "updated": REVIVED if rare in (5, 19) else n}
        if n % 10 == 8:
            head |= {"state": "approvals", "awaits": 1}
        elif n % 10 == 9:
            id = f"{n - 1}/1.0"
            head |= {
                "state": "awaiting_approval",
                "parent": str(n - 1),
                "asks": "approval",
                "takes": ("Approve",),
            }
        elif rare == 1:
            head |= {"state": "failed", "status": "failed"}
        elif rare == 2:
            head |= {"state": "handed_over", "asks": "handed_over", "takes": ("RetryTurn",)}
        elif n % 2:
            head |= {"state": "closed", "status": "done"}
        first = record(
            id,
            1,
            kind="start",
            target=head["state"],
            actor="ann" if rare in (4, 8) else "widget",
            metadata={"plan": "free", "customer": "rare" if rare == 6 else n},
        )
        yield write(id, records=[first], **head)
