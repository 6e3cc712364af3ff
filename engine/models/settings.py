"""Puts the settings that protocols spell differently in one spelling, so that a fallback model can share them."""

from typing import Literal

from stateward.engine.models.catalog import EFFORTS
from stateward.engine.models.profile import Profile, ProtocolName
from stateward.engine.models.wire import Json

Cache = bool | Literal["1h"]


def normalised(settings: Json, profile: Profile, cache: Cache) -> Json:
    """The settings as Chat Completions spells them, with an effort that the model has, and a cache marker if needed."""
    result = dict(settings)
    match settings.get("tool_choice"):
        case {"type": "function" | "tool", "name": name, **rest} if not rest:
            result["tool_choice"] = {"type": "function", "function": {"name": name}}
        case {"type": "auto" | "none" | "any" as mode, **rest} if not rest:
            result["tool_choice"] = "required" if mode == "any" else mode
    if profile.efforts and (effort := settings.get("reasoning_effort")) in EFFORTS:
        result["reasoning_effort"] = _nearest(effort, profile.efforts)
    if cache and profile.needs_cache_markers:
        result.setdefault("cache_control", {"type": "ephemeral", **({"ttl": cache} if cache == "1h" else {})})
    return result


def _nearest(effort: str, offered: tuple[str, ...]) -> str | None:
    """The next effort up that is offered, or else the highest. A wish for some reasoning never turns it off."""
    higher = (each for each in EFFORTS[EFFORTS.index(effort) :] if each in offered)
    return next(higher, None if offered[-1] == "none" else offered[-1])


def chosen_tool(choice: object) -> str | None:
    """The name in a normalised `tool_choice` that asks for one tool."""
    match choice:
        case {"type": "function", "function": {"name": str(name)}}:
            return name
    return None


def protocol_for(profile: Profile, settings: Json, *, has_tools: bool) -> ProtocolName:
    """The model's usual protocol, or Responses for a call that Chat Completions would reject."""
    if profile.protocol != "chat" or not has_tools or profile.chat_tools == "always":
        return profile.protocol
    reasons = settings.get("reasoning_effort") not in (None, "none")
    return (
        "responses" if profile.chat_tools == "never" or (reasons and profile.reasons_by_responses) else "chat"
    )
