"""The options of a tool that are the user's own code, and the check of their shape."""

from collections.abc import Callable, Sequence
from typing import Any

from stateward.engine.core.approvers import Approver
from stateward.engine.core.arguments import takes
from stateward.engine.core.introspect import is_async
from stateward.engine.core.states import HasId

Approval = bool | Approver | Sequence[Approver] | Callable[[Any], object] | Callable[[Any, Any], object]
Verify = Callable[[Any, Any], object]


def check_options(name: str, approval: Approval, verify: Verify | None, hooks: Sequence[HasId]) -> None:
    steps = approval if isinstance(approval, list | tuple) else [approval]
    are_steps = bool(steps) and all(isinstance(step, Approver) for step in steps)
    is_test = not is_async(approval) and (takes(approval, 1) or takes(approval, 2))
    if not (isinstance(approval, bool) or are_steps or is_test):
        raise TypeError(
            f"the approval of {name} must be True, False or a plain function of one parameter, such as "
            "lambda args: args.amount > 100. It may also be a function of (run, args), an Approver, or a list of "
            "approvers."
        )
    if verify is not None and not takes(verify, 2):
        raise TypeError(f"the verify of {name} must be a function of (args, result).")
    for hook in hooks:
        if isinstance(hook, type) or "tool" not in getattr(hook, "points", ()):
            raise TypeError(f'{hook!r} cannot go on {name}. Pass a Hook with "tool" among its points.')
