"""Only a turn asks a tool's named approvers, so a call that code makes has not had their approval."""

import weakref
from typing import Any, cast

from stateward.engine.core.approvals import names_approvers
from stateward.engine.core.errors import Failure
from stateward.engine.core.rules.events import CODE
from stateward.engine.core.rules.rulebook import made_of, tools_in
from stateward.engine.core.run import Run
from stateward.engine.core.table import Table
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.tools.tool import Tool

_known: "weakref.WeakKeyDictionary[Table, tuple[list[Any], list[Any]]]" = weakref.WeakKeyDictionary()


def refusal(run: ActivityContext, tool: Tool[..., Any], arguments: dict[str, Any]) -> Failure | None:
    """For a `run.call`. A tool that no state lists also stands for the listed ones with its name or its function."""
    listed, asking = _tools_of(run.host.services.machine._table)
    holders: list[Any] = [] if isinstance(tool.approval, bool) else [tool]
    if asking and tool not in listed:
        same = made_of(tool.function, listed)
        holders += [
            other
            for other in asking
            if other.name == tool.name or other in same or (tool._adapts and other._adapts is tool._adapts)
        ]
    for holder in holders:
        try:
            steps = holder._approvers(cast(Run[Any], run), arguments)
            needs = f"needs the approval of {', then '.join(step.name for step in steps)}" if steps else None
        except Exception as error:
            # A plain test of the arguments has no say in `run.call`, so its error must not stop the call.
            could_name = holder._approval_reads_run or names_approvers(holder.approval)
            needs = f"may need approval (its approval= raised {type(error).__name__})" if could_name else None
        if needs:
            why = "Named approvers are asked only when a model calls the tool itself, so run.call cannot."
            return Failure("denied", f"{holder.name} was refused: it {needs}. {why}", code=CODE)
    return None


def _tools_of(table: Table) -> tuple[list[Any], list[Any]]:
    """The tools that its family lists, and those of them whose `approval=` is more than True or False."""
    if (found := _known.get(table)) is None:
        listed = list({id(tool): tool for tool in tools_in(table.family)}.values())
        asking = [tool for tool in listed if not isinstance(getattr(tool, "approval", False), bool)]
        found = _known[table] = listed, asking
    return found
