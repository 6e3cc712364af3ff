"""Who must approve each tool and who can send each event, as the settings that `diagrams/access.py` compares."""

from typing import Any

from stateward.diagrams.graph import ASKED, Settings
from stateward.engine.core import approvals
from stateward.engine.core.approvers import steps_of
from stateward.engine.core.events import is_event
from stateward.engine.core.settings import describe
from stateward.engine.core.table import Table


def internal_events(table: Table) -> Settings:
    """For each event that a row or a state takes: whether `send` refuses it."""
    kinds = [row.event for node in table.nodes.values() for row in node.rows.values()]
    kinds += [kind for node in table.leaves for kind in node.accepts]
    events = filter(is_event, kinds)
    return dict(sorted((kind.__tag__, describe(kind.__internal__)) for kind in events))


def of_approval(tool: Any) -> Settings:
    """`steps` has a function's approvers by variable, and a list of them under the empty name."""
    approval, function = getattr(tool, "approval", False), None
    if callable(approval):
        steps, function = approvals.approvers_read(approval), describe(approval)
        if isinstance(function, dict):
            function = {name: value for name, value in function.items() if name not in steps}
    else:
        steps = {"": given} if (given := steps_of(approval)) else {}
    return {
        "asks": bool(approval),
        "words": approvals.in_words(approval).removeprefix(ASKED) if approval else "no approval",
        "steps": {name: list(map(approvals.as_data, found)) for name, found in steps.items()},
        "function": function,
    }
