"""One turn of an assistant, from a query to its answer, as states that any machine can hold."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import stateward.engine
from stateward.engine import (
    Each,
    Failed,
    FinalResponseReady,
    Group,
    Hook,
    Joined,
    Log,
    Model,
    Retry,
    State,
    Timeout,
    UserQueryReceived,
    recover,
    state,
)
from stateward.machines.assistants.approval import approval
from stateward.machines.assistants.asking import Asking, System
from stateward.machines.assistants.calling import Calling, each_call
from stateward.machines.assistants.chat import BetweenTurns
from stateward.machines.assistants.checking import Check, Checking, Drafting
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.events import (
    ApprovalsNeeded,
    HandedOver,
    Interrupt,
    RetryTurn,
    ToolsAnswered,
    ToolsRequested,
    Trimmed,
)
from stateward.machines.assistants.offers import Tools
from stateward.machines.assistants.results import MAX_RESULT
from stateward.machines.assistants.screening import refusal_of_waiting
from stateward.machines.assistants.shortening import Shortening, too_long
from stateward.machines.assistants.stopping import Stopping
from stateward.machines.assistants.toolbox import Toolbox

MAX_TRIMS = 10


def is_a_bug(log: Log, failure: Failed) -> bool:
    return failure.kind == "bug"


def fell_back(log: Log, event: ToolsAnswered | Trimmed) -> bool:
    return (event if isinstance(event, Trimmed) else log.last(ToolsRequested)).by_fallback


def calls_withdrawn(log: Log, query: UserQueryReceived) -> bool:
    return conversation_in(log).ends_in_withdrawal


class Turn(Group):
    """A model at work with its tools. Use it to put an assistant inside a machine of your own.

    Lead a row to it once the log holds a `UserQueryReceived`, and add `turn.rows(...)` to the table. The
    options are those of `assistant`. `name` goes before each state's name, so that a machine can hold several.

    A row of the turn, such as `anonymous.on(SignedIn).to(member)`, also takes an event that one of its tools
    returns, once the reply's other calls have their results. Whichever turn comes next carries on the conversation.
    """

    _asks_for_approval = True

    def __init__(
        self,
        model: str | Model,
        *,
        tools: Tools = (),
        system: System | None = None,
        output: Any = None,
        fallback: str | Model | None = None,
        retry: Retry | None = None,
        rounds: int = 100,
        repeats: int = 4,
        max_result: int = MAX_RESULT,
        approval_timeout: float | timedelta = timedelta(days=7),
        withdraw_on_query: bool = False,
        hand_over_on_bug: bool = False,
        stream: bool = True,
        dependency: str | None = None,
        hooks: Sequence[Hook] = (),
        name: str | None = None,
        check: Check | None = None,
        attempts: int = 3,
        degrade: bool = False,
    ) -> None:
        if check is None and (degrade or attempts != 3):
            raise TypeError(
                "attempts= and degrade= are for answers that fail check=. For errors, use retry=."
            )
        for option, value in (("rounds", rounds), ("repeats", repeats), ("max_result", max_result)):
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{option}={value!r} must be a whole number from 1.")
        prefix = "" if name is None else f"{name}."
        self._retry, self._rounds = retry or Retry(), rounds
        toolbox = Toolbox(tools, max_result)
        stream = stream and check is None
        asking = (Asking if check is None else Drafting)(toolbox, system, output, stream, prefix)
        calling = Calling(toolbox)
        self._shortening = Shortening(f"{prefix}think", fallback is not None, self._retry.attempts)
        self._stopping = Stopping(toolbox, rounds, repeats, self._retry.attempts)

        def working(label: str, activity: Callable[..., Any], **options: Any) -> State[Any]:
            # Each is repeatable, since its calls are journalled: a finished one is never made again.
            return state(name=prefix + label, repeatable=True, **options)(activity)

        self._think = working("think", asking.activity(model, False), dependency=dependency, hooks=hooks)
        self._fall_back = None
        if fallback is not None:
            self._fall_back = working(
                "fall_back", asking.activity(fallback, True), role="degraded", hooks=hooks
            )
        self._trim = working("trim", self._shortening.shorten, role="retry")
        self._use_tools = working("use_tools", calling.call_tools, tools=toolbox.tools, hooks=hooks)
        child = approval(f"{prefix}approval", toolbox, approval_timeout, hooks)
        self._approvals: State[ApprovalsNeeded] = Each(
            f"{prefix}approvals", child, over=each_call, share_log=True
        )
        self._approvals._refusal_of = partial(refusal_of_waiting, toolbox)
        self._collect = working("collect", calling.gather)
        self._hand_over = working("hand_over", self._stopping.give_up, role="escalate")
        states = (self._think, self._fall_back, self._trim, self._use_tools, self._approvals, self._collect)
        members = tuple(filter(None, states))
        self._checking = None
        if check is not None:
            self._checking = Checking(
                check, members, self._fall_back, attempts=attempts, degrade=degrade, output=output,
                retry=self._retry, hooks=hooks, prefix=prefix,
            )  # fmt: skip
        super().__init__(name or "turn", *(self._checking.members if self._checking else members))
        self.between_turns = BetweenTurns(prefix)
        """Where `chat_rows` has a chat wait: a group of the states `answered`, `handed_over` and `interrupted`."""
        self._withdraws, self._hands_over_bugs = withdraw_on_query, hand_over_on_bug
        self._approvals._withdrawn_by = UserQueryReceived if withdraw_on_query else None
        self._use_tools._tools_from = toolbox.function
        returns = (Any,) if toolbox.function else tuple(hint for t in toolbox.tools for hint in t._returns)
        for each in (self._use_tools, self._collect):
            each._tools_return, each._otherwise = returns, ToolsAnswered()
            each._never_from_tools = (UserQueryReceived, Interrupt)
        # What `diff` compares. The other options show in the turn's own states and rows.
        self._diff_settings = {
            "model": stateward.engine.model(model),
            "fallback": None if fallback is None else stateward.engine.model(fallback),
            "system": system, "output": output, "repeats": repeats, "stream": stream, "max_result": max_result,
        }  # fmt: skip
        if toolbox.function:
            self._diff_settings["tools"] = toolbox.function
        if check is not None:
            self._diff_settings["check"] = check

    def rows(
        self, *, answered: State[FinalResponseReady], handed_over: State[HandedOver], failed: State[Failed]
    ) -> Iterable[Any]:
        """The turn's table, with its three ways out: an answer, a stop with what it has so far, and a bug."""
        think, fall_back = self._think, self._fall_back
        use_tools, approvals, collect = self._use_tools, self._approvals, self._collect
        shorten, hand_over = self._trim, self._hand_over

        def asking(ask: State[Any], degraded: State[Any] | None) -> list[Any]:
            return [
                [] if self._checking else ask.on(FinalResponseReady).to(answered),
                ask.on(ToolsRequested).when(self._stopping.stuck, "is_stuck").to(hand_over),
                ask.on(ToolsRequested).at_most(self._rounds, per="turn").to(use_tools),
                ask.on(ToolsRequested).to(hand_over),
                ask.on(Failed).when(too_long).at_most(MAX_TRIMS, per="turn").to(shorten),
                ask.on(Failed).when(self._shortening.was_rejected).at_most(MAX_TRIMS, per="turn").to(shorten),
                recover(ask, retry=self._retry, degraded=degraded),
            ]

        def falling_back(fall_back: State[Any]) -> list[Any]:
            return [
                asking(fall_back, None),
                use_tools.on(ToolsAnswered).when(fell_back).to(fall_back),
                collect.on(ToolsAnswered).when(fell_back).to(fall_back),
                shorten.on(Trimmed).when(fell_back).to(fall_back),
            ]

        # The query waits until approved calls have ended. The model then reads it along with their results.
        withdrawing = [
            approvals.defer(UserQueryReceived),
            [ask.on(UserQueryReceived).when(calls_withdrawn).to(self) for ask in (think, fall_back) if ask],
        ]
        return [
            asking(think, fall_back),
            falling_back(fall_back) if fall_back else [],
            use_tools.on(ToolsAnswered).to(think),
            use_tools.on(ApprovalsNeeded).to(approvals),
            approvals.on(Joined).to(collect),
            collect.on(ToolsAnswered).to(think),
            shorten.on(Trimmed).to(think),
            self._checking.rows(answered, hand_over) if self._checking else [],
            withdrawing if self._withdraws else [],
            [] if self._hands_over_bugs else self.on(Failed).when(is_a_bug).to(failed),
            self.on(Failed).to(hand_over),
            hand_over.on(HandedOver).to(handed_over),
            hand_over.on(Failed).to(failed),
        ]

    def chat_rows(
        self, *, closed: State[Timeout], failed: State[Failed], idle: float | timedelta = timedelta(days=30)
    ) -> Iterable[Any]:
        """The turn's table as a chat, or as one phase of a chat. Use it in place of `rows`.

        After the turn the run waits in `between_turns`, from where the next query, or a `RetryTurn` after a
        hand-over, comes back to this turn. `Interrupt` stops the turn, and a query sent during it is deferred.
        The run goes to `closed` when nobody has written for `idle`, and to `failed` on a bug.
        """
        waiting = self.between_turns
        return [
            self.rows(answered=waiting.answered, handed_over=waiting.handed_over, failed=failed),
            self.on(Interrupt).to(waiting.interrupted),
            self.defer(UserQueryReceived),
            self._hand_over.defer(UserQueryReceived),
            waiting.on(UserQueryReceived).to(self),
            waiting.after(idle).to(closed),
            waiting.handed_over.on(RetryTurn).to(self),
        ]
