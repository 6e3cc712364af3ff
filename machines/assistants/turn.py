"""One turn of an assistant, from a query to its answer, as states that any machine can hold."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

import anyio

import stateward.engine
from stateward.engine import (
    Each,
    Event,
    Failed,
    Failure,
    FinalResponseReady,
    Group,
    Hook,
    Joined,
    LLMResponseReceived,
    Log,
    Model,
    Reply,
    Retry,
    Run,
    State,
    recover,
    state,
)
from stateward.engine.hooks import estimate_tokens, trim
from stateward.machines.assistants.approval import approval
from stateward.machines.assistants.conversation import OVERFLOW, conversation_in, signature
from stateward.machines.assistants.events import (
    Answer,
    ApprovalRequested,
    ApprovalsNeeded,
    HandedOver,
    ToolAnswered,
    ToolsAnswered,
    ToolsRequested,
    Trimmed,
    answered,
)
from stateward.machines.assistants.toolbox import Toolbox, fatal_failure, perform

System = str | Callable[[Run[Any]], str | Awaitable[str]]

MAX_TRIMS = 10
_NOT_MADE = "The call was not made, because the turn had to stop."


def is_a_bug(log: Log, failure: Failed) -> bool:
    return failure.kind == "bug"


def too_long(log: Log, failure: Failed) -> bool:
    if failure.code != OVERFLOW:
        return False
    window = conversation_in(log).window
    return trim(window, tokens=estimate_tokens(window) // 2) != window


def fell_back(log: Log, event: ToolsAnswered | Trimmed) -> bool:
    return (event if isinstance(event, Trimmed) else log.last(ToolsRequested)).by_fallback


def each_call(log: Log, needed: ApprovalsNeeded) -> Sequence[ApprovalRequested]:
    return needed.calls


class Turn(Group):
    """A model at work with its tools. Use it to put an assistant inside a machine of your own.

    Lead a row to it once the log holds a `UserQueryReceived`, and add `turn.rows(...)` to the table. The
    options are those of `assistant`. `name` goes before each state's name, so that a machine can hold several.
    """

    def __init__(
        self,
        model: str | Model,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        system: System | None = None,
        output: Any = None,
        fallback: str | Model | None = None,
        retry: Retry | None = None,
        rounds: int = 100,
        repeats: int = 4,
        approval_timeout: float | timedelta = timedelta(days=7),
        stream: bool = True,
        dependency: str | None = None,
        hooks: Sequence[Hook] = (),
        name: str | None = None,
    ) -> None:
        for option, value in (("rounds", rounds), ("repeats", repeats)):
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{option}={value!r} must be a whole number from 1.")
        self._toolbox, self._system, self._output, self._stream = Toolbox(tools), system, output, stream
        self._retry, self._rounds, self._repeats = retry or Retry(), rounds, repeats
        self._answer: Any = None if output is None else Answer[output]
        prefix = "" if name is None else f"{name}."

        def working(label: str, activity: Callable[..., Any], **options: Any) -> State[Any]:
            # Each is repeatable, since its calls are journalled: a finished one is never made again.
            return state(name=prefix + label, repeatable=True, **options)(activity)

        self._think = working("think", self._ask_activity(model, False), dependency=dependency, hooks=hooks)
        self._fall_back = None
        if fallback is not None:
            self._fall_back = working(
                "fall_back", self._ask_activity(fallback, True), role="degraded", hooks=hooks
            )
        self._trim = working("trim", self._shorten, role="retry")
        self._use_tools = working("use_tools", self._call_tools, tools=self._toolbox.tools, hooks=hooks)
        child = approval(f"{prefix}approval", self._toolbox, approval_timeout, hooks)
        self._approvals: State[ApprovalsNeeded] = Each(
            f"{prefix}approvals", child, over=each_call, share_log=True
        )
        self._collect = working("collect", self._gather)
        self._hand_over = working("hand_over", self._give_up, role="escalate")
        members = (self._think, self._fall_back, self._trim, self._use_tools, self._approvals, self._collect)
        super().__init__(name or "turn", *filter(None, members))
        # What `diff` compares. The other options show in the turn's own states and rows.
        self._diff_settings = {
            "model": stateward.engine.model(model),
            "fallback": None if fallback is None else stateward.engine.model(fallback),
            "system": system, "output": output, "repeats": repeats, "stream": stream,
        }  # fmt: skip

    def rows(
        self, *, answered: State[FinalResponseReady], handed_over: State[HandedOver], failed: State[Failed]
    ) -> Iterable[Any]:
        """The turn's table, with its three ways out: an answer, a stop with what it has so far, and a bug."""
        think, fall_back = self._think, self._fall_back
        use_tools, approvals, collect = self._use_tools, self._approvals, self._collect
        shorten, hand_over = self._trim, self._hand_over

        def asking(ask: State[Any], degraded: State[Any] | None) -> list[Any]:
            return [
                ask.on(FinalResponseReady).to(answered),
                ask.on(ToolsRequested).when(self._stuck, "is_stuck").to(hand_over),
                ask.on(ToolsRequested).at_most(self._rounds, per="turn").to(use_tools),
                ask.on(ToolsRequested).to(hand_over),
                ask.on(Failed).when(too_long).at_most(MAX_TRIMS, per="turn").to(shorten),
                recover(ask, retry=self._retry, degraded=degraded),
            ]

        def falling_back(fall_back: State[Any]) -> list[Any]:
            return [
                asking(fall_back, None),
                use_tools.on(ToolsAnswered).when(fell_back).to(fall_back),
                collect.on(ToolsAnswered).when(fell_back).to(fall_back),
                shorten.on(Trimmed).when(fell_back).to(fall_back),
            ]

        return [
            asking(think, fall_back),
            falling_back(fall_back) if fall_back else [],
            use_tools.on(ToolsAnswered).to(think),
            use_tools.on(ApprovalsNeeded).to(approvals),
            approvals.on(Joined).to(collect),
            collect.on(ToolsAnswered).to(think),
            shorten.on(Trimmed).to(think),
            self.on(Failed).when(is_a_bug).to(failed),
            self.on(Failed).to(hand_over),
            hand_over.on(HandedOver).to(handed_over),
            hand_over.on(Failed).to(failed),
        ]

    def _ask_activity(self, named: str | Model, by_fallback: bool) -> Callable[..., Any]:
        model = stateward.engine.model(named)

        async def ask(run: Run[Any], event: Event) -> FinalResponseReady | ToolsRequested:
            """Asks the model what to say or do next."""
            prompt = conversation_in(run.log).window
            if not prompt:
                raise LookupError("there is nothing to answer. Start with UserQueryReceived(content=...).")
            system = self._system(run) if callable(self._system) else self._system
            answer = await run.ask(
                model,
                prompt,
                system=await system if system is not None and inspect.isawaitable(system) else system,
                tools=self._toolbox.tools,
                output=self._output,
                check=None if self._answer else _says_something,
                stream=self._stream,
            )
            if not isinstance(answer, Reply):
                text = run.log.last(LLMResponseReceived).reply.text
                typed: FinalResponseReady = self._answer(content=text, output=answer)
                return typed
            message = answer.message
            if message.tool_calls or answer.finish == "pause":
                return ToolsRequested(message=message, by_fallback=by_fallback)
            return FinalResponseReady(content=message.content)

        return ask

    async def _call_tools(
        self, run: Run[Any], asked: ToolsRequested
    ) -> ToolsAnswered | ApprovalsNeeded | Failed:
        """Makes, side by side, the calls that need nobody's approval."""
        calls, in_doubt = asked.message.tool_calls, conversation_in(run.log).in_doubt
        results: list[ToolAnswered | Failed] = []
        ready, waiting = [], []

        def add_result(result: ToolAnswered | Failed) -> None:
            results.append(result)
            # Journal it now, in case the other calls never finish.
            if isinstance(result, ToolAnswered) and len(calls) > 1:
                run.emit(result)

        async def make_call(*call: Any) -> None:
            add_result(await perform(run, *call))

        for index, call in enumerate(calls):
            try:
                tool, arguments = self._toolbox.parse(call.name, call.arguments)
            except Failure as error:
                told = f"Error: {error.message}\nCorrect the call and try again."
                add_result(answered(index, call, "invalid", told))
                continue
            is_risky = in_doubt and not tool.repeatable and signature(call.name, call.arguments) in in_doubt
            if is_risky or tool.needs_approval(arguments):
                reason = "An earlier call like this one may have taken effect." if is_risky else ""
                data = json.loads(call.arguments.strip() or "{}")
                waiting.append(ApprovalRequested(index=index, name=call.name, arguments=data, reason=reason))
            else:
                ready.append((index, call, tool, arguments))
        if len(ready) == 1:
            await make_call(*ready[0])
        elif ready:
            async with anyio.create_task_group() as group:
                for each in ready:
                    group.start_soon(make_call, *each)
        unlogged = tuple(r for r in results if isinstance(r, ToolAnswered)) if len(calls) == 1 else ()
        if failure := fatal_failure(results):
            not_made = (answered(each.index, calls[each.index], "error", _NOT_MADE) for each in waiting)
            for result in (*unlogged, *not_made):
                run.emit(result)
            return failure
        return ApprovalsNeeded(calls=tuple(waiting)) if waiting else ToolsAnswered(results=unlogged)

    async def _gather(self, run: Run[Any], joined: Joined) -> ToolsAnswered | Failed:
        """Looks at how the calls that went for approval ended."""
        results: list[ToolAnswered | Failed] = [*joined.results(Failed), *joined.results(ToolAnswered)]
        if any(child.status == "cancelled" for child in joined.children):
            # A cancelled child gives no result, but the conversation knows whether it had been approved.
            repeatable = {tool.name for tool in self._toolbox.tools if tool.repeatable}
            results += [
                answer
                for answer in conversation_in(run.log).answers.values()
                if answer.name not in repeatable
            ]
        return fatal_failure(results) or ToolsAnswered()

    async def _shorten(self, run: Run[Any], failure: Failed) -> Trimmed:
        """Halves what the model is sent, keeping each call with its result."""
        tokens = conversation_in(run.log).overflow_tokens // 2
        return Trimmed(tokens=tokens, by_fallback=failure.state != self._think.name)

    async def _give_up(self, run: Run[Any], cause: Failed | ToolsRequested) -> HandedOver:
        """Stops the turn, saying why and what it has found."""
        so_far = conversation_in(run.log)
        results = (
            *so_far.successes,
            *(result for result in so_far.answers.values() if result.ending == "ok"),
        )
        if isinstance(cause, Failed):
            return HandedOver(reason=cause.message, kind=cause.kind, code=cause.code, results=results)
        rounds = f"the model asked for tools over {self._rounds:,} times in one turn. If it needs to, raise rounds=."
        code, reason = self._stuck(run.log, cause) or ("rounds", rounds)
        for index, call in enumerate(cause.message.tool_calls):
            run.emit(answered(index, call, "error", _NOT_MADE))
        return HandedOver(reason=reason, kind="exhausted", code=code, results=results)

    def _stuck(self, log: Log, asked: ToolsRequested) -> tuple[str, str] | None:
        """A code and a reason, if the model keeps writing invalid calls, or repeats calls to no effect."""
        so_far, calls = conversation_in(log), asked.message.tool_calls
        if so_far.invalid_replies >= max(self._retry.attempts - 1, 1):
            for problem in filter(None, map(self._toolbox.problem_with, calls)):
                reason = (
                    f"the model wrote {so_far.invalid_replies + 1} bad calls running. The last: {problem}"
                )
                return "bad_arguments", reason
        if (
            not calls
            or len(so_far.calls) < self._repeats
            or min(map(so_far.times_repeated, calls)) < self._repeats
        ):
            return None
        names = " and ".join(dict.fromkeys(call.name for call in calls))
        return "loop", f"the model keeps calling {names} in the same way, and the result does not change."


def _says_something(reply: Reply) -> None:
    if not (reply.message.tool_calls or reply.message.content.strip() or reply.finish == "pause"):
        raise ValueError("it was empty.")
