"""A tool's call that outlasts its activity, because it asks the user a question or runs a machine.

It is one call with one key. An activity begins it and notes `ToolCallPaused` in place of a result. The table does
the waiting. A later activity of the same run carries it on, to its result or to another pause. Rules and `before`
hooks judge it at its start, and a rule's guard again when it has its answer. `after` hooks see only its result. A
`wrap` goes round each part, and gets None from a part that ends in a pause.
"""

import functools
import json
import time
from collections.abc import Callable
from typing import Any, cast

from pydantic import JsonValue

from stateward.engine.core import questions
from stateward.engine.core.codec import encode, require_equal
from stateward.engine.core.errors import Failure, NotStorable, explain
from stateward.engine.core.hints import Hints
from stateward.engine.core.questions import Question
from stateward.engine.core.run import Run
from stateward.engine.core.vocabulary import ToolCallPaused, ToolCallRequested, ToolCallResumed
from stateward.engine.correction.classify import detach_failed
from stateward.engine.hooks.hook import CallPart
from stateward.engine.loop import threads
from stateward.engine.runtime.activity import rules
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.tools import make_call
from stateward.engine.runtime.activity.tools_for_models import CallForModel
from stateward.engine.tools import parts
from stateward.engine.tools.tool import Tool


async def begin(run: ActivityContext, tool: Tool[..., Any], arguments: dict[str, Any]) -> Any:
    """As `call_for_model`, but the call may pause, and then its `ToolCallPaused` is returned."""
    return await make_call(_FirstPart, run, parts.up_to_its_pause(tool), arguments)


async def answer(
    run: ActivityContext, tool: Tool[..., Any], arguments: dict[str, Any], given: JsonValue
) -> Any:
    """Carry on the run's paused call with the answer to its question. It returns as `begin` does."""
    question = tool._question(run.run_state.log.last(ToolCallPaused))
    value = question._parse(given)

    async def rest(run: Run[Any]) -> Any:
        return await threads.call(question.answered, run, value)

    rest.__annotations__.update({"return": Hints(question.answered).returns})
    acts, book = type(question).answered is not Question.answered, run.host.services.machine._table.rulebook
    key = run.run_state.log.last(ToolCallPaused).call
    if (
        book is None
        or tool.name not in book.held
        or (gate := await rules.Gate.before(run, tool, key)) is None
    ):
        return await _carry_on(run, tool, arguments, rest, acts)
    async with gate.lock:
        if refusal := await gate.ask_guards_again(_as_requested(run, tool, arguments, key)):
            return await finish(run, tool, arguments, refusal)
        return await _carry_on(run, tool, arguments, rest, acts)


def _as_requested(
    run: ActivityContext, tool: Tool[..., Any], arguments: dict[str, Any], key: str
) -> dict[str, Any]:
    """The arguments that the call began with, which a hook may have changed."""
    requests = [request for request in run.run_state.log.all(ToolCallRequested) if request.call == key]
    shown = run.show_arguments(arguments)
    changed = {
        name: value for r in requests[-1:] for name, value in r.arguments.items() if value != shown.get(name)
    }
    return tool._revalidated({**arguments, **changed}) if changed else arguments


async def finish(
    run: ActivityContext, tool: Tool[..., Any], arguments: dict[str, Any], result: JsonValue | Failure
) -> Any:
    """End the run's paused call with a result or a failure that is already known."""

    async def rest() -> JsonValue:
        if isinstance(result, Failure):
            raise result
        return result

    return await _carry_on(run, tool, arguments, rest, False)


async def _carry_on(
    run: ActivityContext,
    tool: Tool[..., Any],
    arguments: dict[str, Any],
    rest: Callable[..., Any],
    acts: bool,
) -> Any:
    key = run.run_state.log.last(ToolCallPaused).call
    kind = _LaterPartThatActs if acts else _LaterPart
    return await kind(run, parts.rest_of(tool, arguments, rest, acts), key, arguments, {}).make()


class _Part(CallForModel):
    """What one activity does of a call that may pause."""

    part: CallPart
    pause: ToolCallPaused | None = None

    async def make(self) -> Any:
        known = self.run.work.calls.get(self.key)
        return known if isinstance(known, ToolCallPaused) else await super().make()

    def _unless_paused(self, result: Any) -> Any:
        """What the hooks are given for what the tool's code returned."""
        tool = self.tool
        paused = functools.partial(ToolCallPaused, call=self.key, name=tool.name, run=self.run.id)
        if tool._machine is not None:
            data = json.loads(encode(result, self.run.host.services.limits.payload))
            self.pause = paused(data=data)
        elif isinstance(result, Question):
            kind = questions.declared_kind(result, tool._questions, tool.name)
            self.pause = paused(question=questions.name_of_kind(kind), data=_stored(result, kind))
        if self.pause is None:
            return result
        self.part.pause()
        return None

    def _record_result(self, result: Any) -> Any:
        if self.pause is None:
            return super()._record_result(result)
        if self.gate is not None and self.pause.question and not self.tool.repeatable:
            self.gate.has_acted()
        self.run.note(self.pause, self.request_seq)
        return self.pause


class _FirstPart(_Part):
    """From the call's request to its first pause, if it has one."""

    async def make(self) -> Any:
        self.part = CallPart(is_first=True)
        return await super().make()

    async def _perform(self, arguments: dict[str, Any]) -> Any:
        return self._unless_paused(await super()._perform(arguments))


class _LaterPart(_Part):
    """From a pause to the call's result, or to its next pause."""

    acts = False
    """Whether this part runs the user's code, so that it needs a record of its own before it begins."""

    async def make(self) -> Any:
        self.part = CallPart(is_first=False)
        return await super().make()

    async def _perform(self, arguments: dict[str, Any]) -> Any:
        run, tool = self.run, self.tool
        inner = run.for_call(self.key)
        work = functools.partial(tool._invoke, inner, {})
        if self.acts:
            self._refuse_a_hooks_repeat()
            if fence := run.host.journal.fence:
                await fence()
            record = run.note(ToolCallResumed(call=self.key, name=tool.name))
            if record is None or run.is_stale:
                raise run.too_late(f"{tool.name} did not go on")
            self.request_seq, self.started = record.seq, time.perf_counter()
            await run.host.journal.save()
        try:
            result = await (run.host.services.invoke("tool", tool.name, work) if self.acts else work())
            cast(ActivityContext, inner).require_awaited()
        except Exception as error:
            detach_failed(error, before=self.started)
            self._record_failure(error, self.acts)
            raise
        self.returned = True
        return self._unless_paused(result)


class _LaterPartThatActs(_LaterPart):
    """One that runs a question's `answered`."""

    acts = True


def _stored(question: "Question[Any]", kind: questions.QuestionKind) -> dict[str, JsonValue]:
    """Its fields as JSON data, from which another process will make it again."""
    try:
        text = question.model_dump_json(by_alias=True, round_trip=True, warnings=False)
        require_equal(dict(question), dict(kind.model_validate_json(text)), kind.__name__)
    except ValueError as error:
        raise NotStorable(f"this {kind.__name__} cannot be journalled ({explain(error)[:200]}).") from None
    data: dict[str, JsonValue] = json.loads(text)
    return data
