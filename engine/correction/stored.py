"""Models that are kept as JSON in a store's entries, and shared by all processes."""

from collections.abc import Callable
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from stateward.engine.journal.store import Store


class Stored(BaseModel):
    """A model that is the value of a store's entry, or a part of one. A field's alias is its stored name.

    Unknown fields are ignored, since processes of two versions may share the entry.
    """

    model_config = ConfigDict(defer_build=True)
    SPACE: ClassVar[str]
    """The space of its entries, unless it is only stored as a field of another."""

    @classmethod
    def load(cls, store: Store, key: str) -> Self | None:
        text = store.entries(cls.SPACE, key).get(key)
        return None if text is None else cls.model_validate_json(text)

    @classmethod
    def edit(cls, store: Store, key: str, change: Callable[[Self], bool | None]) -> tuple[Self, bool]:
        """Change an entry atomically, unless `change` returns False. Returns the value, and whether it was saved."""
        value, saved = cls(), False

        def update(text: str | None) -> str | None:
            nonlocal value, saved
            value = cls.model_validate_json(text or "{}")
            saved = change(value) is not False
            return value.model_dump_json(by_alias=True) if saved else text

        store.update(cls.SPACE, key, update)
        return value, saved
