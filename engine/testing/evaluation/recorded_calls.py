"""Answering calls of models and tools from the recording.

Today's hooks and rules run, and only the model or the tool itself is replaced. A request is matched as it is
journalled, and its result is compared in the same way.
"""

import dataclasses
import functools
import itertools
from typing import Any

import trio

from stateward.diagrams.differences import Difference
from stateward.engine.core import prompts
from stateward.engine.core.builtin import is_builtin
from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.events import Event
from stateward.engine.core.messages import Message, Request
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import CallEvent, LLMRequestSent, ToolCallSucceeded
from stateward.engine.runtime.activity.models import WHOLE_DESCRIPTIONS
from stateward.engine.runtime.activity.tools import Recorded
from stateward.engine.testing.evaluation import answers
from stateward.engine.testing.evaluation.comparing import difference, whole_prompt, with_one_system_message
from stateward.engine.testing.evaluation.following import REFUSAL, Follower
from stateward.engine.testing.evaluation.played import OpenCall, PlayedContext, Work, current_call, hang
from stateward.engine.testing.evaluation.recording import REQUESTS, RESULTS, StoredCall, accident
from stateward.engine.testing.evaluation.track import Doubt, Track
from stateward.engine.tools.descriptions_in_keys import for_key

_TOGETHER = 0.05
"""Two calls that ended within this many seconds count as having ended together."""
_ABOUT_OTHER_RUNS = ("ServiceDegraded", "ServiceRestored", "Notified", "Observed")
"""Notes that depend on what other runs did. They are written only if the stored run has them."""


async def around(playback: Follower, call: OpenCall, proceed: Work) -> Any:
    """The journal has a result only as the hooks left it. So if they changed it then, what they do now is not used."""
    track = await playback.followed(call.run)
    playback.open_calls[call.run.id, call.key] = call
    changers = track.visit.hooks_that("changed", call.key, "the result")
    is_changed = any(hook.id in changers for hook in call.hooks)
    first = _next_try(track, call.key)
    if first is not None and first.request is None:
        await playback.turn(track, first.result, REFUSAL if first.has_failed else 0, before=True)
        if is_changed and not first.has_failed:  # a hook answered, as a cache does
            call.stored = first
            return _as_stored(playback, track, call)
    try:
        result = await proceed()
    except Exception:
        if not (is_changed and call.given):
            raise
        return _as_stored(playback, track, call)
    if not call.given:
        return result
    if changers and not is_changed and call.stored is not None:
        problem = f"The hook {changers[0]} changed the result of {call.name}, and is no longer there"
        playback.diverge_at(track, problem, call.stored.result, kind="call")
    return _as_stored(playback, track, call) if is_changed or result is call.given[0] else result


async def within(playback: Follower, call: OpenCall, proceed: Work) -> Any:
    """A call that a breaker or a rate limit refused is refused again."""
    track = await playback.followed(call.run)
    call.stored, call.unmatched, call.given = None, None, []
    first = _next_try(track, call.key)
    if first is not None and first.request is None and first.has_failed:
        failed = (*track.visit.hooks_that("failed", call.key), *track.visit.hooks_that("denied", call.key))
        left_out = (hook for hook in call.hooks if not (hook.observer or playback.plays(hook)))
        if first.was_refused_by_breaker(call.dependency) or any(hook.id in failed for hook in left_out):
            call.stored = first
            raise _error(track, call)
    return await proceed()


