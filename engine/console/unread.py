"""Which runs an action on many will leave out. The console and `stateward apply` count them before they ask."""

from collections.abc import Sequence

from stateward.engine.journal.cautions import Cautions, cautions, fork_warning
from stateward.engine.journal.store import Head, Store


def must_be_read(store: Store, heads: Sequence[Head], is_approval: bool) -> dict[str, Cautions]:
    """By id: the runs that `Agent.apply` will leave out of an event or a resume, and why."""
    found = (
        cautions(store, head) if is_approval else Cautions([], fork_warning(store, head)) for head in heads
    )
    return {head.id: each for head, each in zip(heads, found, strict=True) if each}
