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
from stateward.machines.assistants.calling import Calling, did_not_succeed, each_call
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
    """The states in which an assistant works from a query to its answer, as a group for a machine of your own.

    Add `turn.rows(...)` or `turn.chat_rows(...)` to your machine. Then make the turn the initial state, or lead a
    row to it once the run has received a `UserQueryReceived`. All the turns of a run share one conversation.

    A tool can end a turn by returning an event. If the turn has a row for that event, such as
    `anonymous.on(SignedIn).to(member)`, the run takes the row once the reply's other calls have their results. The
    next turn carries on the same conversation.

    The arguments are those of `assistant`, which describes each in full, and the same errors are raised. Give rules
    on tools to your `Machine`, as `require=`.

    Args:
        model: The model to ask, or its name.
        tools: The tools that the model may call, or a function of the `Run` that returns them.
        system: The system prompt, or a function of the `Run` that returns it.
        output: A type for the answer.
        fallback: A second model, which takes over the turn when the first fails.
        retry: How a failed call to a model is tried again.
        rounds: The most replies with tool calls that each model may give in one turn.
        repeats: How many times in a row a call may give the same result in one turn.
        max_result: The most characters of one tool result that the model is sent.
        approval_timeout: How long a call waits for a person.
        withdraw_on_query: Whether a new query withdraws the calls that wait for a person.
        hand_over_on_bug: Whether a bug leads to `handed_over`, and not to `failed`.
        stream: Whether the model's replies are streamed.
        dependency: A name for the model's circuit breaker.
        hooks: Hooks for the turn's own calls.
        name: The group's name, which is "turn" by default. If given, it prefixes the names of the turn's states, as
            in "billing.think". Name the turns of a machine that has several.
        check: A function of `(run, answer)` that returns a `Verdict`. An answer is given only if it passes.
        attempts: The most answers that `check` is given in one turn.
        patience: How many scored answers in a row may fail to beat the best score. None means no limit.
        degrade: Whether to give the best answer when none passes `check`.

    Attributes:
        between_turns: The group in which `chat_rows` has a chat wait for the next query. Its attributes `answered`,
            `handed_over` and `interrupted` are its three states, for use in rows of your own.

    Example:
        ::

            from stateward.engine import Agent, Final, Machine, UserQueryReceived
            from stateward.engine.testing import ScriptedModel
            from stateward.machines.assistants import Turn

            billing = Turn(ScriptedModel("Refunds take three days."), name="billing")
            done, failed = Final("done"), Final("failed", status="failed")
            rows = billing.rows(answered=done, handed_over=failed, failed=failed)

            with Agent(Machine("support", rows, initial=billing)) as agent:
                outcome = agent.run(UserQueryReceived(content="Where is my refund?"))
                assert outcome.path == ["billing.think", "done"]
    """

    _asks_for_approval = True
    _instead_of_refine = "Turn(..., check=your_check), which also takes attempts=, patience= and degrade="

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
        patience: int | None = 2,
        degrade: bool = False,
    ) -> None:
        if check is None and (degrade or attempts != 3 or patience != 2):
            raise TypeError(
                "attempts=, patience= and degrade= are for answers that fail check=. For errors, use retry=."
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
        self._use_tools._notes_doubts, self._approvals._may_leave_doubts = True, did_not_succeed
        self._approvals._refusal_of = partial(refusal_of_waiting, toolbox)
        # A call that is not repeatable goes to a person if an earlier one like it may have taken effect.
        self._approvals._is_only_for_rules = toolbox.function is None and all(
            each.repeatable and not each.approval and not each._may_pause for each in toolbox.tools
        )
        self._collect = working("collect", calling.gather)
        self._hand_over = working("hand_over", self._stopping.give_up, role="escalate")
        states = (self._think, self._fall_back, self._trim, self._use_tools, self._approvals, self._collect)
        members = tuple(filter(None, states))
        self._checking = None
        if check is not None:
            self._checking = Checking(
                check, members, self._fall_back, attempts=attempts, patience=patience, degrade=degrade,
                output=output, retry=self._retry, hooks=hooks, prefix=prefix,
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
        """The turn's rows, to pass to `Machine`. You name the state that follows each way in which it can end.

        Args:
            answered: Entered with the answer, a `FinalResponseReady`.
            handed_over: Entered with a `HandedOver` when the turn stops with no answer.
            failed: Entered with the `Failed` when there is a bug.
        """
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
        """The rows of a chat, or of one phase of a chat, to pass to `Machine` in place of `rows`.

        After the turn, the run waits in `between_turns`. The next query brings it back to this turn, and so does a
        `RetryTurn` after a hand-over. `Interrupt` stops the turn. A query that is sent during the turn is kept, and
        answered next.

        Args:
            closed: Entered when nobody has written for `idle`.
            failed: Entered with the `Failed` when there is a bug.
            idle: How long to wait for the next query, in seconds or as a `timedelta`.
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
