"""Ready-made hooks around calls. `Hook` and `@hook`, for writing your own, are in `stateward.engine`."""

from typing import TYPE_CHECKING

from stateward.engine.hooks.events import HistorySummarised, MemoryConflict, PolicyDecided
from stateward.engine.lazy import on_first_use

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
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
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
        },
    )
