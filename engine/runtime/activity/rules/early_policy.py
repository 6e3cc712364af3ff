"""Asking a `Policy` about a call before a person is asked to approve it.

A policy is written for the call as it will be made: approved, and with the arguments that other hooks have left. So its
early answer counts only if it cannot have depended on those. Otherwise it is left to judge the approved call.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from stateward.engine.core.log import Log
from stateward.engine.core.run import Run
from stateward.engine.core.vocabulary import Approve
from stateward.engine.correction.breaker import Breaker
from stateward.engine.hooks.hook import Call, Hook
from stateward.engine.hooks.injection import InjectHeaders
from stateward.engine.hooks.policy import Policy
from stateward.engine.hooks.rates import RateLimit
from stateward.engine.hooks.retrying import RetryCalls
from stateward.engine.loop import threads
from stateward.engine.tools.tool import Tool

_KEEP_ARGUMENTS = (Breaker, InjectHeaders, Policy, RateLimit, RetryCalls)


def early_policies(hooks: Sequence[Hook], tool: Tool[..., Any]) -> list[Hook]:
    """The policies among a tool's hooks, or none if another hook may change the arguments."""
    applying = [hook for hook in hooks if hook._covers(tool.name, tool.dependency)]
    others = (hook for hook in applying if not (hook.observer or isinstance(hook, _KEEP_ARGUMENTS)))
    if any(hook._parts & {"before", "wrap"} for hook in others):
        return []
    return [_EarlyPolicy(hook) for hook in applying if isinstance(hook, Policy)]


class _EarlyPolicy(Hook):
    """A `Policy`, asked about a call that may never be made. Only a denial is logged."""

    points = ("tool",)

    def __init__(self, policy: Policy) -> None:
        self._policy, self.id, self.observer = policy, policy.id, policy.observer

    async def before(self, call: Call) -> None:
        run, policy = _WatchedRun(call.run), self._policy
        early = replace(call, run=cast(Run[Any], run), local=call._host.scratch(policy))
        try:
            decision = await threads.resolved(policy._decide(early))
        except Exception:  # it may lack what the approval will bring; if it raises again, the call is stopped
            return
        if not run.looked_for_approval:
            policy._enforce(call, decision)


class _WatchedRun:
    """A `Run` that notices a look at what an approval adds: the `Approve`, and its sender's metadata."""

    def __init__(self, run: Run[Any]) -> None:
        self._run, self.looked_for_approval = run, False
        self.log = _WatchedLog(run.log, self._notice)

    def __getattr__(self, name: str) -> Any:
        if name == "metadata":
            self._notice()
        return getattr(self._run, name)

    def _notice(self) -> None:
        self.looked_for_approval = True


class _WatchedLog(Log):
    """Another log, with a call to `notice` for each query that an `Approve` would match."""

    def __init__(self, log: Log, notice: Callable[[], None]) -> None:
        self._log, self._notice, self.run = log, notice, log.run

    @property
    def now(self) -> float:
        return self._log.now

    def count(self, event: Any, **options: Any) -> int:
        return self._queried(event).count(event, **options)

    def last(self, event: Any, *args: Any, **options: Any) -> Any:
        return self._queried(event).last(event, *args, **options)

    def all(self, event: Any, **options: Any) -> list[Any]:
        return self._queried(event).all(event, **options)

    def fold(self, derived: Any) -> Any:
        return self._queried(*derived._events).fold(derived)

    def _queried(self, *events: type) -> Log:
        if any(issubclass(Approve, event) or issubclass(event, Approve) for event in events):
            self._notice()
        return self._log
