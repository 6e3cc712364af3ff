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
    _HOMES = {
        "Audit": "audit",
        "FilterMemory": "memory",
        "FlagConflicts": "memory",
        "InjectContext": "injection",
        "InjectHeaders": "injection",
        "Normalise": "normalising",
        "Policy": "policy",
        "RateLimit": "rates",
        "Redact": "redaction",
        "RetryCalls": "retrying",
        "SummariseHistory": "history",
        "Tracing": "tracing",
        "TrimHistory": "history",
        "Validate": "validation",
        "estimate_tokens": "trimming",
        "trim": "trimming",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
