"""Enforcing the rules on tools. See core/rules/ for what they are, and `gate.py` for the order of the steps."""

from typing import TYPE_CHECKING

from stateward.engine.lazy import on_first_use

__all__ = ["Gate", "as_ruled", "copy_calls"]

if TYPE_CHECKING:
    from stateward.engine.runtime.activity.rules.descendants import copy_calls
    from stateward.engine.runtime.activity.rules.gate import Gate, as_ruled
else:
    __getattr__, __dir__ = on_first_use(
        __name__, {"Gate": "gate", "as_ruled": "gate", "copy_calls": "descendants"}
    )
