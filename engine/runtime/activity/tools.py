"""`run.call`: journal the request, make the call, journal the result. Only a repeatable tool is called twice."""

import contextlib
import functools
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import anyio
from pydantic import JsonValue, PydanticUserError
from pydantic_core import from_json

from stateward.engine.core.codec import are_equal, require_equal
from stateward.engine.core.errors import Failure, MachineChanged, NotStorable, explain
from stateward.engine.core.text import escape_surrogates, map_strings
from stateward.engine.core.vocabulary import (
    CallEvent,
    CallRewritten,
    ToolCallFailed,
    ToolCallRequested,
    ToolCallSucceeded,
)
from stateward.engine.correction.classify import detach_failed, is_from_a_refused_call
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.hooks.hook import CallPart
from stateward.engine.loop import clock
from stateward.engine.loop.cancellation import is_from_clean_up
from stateward.engine.runtime.activity import named_approvers, replaced, rules, thread_marks
from stateward.engine.runtime.activity.arguments import as_in_key
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.rules.asking import ONLY_ASKED
from stateward.engine.tools.tool import Tool

_UNMARKED = contextlib.nullcontext()


async def call(run: ActivityContext, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = function
    while isinstance(function, functools.partial):
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        function = function.func
    tool: Tool[..., Any] = function if isinstance(function, Tool) else Tool(function)
    if (book := run.host.services.machine._table.rulebook) is not None:
        tool = rules.as_ruled(book, given, tool)
    return await make_call(JournalledCall, run, tool, tool._bind(args, kwargs))


async def make_call(
    kind: "type[JournalledCall]", run: ActivityContext, tool: Tool[..., Any], arguments: dict[str, Any]
) -> Any:
    shown = run.show_arguments(arguments)
    base_key, key = run.call_key(tool.name, as_in_key(shown))
    in_flight = run.in_flight
    if not are_equal(in_flight.setdefault(base_key, (tool.function, arguments)), (tool.function, arguments)):
        raise TypeError(
            f"two different calls of {tool.name!r} are running at once, and both are journalled as "
            f"{json.dumps(shown)[:200]}, so a replay could not tell them apart. Pass what differs between "
            "them as an argument that is plain data, a dataclass or a pydantic model."
        )
    try:
        return await kind(run, tool, key, arguments, shown).make()
    finally:
        in_flight.pop(base_key, None)


@dataclass(frozen=True, slots=True)
class Recorded:
    """In an evaluation, a call's result as a stored run has it. It is journalled as it is."""

    event: ToolCallSucceeded


@dataclass(slots=True)
class JournalledCall:
    """One call of a tool, across the tries that its hooks make."""

    run: ActivityContext
    tool: Tool[..., Any]
    key: str
    arguments: dict[str, Any]
    shown: dict[str, JsonValue]
    """The arguments as the journal has them."""
    request_seq: int | None = None
    """Of the latest `ToolCallRequested`."""
    returned: bool = False
    recorded: Exception | None = None
    """The last error that was journalled, so that it is not journalled again on its way out of the hooks."""
    started: float = field(default_factory=time.perf_counter)
    gate: "rules.Gate | None" = None
    """If a rule holds the call."""
    part: CallPart | None = None
    """If it is one part of a call that may pause."""
    is_the_models: ClassVar[bool] = False
    """Whether a model asked for this very call, so that a person may have approved it."""

    async def make(self) -> Any:
        run, tool = self.run, self.tool
        known = run.work.calls.get(self.key)
        if isinstance(known, ToolCallSucceeded):
            return self._replay(known)
        if run.work.replaced is not None:
            if failure := replaced.earlier_failure(run, self.key):
                self._raise(failure, self.key)
            await replaced.require_same_call(run, self.key, tool.name)
        if not tool.repeatable:
            self._refuse_to_repeat(known)
            if run.work.before_crash:
                await self._refuse_if_arguments_drifted()
        if not self.is_the_models and (refusal := named_approvers.refusal(run, tool, self.arguments)):
            self._record_failure(refusal)
            run.host.journal.enqueue_unsaved()
            raise refusal
        book = run.host.services.machine._table.rulebook
        if book is not None and tool.name in book.held and (self.part is None or self.part.is_first):
            self.gate = await rules.Gate.before(run, tool, self.key, is_the_models=self.is_the_models)
        if self.gate is None:
            return await self._make_with_hooks()
        async with self.gate.lock:
            return await self._make_with_hooks()

    async def _make_with_hooks(self) -> Any:
        run, tool = self.run, self.tool
        try:
            result = await run.call_with_hooks(
                "tool", tool.name, self.arguments, self._perform, self.key,
                own_hooks=tool.hooks, dependency=tool.dependency, repeatable=tool.repeatable, part=self.part,
                tool=tool,
            )  # fmt: skip
            if self.gate is not None and not self.gate.has_judged:  # a hook has answered in the tool's place
                await self.gate.judge(tool._revalidated(self.arguments))
            result = self._record_again(result) if type(result) is Recorded else self._record_result(result)
        except Exception as error:
            if error is not self.recorded:
                if self.gate is not None:
                    self.gate.failing(error, in_the_tool=None)
                self._record_failure(error)
            raise
        finally:
            run.host.journal.enqueue_unsaved()
        await run.host.journal.flush()
        return result

    async def _perform(self, arguments: dict[str, Any]) -> Any:
        run, tool = self.run, self.tool
        self._refuse_a_hooks_repeat()
        if fence := run.host.journal.fence:
            await fence()
        if (gate := self.gate) is not None:
            arguments, shown = await self._pass(gate, arguments)
        else:
            shown = self.shown if arguments is self.arguments else run.show_arguments(arguments)
        if shown is not self.shown:
            self._note_if_rewritten(shown)
        record = run.note(
            ToolCallRequested(call=self.key, name=tool.name, arguments=shown, repeatable=tool.repeatable)
        )
        if record is None or run.is_stale:
            raise run.too_late(f"{tool.name} was not called")
        self.request_seq, self.started = record.seq, time.perf_counter()
        await run.host.journal.save()
        began = False
        try:
            if gate is not None:
                await gate.requested()
            inner, arguments = run.for_call(self.key), tool._revalidated(arguments)
            began = True
            is_verified = run.node in run.host.services.verified and not tool.repeatable
            with thread_marks.marking(run, run.key, self.key) if is_verified else _UNMARKED:
                result = await run.host.services.invoke(
                    "tool", tool.name, lambda: tool._invoke(inner, arguments)
                )
            cast(ActivityContext, inner).require_awaited()
        except Exception as error:
            detach_failed(error, before=self.started)
            if gate is not None:
                gate.failing(error, in_the_tool=began)
            self._record_failure(error, began)
            if gate is not None:
                await gate.leave()
            raise
        self.returned = True
        return result

    def _note_if_rewritten(self, shown: dict[str, JsonValue]) -> None:
        """So that the chat's other runs know the call when their models ask for it. See chat_calls.py."""
        can_be_in_doubt = self.is_the_models and not self.tool.repeatable
        if can_be_in_doubt and self.run.host.services.machine._table.has_subagents and shown != self.shown:
            self.run.note(CallRewritten(call=self.key, arguments=self.shown))

    async def _pass(
        self, gate: "rules.Gate", arguments: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, JsonValue]]:
        """The validated arguments and their journalled form, if the rules allow a try with them."""
        try:
            arguments = self.tool._revalidated(arguments)
            shown = self.shown if arguments is self.arguments else self.run.show_arguments(arguments)
            await gate.admit(arguments, shown)
        except Exception as error:  # journalled here, since a hook may go on to hide it
            gate.failing(error, in_the_tool=None)
            self._record_failure(error)
            raise
        return arguments, shown

    def _record_result(self, result: Any) -> Any:
        """Journal the result, and return it as a replay would."""
        name = self.tool.name
        try:
            result, text = self._storable(result)
            limit = self.run.host.services.limits.payload
            if len(text) > limit:
                problem = f"{name} returned {len(text) - 2:,} bytes, and the limit is {limit:,}."
                raise Failure(
                    "exhausted", f"{problem} Return less, or raise Limits(payload=...).", code="payload"
                )
            self._require_equal(result, text)
            seconds = clock.since(self.started)
            event = ToolCallSucceeded(call=self.key, name=name, result=from_json(text)[0], seconds=seconds)
        except (ValueError, PydanticUserError, RecursionError) as error:
            raise NotStorable(
                f"{name} returned {type(result).__name__}, which cannot be journalled ({explain(error)[:200]}). "
                "Return plain data or a pydantic model, and annotate the return type."
            ) from None
        self.run.note(event, self.request_seq)
        return result

    def _record_again(self, result: Recorded) -> Any:
        value = self._replay(result.event)
        self.run.note(result.event, self.request_seq)
        return value

    def _storable(self, result: Any) -> tuple[Any, bytes]:
        """The result without lone surrogates, and its JSON in a list."""
        try:
            text = self._encode(result)
        except ValueError:
            text = None
        # A lone surrogate, as in a file name that is not UTF-8, raises in a value and becomes U+FFFD in a key.
        if text is None or b"\xef\xbf\xbd" in text:
            text = self._encode(result := map_strings(escape_surrogates, result))
        return result, text

    def _require_equal(self, result: Any, text: bytes) -> None:
        read_back = self.tool._result.validator.validate_json(text)[0]
        require_equal(result, read_back, f"the result of {self.tool.name}")

    def _encode(self, result: Any) -> bytes:
        return self.tool._result.serializer.to_json([result], warnings=False, by_alias=True, round_trip=True)

    def _record_failure(self, error: Exception, began: bool = False) -> None:
        """Journal the failure. `began` says that it came out of the tool's own code."""
        run, tool = self.run, self.tool
        facts = {"key": self.key, "dependency": tool.dependency, "repeatable": tool.repeatable}
        failure = run.to_failed(error, "tool", tool.name, **facts)
        kind = failure.kind
        if self.returned and not tool.repeatable:  # it took effect, whatever went wrong afterwards
            kind = "soft"
            if failure.kind in ("transient", "invalid"):
                failure = failure.model_copy(update={"kind": kind})
        elif self.request_seq is not None and not tool.repeatable and is_from_clean_up(error):
            kind = "unknown"
            failure = failure.model_copy(update={"kind": kind})
        elif (
            began and not tool.repeatable and kind not in ("unknown", "bug") and is_from_a_refused_call(error)
        ):
            # The nested call had no effect, but this one may have, so it must not be retried as if it had none.
            kind = "unknown"
            problem = f"{tool.name} had started when a call that it made failed: {failure.message}"
            own = {"source": "tool", "name": tool.name, "key": self.key, "dependency": tool.dependency}
            failure = failure.model_copy(update={"kind": kind, "message": problem, **own})
        attach_failed(error, failure)
        self.recorded, seconds = error, clock.since(self.started)
        event = ToolCallFailed(
            call=self.key, name=tool.name, kind=kind, message=failure.message, seconds=seconds
        )
        run.note_failure(event, self.request_seq, error, failure)

    def _replay(self, known: ToolCallSucceeded) -> Any:
        try:
            return self.tool._result.validate_json(json.dumps([known.result]))[0]
        except ValueError as error:
            raise MachineChanged(
                f"the recorded result of {self.tool.name} no longer fits its return type ({explain(error)})."
            ) from None

    def _refuse_a_hooks_repeat(self) -> None:
        """A hook may try a call again only if it is repeatable, or is known to have had no effect."""
        if self.request_seq is not None and not self.tool.repeatable:
            known = self.run.work.calls.get(self.key)
            if not isinstance(known, ToolCallFailed) or known.kind in ("unknown", "soft"):
                self._refuse_to_repeat(known)

    def _refuse_to_repeat(self, known: CallEvent | None) -> None:
        if isinstance(known, ToolCallFailed):
            self._raise(Failure(known.kind, known.message), self.key)
        if known is not None:
            problem = f"{self.tool.name} was called before, and whether it took effect is not known."
            self._raise(Failure("unknown", problem), self.key)

    async def _refuse_if_arguments_drifted(self) -> None:
        """After a crash, a call with a time or a random value in its arguments would look like a new one."""
        run, name = self.run, self.tool.name
        for _ in range(4):  # calls made in parallel with this one claim their own records first
            called = (key for key in run.work.before_crash if not key.startswith(ONLY_ASKED))
            earlier = {key for key in called if getattr(run.work.calls.get(key), "name", "") == name}
            unclaimed = earlier.difference(run.environment.repeated_keys)
            if not unclaimed:
                return
            await anyio.lowlevel.checkpoint()
        problem = (
            f"{name} was called before the crash with other arguments, so this may be the same call again."
        )
        self._raise(
            Failure("unknown", f"{problem} Derive its arguments from events and run.key."), min(unclaimed)
        )

    def _raise(self, error: Failure, key: str) -> None:
        attach_failed(
            error, self.run.to_failed(error, "tool", self.tool.name, key=key, dependency=self.tool.dependency)
        )
        self.recorded = error
        raise error
