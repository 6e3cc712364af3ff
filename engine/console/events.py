"""An event from what a form sent."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError

from stateward.engine.core.errors import EventRefused, explain
from stateward.engine.core.events import Event

E = TypeVar("E", bound=Event)


def parse(kinds: Mapping[str, type[E]], tag: str, data: str) -> E:
    """Raises `EventRefused` unless `tag` is among `kinds`, and the JSON text `data` fits it."""
    if tag not in kinds:
        raise EventRefused(f"{tag[:60]!r} cannot be sent here. These can: {', '.join(kinds) or 'none'}.")
    try:
        return kinds[tag].model_validate_json(data)
    except ValidationError as error:
        raise EventRefused(f"this is not a valid {tag} ({explain(error)}).") from None
