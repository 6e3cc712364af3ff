"""Where an outside event came from."""

from typing import Any


class Sender:
    """Who sent an outside event, and what came with it."""

    __slots__ = ("actor", "earlier_work", "key", "metadata", "via")

    def __init__(
        self,
        actor: str | None = None,
        key: str | None = None,
        metadata: dict[str, Any] | None = None,
        via: str | None = None,
    ) -> None:
        self.actor, self.key, self.metadata = actor, key, metadata
        self.via = via
        """The run that it was addressed to, if that passed it down to a child."""
        self.earlier_work: list[dict[str, Any]] | None = None
        """With the first event of a child that is being retried: the work of its last try."""

    def to_dict(self) -> dict[str, Any]:
        return {"actor": self.actor, "key": self.key, "metadata": self.metadata, "via": self.via}