async def answer(playback: Follower, call: OpenCall, really: Work) -> Any:
    track = await playback.followed(call.run)
    if (stored := call.stored) is None:
        await _report_unmatched(playback, track, call)
    assert stored is not None
    is_opaque = call.tool is not None and call.tool._parameters.takes_run
    turn = functools.partial(
        playback.turn, track, stored.result or track.end, before=stored.result is None or is_opaque
    )
    try:
        await turn()
    except trio.Cancelled:
        # Of two calls that ended together, the first may cancel the second here, though it did not then.
        if stored.result is None or stored.result.time > playback.turns.now + _TOGETHER or call.run.is_stale:
            raise
        with trio.CancelScope(shield=True):
            await turn()
    if is_opaque:
        copy_notes(
            playback, track, call.run, stored.first.seq, stored.result.seq if stored.result else track.end_seq
        )
    if stored.result is None:
        await hang()
    value: Any
    if call.tool is None:
        became = track.visit.failure_of(call.key, stored.result.seq)
        value = answers.reply_of(stored.result, became, playback.subject.limits.payload // 8)
        if value is None:
            raise _error(track, call)
    elif stored.has_failed:
        raise _error(track, call)
    elif call.tool._machine is not None:
        return await really()  # which only makes the sub-agent's first event
    else:
        value = answers.value_of(stored.result, call.tool)
    if stored.result.type != "ToolCallPaused":
        call.given = [value]
    return value


def note(playback: Follower, run: PlayedContext, event: Event, cause: int | None) -> Record | None:
    """Journal a note of today's code, at the time of the stored note that it matches."""
    track, tag = playback.track_of(run.id), event.__tag__ if is_builtin(type(event)) else None
    if track is None or track.is_beyond or run.is_stale:
        return run.write_note(event, cause)
    if tag in REQUESTS:
        return _note_request(playback, track, current_call(), event, cause)
    if tag in RESULTS:
        assert isinstance(event, CallEvent)
        return _note_result(playback, track, run, event, cause)
    key = getattr(event, "call", None) if tag else None
    alike = track.unmatched_notes(event.__tag__)
    stored = next((each for each in alike if key is None or each.data["call"] == key), None)
    if stored is None:
        is_lost = track.is_working and accident(track.end) == "crash"
        return _unwritten(run, event) if is_lost or tag in _ABOUT_OTHER_RUNS else run.write_note(event, cause)
    track.matched.add(stored.seq)
    if tag == "MemoryRead" and (
        found := difference(stored, _unwritten(run, event), playback.allowance(track))
    ):
        playback.diverge_at(track, found, stored, kind="call")
    return run.write_note(event, cause, stored.time)


def copy_notes(playback: Follower, track: Track, run: PlayedContext, after: int, before: float) -> None:
    """Write the notes of code that is not run, such as a tool's own calls, as the stored run has them."""
    for stored in track.unmatched_notes():
        if stored.seq >= before:
            return
        is_under_way = stored.type in RESULTS and (run.id, stored.data["call"]) in playback.open_calls
        if stored.seq <= after or is_under_way or stored.type == "Resumed":
            continue
        event = playback.event_of(track.stored, stored)
        if isinstance(event, LLMRequestSent):  # its messages may have other numbers here
            messages = tuple(
                map(Message.model_validate, whole_prompt(stored.data, track.stored.messages)["new"])
            )
            sent = run.run_state.prompts.request_sent(event.call, event.model, Request(messages=messages))
            event = sent.model_copy(update={"setup": event.setup})
        track.matched.add(stored.seq)
        run.write_note(event, time=stored.time)


def _next_try(track: Track, key: str) -> StoredCall | None:
    return next(track.unmatched_calls(key), None)


def _note_request(
    playback: Follower, track: Track, call: OpenCall, event: Event, cause: int | None
) -> Record:
    new = _unwritten(call.run, event)
    data = _request_data(track, new)
    for stored in itertools.chain(track.unmatched_calls(call.key), track.unmatched_calls()):
        if stored.request is None or stored.request.type != new.type:
            continue
        if _difference_of_requests(playback, track, call, stored, new, data) is None:
            if not track.is_working:
                stored = _last_run_of_hook(track, stored)
            call.stored = stored
            track.matched.add(stored.first.seq)
            return call.run.write_note(event, cause, stored.first.time)
    call.unmatched = event
    return new


def _last_run_of_hook(track: Track, stored: StoredCall) -> StoredCall:
    """A state's hooks run again after a crash, and no record says so. A playback runs them once."""
    for later in list(track.unmatched_calls(stored.key)):
        if stored.result is None and later.first.seq > stored.first.seq:
            track.matched.add(stored.first.seq)
            stored = later
    return stored


def _request_data(track: Track, new: Record) -> dict[str, Any]:
    data = new.data
    return whole_prompt(data, track.messages + data["new"]) if new.type == "LLMRequestSent" else data


def _difference_of_requests(
    playback: Follower, track: Track, call: OpenCall, stored: StoredCall, new: Record, data: dict[str, Any]
) -> Difference | None:
    theirs, allowance = playback.request_data(track, stored), playback.allowance(track)
    if stored.point == "model" and theirs == data:
        return None
    if stored.point == "tool" and stored.first.payload == new.payload:
        return None
    found = difference(stored.request, new, allowance, theirs, data)
    if found and stored.point == call.point == "model" and WHOLE_DESCRIPTIONS not in stored.first.detail:
        # The first release may have written this record, and then it is compared with what that would send now.
        as_released = data | {"setup": prompts.setup(for_key(call.input))}
        if difference(stored.request, new, allowance, with_one_system_message(theirs), as_released) is None:
            return None
    return found


async def _report_unmatched(playback: Follower, track: Track, call: OpenCall) -> None:
    """The stored run did not make this call. That is no difference if its work was stopped before it got so far."""
    await playback.turn(track, track.end, before=True)
    missing = [each for each in track.unmatched_calls() if each.request is not None]
    if call.unmatched is None or not (missing or not playback.is_cut_short(track)):
        await hang()
    data = _request_data(track, _unwritten(call.run, call.unmatched))
    new = call.run.write_note(call.unmatched)
    alike = [each for each in missing if each.point == call.point]
    alike.sort(key=lambda each: each.asked.get("name", each.asked.get("model")) != call.name)
    refused = _next_try(track, call.key)
    if refused is not None and refused.request is None:
        why = refused.asked.get("message", "a hook answered it")
        problem = f"Now {call.name} is called. In the stored run it was not: {why.removesuffix('.')}"
        playback.diverge_at(track, problem, refused.result, kind="call")
    elif alike:
        found = _difference_of_requests(playback, track, call, alike[0], new, data)
        playback.diverge_at(track, found or f"{call.name} is called in another order", alike[0].request)
    else:
        playback.diverge_at(track, difference(None, new, playback.allowance(track), None, data) or "")
    await hang()


def _note_result(
    playback: Follower, track: Track, run: PlayedContext, event: CallEvent, cause: int | None
) -> Record:
    call = playback.open_calls.get((run.id, event.call))
    if call is not None and (call.unmatched or (call.stored and call.stored.result is None)):
        return _unwritten(run, event)  # it was cancelled
    stored = call.stored if call is not None else None
    if stored is None or stored.result is None or stored.result.seq in track.matched:
        stored, call = _next_try(track, event.call), None
    result = stored.result if stored else None
    if result is None:
        if stored is None and (playback.is_cut_short(track) or run.node.kind == "each"):
            return _unwritten(run, event)
        new = run.write_note(event, cause)
        playback.diverge_at(track, _new_result(new), stored.request if stored else None, kind="call")
        return new
    assert stored is not None
    track.matched.add(result.seq)
    if call is not None and stored.has_failed and not call.given:  # the recording's own error
        return run.write_note(playback.event_of(track.stored, result), cause, result.time)
    if not stored.has_failed:
        playback.open_calls.pop((run.id, event.call), None)
    new = run.write_note(event, cause, result.time)
    is_same = new.type == result.type == "LLMResponseReceived" and _without_seconds(new) == _without_seconds(
        result
    )
    if not (is_same or new.payload == result.payload) and (
        found := difference(result, new, playback.allowance(track))
    ):
        playback.diverge_at(track, found, result)
    track.matched.add(stored.first.seq)
    return new


def _without_seconds(result: Record) -> str:
    """The JSON of a model's reply up to its last field, which is how long it took."""
    return result.payload.rpartition('"seconds":')[0]


def _new_result(new: Record) -> str:
    data = new.data
    name = data.get("name") or data.get("model")
    if "message" in data:
        return f"Now the call of {name} fails as {data['kind']}: {data['message'].removesuffix('.')}"
    return f"Now a hook answers a call of {name}"


def _as_stored(playback: Follower, track: Track, call: OpenCall) -> Any:
    """What the hooks return, if the call's result is to be the stored one."""
    assert call.stored is not None and call.stored.result is not None
    result = call.stored.result
    if call.tool is not None:
        return Recorded(
            ToolCallSucceeded.model_validate_json(result.payload).model_copy(update={"call": call.key})
        )
    return call.given[0] if call.given else answers.reply_of(result, None, 0)


def _error(track: Track, call: OpenCall) -> Exception:
    assert call.stored is not None and call.stored.result is not None
    result = call.stored.result
    became = track.visit.failure_of(call.key, result.seq)
    error = answers.error_of(result, became, call)
    if "raised" not in result.detail and became is None:
        track.doubt = Doubt(
            f"an earlier release did not record which error {call.name} raised, and the activity of "
            f"{call.run.state!r} handled that error.",
            "any",
        )
    elif error.__cause__ is not None:
        track.doubt = Doubt(
            f"the recording has only the class and the message of the {type(error).__name__} that {call.name} "
            f"raised, and the activity of {call.run.state!r} needs more of it.",
            "bug",
        )
    return error


def _unwritten(run: PlayedContext, event: Event) -> Record:
    """The record that a note would be."""
    return dataclasses.replace(
        run.visit, seq=run.run_state.seq + 1, kind="note", type=event.__tag__, payload=encode(event, ANY_SIZE),
        target=None, row=None, detail={},
    )  # fmt: skip
