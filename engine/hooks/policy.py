"""A hook that allows or denies each call, and journals the decision."""

from collections.abc import Awaitable, Callable, Sequence

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import Failure
from stateward.engine.hooks.events import PolicyDecided
from stateward.engine.hooks.hook import Call, Hook, Names, Point
from stateward.engine.loop import threads

Decision = bool | str


class Policy(Hook):
    """Asks `decide(call)` about each tool call, output and hand-off, and logs a `PolicyDecided` for each.

    Only True allows. False, a reason as text, anything else and an exception all stop the call. It goes
    after the other hooks, so that it judges the input that would really be used. An assistant also asks it
    before a person is asked to approve a call.
    """

    innermost = True

    def __init__(
        self,
        decide: Callable[[Call], Decision | Awaitable[Decision]],
        *,
        points: Sequence[Point] = ("tool", "output", "handoff"),
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        if not takes(decide, 1):
            raise TypeError("Policy needs a function of the call, which returns True, False or a reason.")
        self._decide, name = decide, getattr(decide, "__name__", "")
        self._set_scope(points, only, id or (name if name.isidentifier() else None))

    async def before(self, call: Call) -> None:
        try:
            decision = await threads.resolved(self._decide(call))
        except Exception as error:
            self._log(call, False, call._host.classify_call_error(error, call, self).message)
            raise
        self._enforce(call, decision)
        self._log(call, True, "")

    def _enforce(self, call: Call, decision: object) -> None:
        """Log a denial and raise it, unless the decision allows the call."""
        if decision is True:
            return
        reason = decision if isinstance(decision, str) and decision else f"{call.name} is not allowed."
        if not isinstance(decision, Decision):
            reason += f" The policy returned {type(decision).__name__}, and only True allows."
        self._log(call, False, str(call._host.show(reason)))
        raise Failure("denied", reason, code="policy")

    def _log(self, call: Call, allowed: bool, reason: str) -> None:
        where = {"point": call.point, "name": call.name, "call": call.key}
        call.run.emit(
            PolicyDecided(policy=self.id, actor=call.run.actor, allowed=allowed, reason=reason, **where)
        )
