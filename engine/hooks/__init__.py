"""Ready-made hooks around calls. `Hook` and `@hook`, for writing your own, are in `stateward.engine`."""

import importlib
from typing import TYPE_CHECKING

from stateward.engine.hooks.events import HistorySummarised, MemoryConflict, PolicyDecided

__all__ = [
    "Audit",
    "FilterMemory",
    "FlagConflicts",
    "HistorySummarised",
    "InjectContext",
    "InjectHeaders",
    "MemoryConflict",
    "Normalise",
    "Policy",
    "PolicyDecided",
    "RateLimit",
    "Redact",
    "RetryCalls",
    "SummariseHistory",
    "Tracing",
    "TrimHistory",
    "Validate",
    "estimate_tokens",
    "trim",
]

if TYPE_CHECKING:
    from stateward.engine.hooks.audit import Audit
    from stateward.engine.hooks.history import SummariseHistory, TrimHistory
    from stateward.engine.hooks.injection import InjectContext, InjectHeaders
    from stateward.engine.hooks.memory import FilterMemory, FlagConflicts
    from stateward.engine.hooks.normalising import Normalise
    from stateward.engine.hooks.policy import Policy
    from stateward.engine.hooks.rates import RateLimit
    from stateward.engine.hooks.redaction import Redact
    from stateward.engine.hooks.retrying import RetryCalls
    from stateward.engine.hooks.tracing import Tracing
    from stateward.engine.hooks.trimming import estimate_tokens, trim
    from stateward.engine.hooks.validation import Validate
else:
    # Each comes after those that it imports, and `tracing`, which needs OpenTelemetry, comes last.
    _MODULES = "trimming history normalising policy memory retrying rates validation injection redaction audit tracing"

    def __getattr__(name: str) -> object:
        """Imported on first use, since every program loads this package and few use all of it."""
        for module_name in _MODULES.split() if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"{__name__}.{module_name}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
