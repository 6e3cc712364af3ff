"""Holding a turn's answer back until it has passed a check.

The model's answer is only an `AnswerDrafted`, which `refine` checks and sends back. It is `run.ask` that tells the
model of its last draft, so the conversation never has one. Only `deliver` and `best_effort` give an answer.

engine/cli/withholding.py knows these states and events by their names, so a change of name here is a change there.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stateward.engine import (
    Choice,
    Event,
    Failed,
    FinalResponseReady,
    Group,
    Hook,
    Log,
    Message,
    Model,
    Retry,
    Run,
    State,
    UserQueryReceived,
    correction,
    recover,
    state,
)
from stateward.engine.correction import Verdict
from stateward.machines.assistants.asking import Asking
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.events import (
    Answer,
    AnswerDrafted,
    AnswersHeld,
    DegradedAnswer,
    DraftAnswer,
    ToolsRequested,
    TypedDegradedAnswer,
    TypedDraft,
)

Check = Callable[[Run[Any], DraftAnswer], Verdict | Awaitable[Verdict]]


@dataclass(frozen=True)
class Drafting(Asking):
    """Asks as `Asking` does, and gives a draft in place of an answer."""

    def activity(self, named: str | Model, by_fallback: bool) -> Callable[..., Any]:
        ask, draft_type = super().activity(named, by_fallback), _typed(AnswerDrafted, TypedDraft, self.output)

        async def draft(run: Run[Any], event: Event) -> AnswerDrafted | ToolsRequested:
            """Asks the model what to say or do next."""
            said = await ask(run, event)
            if isinstance(said, FinalResponseReady):
                calls = len(conversation_in(run.log).made.calls)
                said = draft_type(
                    content=said.content, output=said.output, by_fallback=by_fallback, calls=calls
                )
            return said  # type: ignore[no-any-return]

        return draft

    def prompt(self, run: Run[Any], event: Event) -> list[Message]:
        if conversation_in(run.log).held != "drafting":
            run.emit(AnswersHeld())
        prompt = super().prompt(run, event)
        if not isinstance(event, Failed) or event.state != f"{self.prefix}deliver" or Verdict.pending(run):
            return prompt
        refused = Message(role="assistant", content=run.log.last(AnswerDrafted).content)
        why = Message(
            role="user", content=f"That answer was refused: {event.message}\nAnswer again, corrected."
        )
        return [*prompt, refused, why]


def drafted_by_fallback(log: Log, event: Event) -> bool:
    so_far = conversation_in(log)
    return so_far.held == "checking" and not so_far.stopped and log.last(AnswerDrafted).by_fallback


def refused_by_a_hook(log: Log, failure: Failed) -> bool:
    return failure.kind == "invalid"


class Checking:
    """The states and rows that a check adds to a turn. `working` are the turn's others, beginning with `think`."""

    def __init__(
        self,
        check: Check,
        working: Sequence[State[Any]],
        fall_back: State[Any] | None,
        *,
        attempts: int,
        patience: int | None,
        degrade: bool,
        output: Any,
        retry: Retry,
        hooks: Sequence[Hook],
        prefix: str,
    ) -> None:
        answer_type: type[FinalResponseReady] = _typed(FinalResponseReady, Answer, output)
        degraded_type: type[DegradedAnswer] = _typed(DegradedAnswer, TypedDegradedAnswer, output)

        @state(name=f"{prefix}deliver", repeatable=True, hooks=hooks)
        async def deliver(run: Run[Any], draft: AnswerDrafted) -> FinalResponseReady:
            """Gives the draft that passed as the answer."""
            return answer_type(content=draft.content, output=draft.output)

        @state(name=f"{prefix}best_effort", repeatable=True, hooks=hooks)
        async def best_effort(run: Run[Any], draft: AnswerDrafted) -> DegradedAnswer:
            """Gives the best draft, marked as one that did not pass."""
            return degraded_type(
                content=draft.content, output=draft.output, feedback=Verdict.kept(run).feedback
            )

        self._retry, self._think, self._fall_back = retry, working[0], fall_back
        # Each attempt begins at the group's first state, and the fallback must keep a turn that it has taken over.
        self._pick_model = Choice(f"{prefix}pick_model") if fall_back else None
        self._drafting = Group(f"{prefix}drafting", *filter(None, (self._pick_model, *working)))
        self._givers = [deliver, best_effort] if degrade else [deliver]
        self._refinement = correction.refine(
            self._drafting, check=_of_drafts(check), attempts=attempts, patience=patience, passed=deliver,
            degraded=best_effort if degrade else None,
        )  # fmt: skip
        self._refinement.check._call_hooks = tuple(hooks)
        self.members = (self._drafting, self._refinement.check, *self._givers)

    def rows(self, answered: State[FinalResponseReady], hand_over: State[Failed]) -> list[Any]:
        rows: list[Any] = [self._refinement]
        if self._pick_model and self._fall_back:
            rows.append(self._pick_model.on(Event).when(drafted_by_fallback).to(self._fall_back))
            rows.append(self._pick_model.on(Event).to(self._think))
        if (again := self._retry.attempts - 1) > 0:
            refused = self._givers[0].on(Failed).when(refused_by_a_hook)
            rows.append(refused.at_most(again, per="turn", otherwise=hand_over).to(self._drafting))
        rows += [giver.on(FinalResponseReady).to(answered) for giver in self._givers]
        return rows + [recover(each, retry=self._retry) for each in (self._refinement.check, *self._givers)]


def _typed(plain: type[Event], generic: Any, output: Any) -> Any:
    return plain if output is None else generic[output]


def _of_drafts(check: Check) -> Callable[..., Any]:
    """The user's check as `refine` calls it. A plain function stays one, so that it runs in a thread."""
    try:
        inspect.signature(check).bind(None, None)
    except TypeError:
        raise TypeError(
            f"check={check!r} must be a function of (run, answer) that returns a Verdict."
        ) from None

    def plain(run: Run[Any], draft: AnswerDrafted) -> Any:
        query, results = run.log.last(UserQueryReceived, None), conversation_in(run.log).made.successes
        shown = DraftAnswer(
            content=draft.content,
            output=draft.output,
            query=query.content if query else "",
            results=tuple(results),
        )
        return check(run, shown)

    async def awaited(run: Run[Any], draft: AnswerDrafted) -> Any:
        return await plain(run, draft)

    adapted = awaited if any(map(inspect.iscoroutinefunction, (check, type(check).__call__))) else plain
    name = getattr(check, "__name__", "")
    adapted.__name__, adapted.__doc__ = name if name.isidentifier() else "check", "Checks the draft."
    return adapted
