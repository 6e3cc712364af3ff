"""The states in which a call waits for the answer to its tool's question, and then goes on."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from stateward.engine import (
    EventRefused,
    Failed,
    Failure,
    Hook,
    Log,
    Reject,
    Respond,
    Rows,
    Run,
    State,
    Timeout,
    ToolCallPaused,
    state,
)
from stateward.machines.assistants.child_call import ChildCall, for_this_call
from stateward.machines.assistants.events import QuestionAsked, ToolAnswered
from stateward.machines.assistants.run_internals import internals


def question_rows(
    call: ChildCall, starts: Sequence[State[Any]], timeout: float | timedelta, hooks: Sequence[Hook]
) -> Rows:
    """`starts` are the states that begin a call."""

    def fits_the_question(log: Log, response: Respond) -> bool:
        if not for_this_call(log, response):
            return False
        try:
            call.question(log)._parse(response.answer)
        except (ValueError, Failure) as error:
            asked = log.last(QuestionAsked).text
            raise EventRefused(
                f"call {log.run!r} still waits: that is no answer to {asked[:200]!r} ({error}). "
                "Send one that fits its answer_schema, or Reject."
            ) from None
        return True

    def its_deadline(log: Log, asked: QuestionAsked) -> float | timedelta:
        return timeout if asked.timeout is None else asked.timeout

    asking = [each for each in call.toolbox.tools if each._questions]
    awaiting: State[QuestionAsked] = State("awaiting_answer")
    awaiting._diff_settings = {
        "default timeout": timeout,
        **{f"questions of {each.name}": list(each._questions.values()) for each in asking},
    }

    @state(repeatable=True, hooks=hooks, tools=asking)
    async def use_answer(run: Run[Any], response: Respond) -> ToolAnswered | QuestionAsked | Failed:
        """Gives the answer to the rest of the tool's code, or else to the model."""
        result = await call.go_on(run, internals(run)._answer_call, response.answer)
        return call.asked(run.log) if isinstance(result, ToolCallPaused) else result

    @state(repeatable=True, hooks=hooks)
    async def drop_question(run: Run[Any], cause: Reject | Timeout) -> ToolAnswered | Failed:
        """Tells the model that there is no answer."""
        why = "the user declined to answer" if isinstance(cause, Reject) else "nobody answered in time"
        told = f"The tool asked {run.log.last(QuestionAsked).text!r}, and {why}, so it went no further."
        told += f" Their reason: {cause.reason}" if isinstance(cause, Reject) and cause.reason else ""
        # It is "soft" because the tool may have acted before it asked, so a rule must count the call as made.
        kind: Any = "denied" if call.tool(run.log).repeatable else "soft"
        result = await call.finish(run, Failure(kind, told, code="unanswered"))
        if isinstance(result, ToolAnswered) and result.ending == "error":
            return result.model_copy(
                update={"ending": "rejected", "content": result.content.removeprefix("Error: ")}
            )
        return result

    def no_longer_asks(log: Log) -> str | None:
        try:
            call.question(log)
        except Failure as failure:
            return f"its question could not be answered: {failure.message}"
        return call.no_longer_fits(log)

    awaiting._why_incompatible = use_answer._why_incompatible = no_longer_asks

    return [
        [start.on(QuestionAsked).to(awaiting) for start in (*starts, use_answer)],
        awaiting.on(Respond).when(fits_the_question).to(use_answer),
        awaiting.on(Reject).when(for_this_call).to(drop_question),
        awaiting.after(its_deadline).to(drop_question),
        call.ends(use_answer, drop_question),
    ]
