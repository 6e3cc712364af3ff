"""Judging one call by its rules, on chats that are up to date. Nothing here waits."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event
from stateward.engine.core.introspect import label_of
from stateward.engine.core.log import Log
from stateward.engine.core.rules.events import CODE
from stateward.engine.core.rules.guard_log import GuardLog, without_call
from stateward.engine.core.rules.kinds import (
    CalledAtMostOnce,
    CalledOnlyAfter,
    CalledOnlyIf,
    ToolRule,
    either,
)
from stateward.engine.core.rules.ledger import ANYWHERE, Try, allowances, comparable
from stateward.engine.core.rules.rulebook import is_approval, is_in_a_turn
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.rules.chats import Chat
from stateward.engine.tools.tool import Tool


@dataclass(slots=True)
class Judgement:
    """The judging of one try of a call."""

    run: ActivityContext
    tool: Tool[..., Any]
    key: str
    arguments: dict[str, Any]
    """Validated, as they would be used."""
    approval: Event | None = None
    """The approval that a person gave for this very call."""
    will_ask: bool = False
    """Whether a person is still to be asked, so that the lack of an approval is no reason to refuse."""
    beside: Sequence[tuple[str, dict[str, Any]]] = ()
    """The names and arguments of calls that are to count as made."""
    spends: dict[str, tuple[str, int]] = field(default_factory=dict)
    values: dict[str, JsonValue] = field(default_factory=dict)
    read_log: bool = False
    """Whether a guard did, so that the next call's guard may depend on this call's result."""

    def refusal(self, chats: list[Chat]) -> Failure | None:
        """By the first rule that refuses the call."""
        for chat in chats:
            for rule in chat.rules:
                if (fix := self._what_is_lacking(chat, rule)) is not None:
                    name = self.tool.name
                    told = f"{name} was refused by the rule that it is called {rule.condition}. {fix}"
                    return Failure("denied", told.rstrip(), code=CODE)
        return None

    def lacks_approval(self, chats: list[Chat]) -> bool:
        return any(
            isinstance(rule, CalledOnlyAfter) and rule.approvals and not self._has_come(chat, rule)
            for chat in chats
            for rule in chat.rules
        )

    def _what_is_lacking(self, chat: Chat, rule: ToolRule) -> str | None:
        """None if the rule allows the call, and otherwise what would satisfy it."""
        if chat.missing:
            return f"It cannot be judged: run {chat.missing!r}, which this one was forked from, has been deleted."
        if isinstance(rule, CalledOnlyIf):
            return self._ask_guard(chat, rule)
        if isinstance(rule, CalledAtMostOnce):
            return self._find_earlier_call(chat, rule)
        assert isinstance(rule, CalledOnlyAfter)
        if self._has_come(chat, rule) or (self.will_ask and rule.approvals):
            return None
        again = " again" if rule.each and rule.id in chat.ledger.met else ""
        fixes = [f"a call of {either(rule.after_names)} must succeed{again}"] if rule.after else []
        if others := tuple(kind.__name__ for kind in rule.events if kind not in rule.approvals):
            fixes.append(f"{either(others)} must happen{again}")
        if rule.approvals:
            fixes.append("a person must approve the call")
        return f"First {', or '.join(fixes)}."

    def _has_come(self, chat: Chat, rule: CalledOnlyAfter) -> bool:
        """Whether the call has what the rule waits for. If that is used up by the call, note it in `spends`."""
        ledger, is_approved = chat.ledger, isinstance(self.approval, rule.approvals)
        if not rule.each and rule.id in ledger.met:
            return True
        if rule.each and ledger.is_retry(self.key, self.tool.repeatable):
            self.spends[ledger.label(rule)] = (ANYWHERE, 0)
            return True
        sources = [(chat.place, 1)] if is_approved else []
        if rule.each:
            sources += [(place, 0) for place in (*self._approvers(chat), ANYWHERE)]
        for place, unseen in sources:
            if (count := ledger.fresh(rule, place, unseen)) is not None:
                self.spends[ledger.label(rule)] = (place, count)
                return True
        return False

    def _approvers(self, chat: Chat) -> list[str]:
        """The places whose `Approve` a call may use: its own run, then its ancestors. A model's call may use none."""
        if is_in_a_turn(self.run.node) or is_approval(self.run.run_state.table):
            return []
        steps = chat.place.split("/")
        return ["/".join(steps[:length]) for length in range(len(steps), 0, -1)]

    def _find_earlier_call(self, chat: Chat, rule: CalledAtMostOnce) -> str | None:
        journalled, values = self._compared(rule, self.arguments)
        self.values |= values
        wanted = set(allowances(rule, journalled, values))
        same = " and ".join(rule.per)
        called, fix = either(rule.names), f" It can be called for another {same}." if same else ""
        same = f" for this {same}" if same else ""
        if any(chat.ledger.is_used(allowance, self.key, self.tool.repeatable) for allowance in wanted):
            fix = fix or " Nothing can allow another call."
            return f"{called} has been called{same} already, and did or may have taken effect.{fix}"
        for name, arguments in self.beside:
            if name in rule.names and wanted & set(allowances(rule, *self._compared(rule, arguments))):
                return f"Another call of {name}{same} comes before it. Wait for the result of that one."
        return None

    def _compared(
        self, rule: CalledAtMostOnce, arguments: dict[str, Any]
    ) -> tuple[dict[str, JsonValue], dict[str, JsonValue]]:
        given = {name: arguments.get(name) for name in rule.per}
        return self.run.show_arguments(given), self.run.show_arguments(comparable(given))

    def _ask_guard(self, chat: Chat, rule: CalledOnlyIf) -> str | None:
        refused = self._answer_of(rule, chat.logs)
        # A retry is not a second call, so its own earlier tries must not count against it. Leaving them out is slow.
        if refused is not None and chat.ledger.tries.get(self.key, Try()).was_requested:
            return self._answer_of(rule, tuple(without_call(log, self.key) for log in chat.logs))
        return refused

    def _answer_of(self, rule: CalledOnlyIf, logs: tuple[Log, ...]) -> str | None:
        run, log = self.run, GuardLog(logs, self.run.now())
        try:
            answer: object = rule.guard(log, _copied(self.arguments))
        except Exception as error:
            failure = run.to_failed(error, "guard", label_of(rule.guard))
            return f"The guard could not decide, because it raised {failure.error}: {failure.message}"
        finally:
            self.read_log |= log.was_read
        if answer is True:
            return None
        if isinstance(answer, str) and answer:
            return str(run.show(answer))
        if answer is not False and answer is not None and answer != "":
            return f"The guard returned {type(answer).__name__}, and only True allows."
        doc = inspect.getdoc(rule.guard) if inspect.isroutine(rule.guard) else None
        return " ".join((doc or "This call does not meet that condition.").split("\n\n")[0].split())


def _copied(arguments: dict[str, Any]) -> dict[str, Any]:
    """A guard must not be able to change what another has judged."""
    try:
        return copy.deepcopy(dict(arguments))
    except Exception:  # code may pass a client or a lock
        return dict(arguments)
