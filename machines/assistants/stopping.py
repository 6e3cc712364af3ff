"""Noticing that a turn is getting nowhere, and handing it over."""

from dataclasses import dataclass
from typing import Any

from stateward.engine import Failed, Log, Run
from stateward.engine.correction import Verdict
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.events import NOT_MADE, HandedOver, ToolsRequested, answered
from stateward.machines.assistants.results import handed_over
from stateward.machines.assistants.run_internals import internals
from stateward.machines.assistants.toolbox import Toolbox


def reason_for(log: Log, failure: Failed) -> str:
    """A failure's message, unless it may quote an answer that was held back. Users and models are given this."""
    held = conversation_in(log).held
    if held == "checking" and failure.kind != "exhausted":
        last = log.last(Verdict, None)
        if failure.code == "not_passed" and last is not None:
            return f"no answer passed its check in {last.attempt} attempt{'s' * (last.attempt > 1)}."
        return "the answer could not be checked, or a hook refused it."
    if held and failure.code == "refusal":
        return "the model declined to answer."
    if held and failure.kind == "invalid":
        return "the model's reply could not be used."
    return failure.message


@dataclass(frozen=True)
class Stopping:
    """A turn's bounds on what its model may do."""

    toolbox: Toolbox
    rounds: int
    repeats: int
    attempts: int

    async def give_up(self, run: Run[Any], cause: Failed | ToolsRequested) -> HandedOver:
        """Stops the turn, saying why and what it has found."""
        so_far = conversation_in(run.log)
        results = (
            *so_far.made.successes,
            *(result for result in so_far.answers.values() if result.ending == "ok"),
        )
        if isinstance(cause, Failed):
            if so_far.calling is not None:
                await internals(run)._note_calls_in_doubt(since=ToolsRequested)
            return handed_over(run, reason_for(run.log, cause), cause.kind, cause.code, results)
        rounds = f"the model asked for tools over {self.rounds:,} times in one turn. If it needs to, raise rounds=."
        code, reason = self.stuck(run.log, cause) or ("rounds", rounds)
        for index, call in enumerate(cause.message.tool_calls):
            run.emit(answered(index, call, "error", NOT_MADE))
        return handed_over(run, reason, "exhausted", code, results)

    def stuck(self, log: Log, asked: ToolsRequested) -> tuple[str, str] | None:
        """A code and a reason, if the model keeps writing invalid calls, or repeats calls to no effect."""
        made, calls = conversation_in(log).made, asked.message.tool_calls
        if made.invalid_replies >= max(self.attempts - 1, 1):
            for problem in filter(None, (asked.problem, *map(self.toolbox.problem_with, calls))):
                reason = f"the model wrote {made.invalid_replies + 1} bad calls running. The last: {problem}"
                return "bad_arguments", reason
        if not calls or len(made.calls) < self.repeats or min(map(made.times_repeated, calls)) < self.repeats:
            return None
        names = " and ".join(dict.fromkeys(call.name for call in calls))
        return "loop", f"the model keeps calling {names} in the same way, and the result does not change."
