"""Where an outside event came from."""

from typing import Any


class Sender:
    """Who sent an outside event, and what came with it."""

    __slots__ = ("actor", "key", "metadata", "via")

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

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}
