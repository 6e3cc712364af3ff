"""What `run.call` does for a tool that a rule holds.

Each try is judged last of all, after the hooks, with the arguments that would really be used:

1. Take the family's lock, and bring the chats up to date.
2. Judge. The caller notes the request before it next waits, and makes it durable.
3. Confirm the lock, and release it. If a guard read the log, it is held until the result is durable too.
"""

import functools
from collections.abc import Callable
from typing import Any

from pydantic import JsonValue

from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event
from stateward.engine.core.introspect import without_partials
from stateward.engine.core.rules.events import CallAllowed, CallInDoubt
from stateward.engine.core.rules.kinds import CalledOnlyIf
from stateward.engine.core.rules.ledger import NO_EFFECT
from stateward.engine.core.rules.rulebook import Rulebook, is_approval, made_of
from stateward.engine.core.vocabulary import Approve
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.relatives import stopping_on_error
from stateward.engine.runtime.activity.rules import chats
from stateward.engine.runtime.activity.rules.judging import Judgement
from stateward.engine.runtime.activity.rules.lock import FamilyLock
from stateward.engine.runtime.activity.rules.order import let_next_begin
from stateward.engine.tools.tool import Tool


def as_ruled(book: Rulebook, given: Callable[..., Any], tool: Tool[..., Any]) -> Tool[..., Any]:
    """The tool to call for `given`, which `run.call` has made into `tool`.

    A tool's bare function goes by the tool's name, and a call that a rule holds has its arguments validated.
    """
    is_bare_partial = isinstance(given, functools.partial) and not isinstance(without_partials(given), Tool)
    if tool.function is given or is_bare_partial:
        found = made_of(given, book.tools)
        named = {each.name: each for each in found}
        if len(named) > 1 and tool.name not in named:
            raise TypeError(
                f"{tool.name} is the function of the tools {' and '.join(named)}, which rules name. Call one of those."
            )
        if (ruled := named.get(tool.name) or next(iter(found), None)) is not None:
            if isinstance(ruled, Tool) and ruled.function == tool.function:
                tool = ruled
            else:
                tool = Tool(tool.function, name=ruled.name)
    return tool._validating() if tool.name in book.held else tool


class Gate:
    """Stands before one call, across the tries that its hooks make."""

    def __init__(
        self, run: ActivityContext, tool: Tool[..., Any], key: str, holds: chats.Holds, approval: Event | None
    ) -> None:
        self._run, self._tool, self._key, self._holds, self._approval = run, tool, key, holds, approval
        self.lock = FamilyLock(run.host, holds.top)
        self._is_held_to_the_end = False
        self._is_running = False
        """Whether a try has been allowed, and has not failed since."""
        self.has_judged = False

    @classmethod
    async def before(
        cls, run: ActivityContext, tool: Tool[..., Any], key: str, *, is_the_models: bool = False
    ) -> "Gate | None":
        """None if no rule holds this run's calls of the tool."""
        with stopping_on_error(run.host):
            holds = await chats.find(run.host, tool.name)
        if not holds.by_chat:
            let_next_begin(tool.name)
        may_be_approved = is_the_models and is_approval(run.run_state.table)
        approval = run.run_state.log.last(Approve, None) if may_be_approved else None
        return cls(run, tool, key, holds, approval) if holds.by_chat else None

    async def admit(self, arguments: dict[str, Any], shown: dict[str, JsonValue]) -> None:
        """Raise unless the rules allow a try. The caller must note its request before it next waits."""
        judgement = await self.judge(arguments)
        values = {name: value for name, value in judgement.values.items() if value != shown.get(name)}
        if judgement.spends or values:
            self._run.note(CallAllowed(call=self._key, spends=judgement.spends, values=values))
        self._is_running, self._is_held_to_the_end = True, judgement.read_log

    async def judge(self, arguments: dict[str, Any], **options: Any) -> Judgement:
        """Raise if a rule refuses the call. Otherwise the lock is held from here on."""
        arguments = self._tool._parameters.with_defaults(arguments)
        judgement = Judgement(self._run, self._tool, self._key, arguments, self._approval, **options)
        current = await self._read()
        self.has_judged = True
        if refusal := judgement.refusal(current):
            await self.lock.release()
            raise refusal
        return judgement

    async def ask_guards_again(self, arguments: dict[str, Any]) -> Failure | None:
        """For a call that has waited for an answer, while other calls may have been made."""
        judgement = Judgement(
            self._run, self._tool, self._key, self._tool._parameters.with_defaults(arguments)
        )
        guarded = [
            chat._replace(rules=[rule for rule in chat.rules if isinstance(rule, CalledOnlyIf)])
            for chat in await self._read()
        ]
        refusal = judgement.refusal(guarded)
        if not judgement.read_log:
            await self.lock.release()
        return refusal

    def has_acted(self) -> None:
        """The call may have had an effect, however it goes on to end."""
        self._run.note(CallInDoubt(call=self._key))

    async def lacks_approval(self) -> bool:
        return Judgement(self._run, self._tool, self._key, {}).lacks_approval(await self._read())

    async def requested(self) -> None:
        """The request is durable. Raises `Failure` if the call must not follow."""
        with stopping_on_error(self._run.host):
            await self.lock.confirm()
        if not self._is_held_to_the_end:
            await self.lock.release()
        await self._run.host.journal.flush()

    def failing(self, error: Exception, *, in_the_tool: bool | None) -> None:
        """A failure is about to be noted. `in_the_tool` is False if the tool never began, and None for a hook's."""
        was_running, self._is_running = self._is_running, False
        if not was_running or in_the_tool is False:
            return
        # For a repeatable tool an unknown outcome is noted as "transient", and a nested call's failure as its own.
        failure = self._run.to_failed(error, "tool", self._tool.name, key=self._key)
        is_own = failure.key == self._key and failure.source == "tool"
        if in_the_tool is None or not is_own or (self._tool.repeatable and failure.kind not in NO_EFFECT):
            self.has_acted()

    async def leave(self) -> None:
        """A try has failed, so other calls need not wait for whatever its hooks do next."""
        if self._is_held_to_the_end:
            await self._run.host.journal.save()
        await self.lock.release()

    async def _read(self) -> list[chats.Chat]:
        run = self._run
        with stopping_on_error(run.host):
            await self.lock.acquire()
            let_next_begin(self._tool.name)
            current = await chats.read(run.host, self._holds)
        if run.is_stale or run.host.closed:
            raise run.too_late(f"{self._tool.name} was not called")
        return current
