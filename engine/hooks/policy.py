"""A hook that allows or denies each call, and journals the decision."""

from collections.abc import Awaitable, Callable, Sequence

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import Failure
from stateward.engine.hooks.events import PolicyDecided
from stateward.engine.hooks.hook import Call, Hook, Names, Point
from stateward.engine.loop import threads

Decision = bool | str


class Policy(Hook):
    """A hook that asks your function whether to allow each call, and logs each decision as `PolicyDecided`.

    It runs after the other hooks, so it judges the input that would really be used. An assistant also asks it
    before asking a person to approve a call, and then only a denial is logged.

    Args:
        decide: A function of the `Call`, plain or async. Only True allows the call. If it returns anything else,
            the call fails as `"denied"` with the code `"policy"`, and returned text is given as the reason. An
            exception stops the call too.
        points: The kinds of call to judge. By default, tool calls, the run's output and hand-offs to children.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        id: The hook's name in the journal and on diagrams. By default it is the name of `decide`.

    Raises:
        TypeError: `decide` does not take one argument.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived
            from stateward.engine.hooks import Policy, PolicyDecided
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            async def refund(amount: float) -> str:
                return "Paid back."

            def small_refunds(call):
                return call.input["amount"] <= 100 or "over the limit of 100"

            model = ScriptedModel(tool_call(refund, amount=250), "That is too much.")
            agent = Agent(assistant(model, tools=[refund]), hooks=[Policy(small_refunds, only="refund")])
            outcome = agent.run(UserQueryReceived(content="Refund 250"))
            assert outcome.log.last(PolicyDecided).reason == "over the limit of 100"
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
