"""Which people must approve a call, in what order, and what an edit does to the approvals so far."""

from collections.abc import Sequence
from typing import Any

from stateward.engine import Approve, Approver, Log, Run, Tool
from stateward.machines.assistants.events import ApprovalRequested, ApprovalWaived

OPERATOR = Approver(name="operator", distinct=False)
"""The step that accepts a warning which the others have left. With no condition, on the web it is for operators."""


def approvers_for(
    run: Run[Any], tool: Tool[..., Any], arguments: dict[str, Any], index: int, calls: int
) -> tuple[Approver, ...] | None:
    """For one of a reply's `calls`: the steps of its approval, or none if anybody will do. None if it needs none.

    A function of the run may change its mind after a crash, perhaps because of this very call. Asking a person then
    would get the call made twice, so its first no is journalled, and stands.
    """
    if not tool._approval_reads_run:
        return tool._approvers(run, arguments)
    waiver = ApprovalWaived(work=run.key, index=index)
    if waiver in run.log.all(ApprovalWaived, last=calls):
        return None
    if (steps := tool._approvers(run, arguments)) is None:
        run.emit(waiver)
    return steps


def with_steps(
    asked: ApprovalRequested, steps: Sequence[Approver], requester: str | None
) -> ApprovalRequested:
    """The request, waiting for the first of these."""
    if not steps:
        return asked
    return asked.model_copy(update={"approver": steps[0], "later": tuple(steps[1:]), "requester": requester})


def after_approval(
    asked: ApprovalRequested, actor: str | None, for_the_edit: Sequence[Approver] | None
) -> tuple[ApprovalRequested, list[Approver]]:
    """The request with this step's approval on it, and the steps that are left.

    `for_the_edit` is None unless the approver changed the arguments, and then it is what the new ones need. Only the
    editor has seen those, so every other step is asked again. An edit adds steps, and never takes one away.
    """
    step, approved, left = asked.approver, asked.approved, list(asked.later)
    if for_the_edit is not None:
        needed = _without(for_the_edit, [step] if step else [])
        left = needed + _without([*(earlier for earlier, _ in approved), *left], needed)
        approved = ()
    return asked.model_copy(update={"approved": (*approved, (step, actor)) if step else approved}), left


def is_warning_left(log: Log, approved: Approve) -> bool:
    """Whether the call has a warning that neither this approval nor an earlier one has accepted."""
    is_left = approved.leaves_warning and all(each.leaves_warning for each in log.all(Approve))
    return is_left and bool(log.last(ApprovalRequested).reason)


def steps_lacking(asked: ApprovalRequested, wanted: Sequence[Approver], actor: str | None) -> list[Approver]:
    """Those of the steps that `approval=` wants now that the request does not have. `actor` has just approved.

    A function of the run may list other people each time. So a step also counts as had if somebody who has approved
    under its name could answer it.
    """
    done = [*asked.approved, *([(asked.approver, actor)] if asked.approver else [])]
    had = [*(step for step, _ in done), *asked.later]
    lacking, unwanted = _without(wanted, had), _without(had, wanted)
    for step, by in done:
        served = (
            s for s in lacking if s.name == step.name and s._admits(by, step.metadata or {}, asked.requester)
        )
        if step in unwanted and (found := next(served, None)):
            lacking.remove(found)
            unwanted.remove(step)
    return lacking


def _without(steps: Sequence[Approver], taken: Sequence[Approver]) -> list[Approver]:
    """A step that is listed twice needs two people, so each of `taken` removes only one."""
    left = list(steps)
    for step in taken:
        if step in left:
            left.remove(step)
    return left
