"""Ready-made hooks around calls. `Hook` and `@hook`, for writing your own, are in `stateward.engine`."""

from stateward.engine.hooks.trimming import estimate_tokens, trim

__all__ = ["estimate_tokens", "trim"]
