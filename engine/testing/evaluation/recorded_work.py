"""Holding activities, children, memory and messages to the recording.

An activity ends when the stored one did, and as abruptly: a try that a crash, a timer or an event cut short is cut
short at the same call.
"""

import contextlib
import json
from typing import Any

import trio

from stateward.engine.core.builtin import holds
from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.records import ENDED, Record
from stateward.engine.core.run import Memo
from stateward.engine.core.vocabulary import EventSent
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.runtime.activity.children import SUSPENDED
from stateward.engine.testing.evaluation import shared_state
from stateward.engine.testing.evaluation.following import Follower, in_words
from stateward.engine.testing.evaluation.played import OpenCall, PlayedContext, Work, hang
from stateward.engine.testing.evaluation.recorded_calls import copy_notes
from stateward.engine.testing.evaluation.recording import accident, is_own_result
from stateward.engine.testing.evaluation.track import Track


async def around(playback: Follower, call: OpenCall, proceed: Work) -> Any:
    if call.point == "state":
        return await _activity(playback, await playback.followed(call.run), call, proceed)
    if call.point == "output" and playback.is_assumed(call.run.host.interpreter.machine, call.run.node):
        return call.input
    if call.point == "memory.write":
        await shared_state.restore_conflict(call.run, await playback.followed(call.run), call.input)
    result = await proceed()
    if call.point == "memory.read" and call.given:
        changers = (await playback.followed(call.run)).visit.hooks_that("changed", call.key, "the result")
        return call.given[0] if any(hook.id in changers for hook in call.hooks) else result
    return result


async def within(playback: Follower, call: OpenCall, proceed: Work) -> Any:
    if call.point == "handoff":
        return await _child(playback, await playback.followed(call.run), call, proceed)
    if call.point in ("memory.read", "memory.write"):
        return await _memory(playback, await playback.followed(call.run), call, proceed)
    return await proceed()


async def send(playback: Follower, run: PlayedContext, to: str, event: Event, really: Work) -> None:
    """No message is posted. One to a run of the same family reaches it as a stored event of that run's."""
    track = await playback.followed(run)
    to = playback.renamed.get(to, to)
    new = {"type": event.__tag__, "data": json.loads(encode(event, ANY_SIZE)), "to": to}
    originals = sorted(playback.recording.originals(), key=len)

    def is_same(stored: dict[str, Any]) -> bool:
        theirs = {name: stored[name] for name in new}
        receivers = [
            to,
            *(run.root + to.removeprefix(id) for id in originals if f"{to}/".startswith(f"{id}/")),
        ]
        return any(playback.allowance(track).apply(new | {"to": id}, theirs) == theirs for id in receivers)

    for stored in track.unmatched_notes(EventSent.__tag__):
        if is_same(stored.data):
            track.matched.add(stored.seq)
            await playback.turn(track, stored)
            run.write_note(playback.event_of(track.stored, stored), time=stored.time)
            return
    if run.attempt > 1 or run.work.before_crash or run.work.run or run.work.earlier_result:
        if any(isinstance(sent, EventSent) and is_same(dict(sent)) for sent in run.work.calls.values()):
            return  # an earlier try sent it
    if not any(track.unmatched_notes(EventSent.__tag__)):
        _fail_as_stored(track, "messaging.py")
        _refuse_if_gone(playback, track, to, type(event).__name__)
    await _report(playback, track, EventSent.__tag__, in_words(EventSent.__tag__, new))


async def _activity(playback: Follower, track: Track, call: OpenCall, proceed: Work) -> Any:
    run = call.run
    if run.node.kind == "each":
        if (result := await proceed()) is not SUSPENDED:
            await _finish(playback, track, run, track.visit.end_of_try(track.position))
        return result
    is_assumed = playback.is_assumed(run.host.interpreter.machine, run.node)
    while not is_own_result(end := track.begin_try()):
        await _cut_short(playback, track, run, None if is_assumed else proceed)
        if accident(end) == "time limit":
            run.host.interpreter.exhaust_time(playback.services.now())
        else:
            run.host.interpreter.interrupted(run.key, playback.services.now())
        if run.is_stale or run.run_state.activity_done:
            return SUSPENDED  # which is no result
        assert end is not None
        track.matched.add(end.seq)
        run.begin_again()
    assert end is not None
    if is_assumed or _was_refused(call, end):
        await playback.turn(track, end)
        copy_notes(playback, track, run, 0, end.seq)
        track.end_try(end)
        return playback.event_of(track.stored, _returned(track, end))
    shared_state.restore(run, track.unmatched_notes("Tuned"), end)
    try:
        result = await proceed()
    except Exception:
        await _finish(playback, track, run, end)
        raise
    await _finish(playback, track, run, end)
    return shared_state.as_stored(result, lambda: playback.event_of(track.stored, end), end)


async def _cut_short(playback: Follower, track: Track, run: PlayedContext, proceed: Work | None) -> None:
    """Run a try as far as the stored one got. Returns only if that was ended by a crash or by the time limit."""
    end, has_returned = track.end, False

    async def work() -> None:
        nonlocal has_returned
        with contextlib.suppress(Exception):
            await (hang() if proceed is None else proceed())
        has_returned = True

    async with trio.open_nursery() as nursery:
        if any(track.unmatched_notes()):  # or there is nothing to compare it with
            nursery.start_soon(work)
        if proceed is None:
            copy_notes(playback, track, run, 0, track.end_seq)
        if accident(end) is None:
            await hang()
        await playback.turn(track, end)
        nursery.cancel_scope.cancel()
    # The calls of "output" hooks come after the activity, so they may be missing.
    if not (has_returned and "output" in playback.services.points):
        playback.require_calls(track, track.end_seq)
    copy_notes(playback, track, run, track.position, track.end_seq)
    track.end_try(end)


async def _finish(playback: Follower, track: Track, run: PlayedContext, end: Record | None) -> None:
    """The activity has its result. Hold it until the stored one came, or for ever if none did."""
    if not is_own_result(end):
        await hang()
    await playback.turn(track, end)
    for stored in list(track.unmatched_notes()):
        if stored.type in ("ServiceDegraded", "ServiceRestored", "Notified"):
            copy_notes(playback, track, run, stored.seq - 1, stored.seq + 1)
    track.end_try(end)


def _was_refused(call: OpenCall, end: Record) -> bool:
    """Whether the stored activity never began, for a reason that is not in the code."""
    failure = end.data if holds(end, Failed) else {}
    if failure.get("code") == "still_running":
        return True
    if failure.get("key") != call.key:
        return False
    return failure["code"] == "rate_limit" or (
        failure["code"] == "breaker_open" and call.dependency is not None
    )


def _returned(track: Track, end: Record) -> Record:
    """A result that no row took, or on which a guard raised, is recorded as late just before its failure."""
    before = track.stored.records[end.seq - 2]
    is_unrouted = holds(end, Failed) and end.data["source"] in ("engine", "guard")
    return before if is_unrouted and before.kind == "late" and before.origin == "activity" else end


async def _child(playback: Follower, parent: Track, call: OpenCall, proceed: Work) -> Any:
    """A child starts when the stored one did, and its parent hears of its end when the stored parent did."""
    if call.run.node.kind == "spawn":
        return await proceed()
    if (track := playback.track_of(call.key)) is None:
        await hang()
    if not track.taken:
        await playback.turn(track, track.stored.records[0])
    child = await proceed()
    if child is not None:
        if (end := parent.visit.end_of_child(child.index)) is None:
            await hang()
        await playback.turn(parent, end)
    return child


async def _memory(playback: Follower, track: Track, call: OpenCall, proceed: Work) -> Any:
    """The journal has neither what was asked nor what was written, but the call's key derives from those."""
    if call.given:  # a hook asks again, for more
        return call.given[0]
    tag = "MemoryRead" if call.point == "memory.read" else "MemoryWritten"
    alike = [each for each in track.unmatched_notes(tag) if each.data["namespace"] == call.name]
    stored = next((each for each in alike if each.data["call"] == call.key), None)
    if stored is None and alike and track.has_read_clock:
        stored = alike[0]
        track.matched.add(stored.seq)
    if stored is None:
        if not any(track.unmatched_notes(tag)):
            _fail_as_stored(track, "memory.py")
        asked = call.input.model_dump() if isinstance(call.input, Memo) else call.input
        what = in_words(tag, {"namespace": call.name})
        await _report(playback, track, tag, f"{what} with {json.dumps(asked, ensure_ascii=False)[:200]}")
    assert stored is not None
    await playback.turn(track, stored)
    if tag == "MemoryWritten":
        return await proceed()
    pairs = zip(stored.data["keys"], stored.data["values"], strict=True)
    call.given = [[Memo(namespace=call.name, key=key, value=value) for key, value in pairs]]
    return call.given[0]


def _fail_as_stored(track: Track, module: str) -> None:
    """A memory call or a message that failed has no record of its own. The activity's failure stands for it, if
    that came from this module of the runtime.
    """
    end = track.end
    if end is None or not is_own_result(end) or not holds(end, Failed):
        return
    failure = Failed.model_validate_json(end.payload)
    if f"runtime/activity/{module}" in failure.traceback.replace("\\", "/"):
        error = Failure(failure.kind, failure.message, code=failure.code, retry_after=failure.retry_after)
        attach_failed(error, failure)
        raise error


def _refuse_if_gone(playback: Follower, track: Track, to: str, name: str) -> None:
    """Fail as the engine did, if the receiver was not there. The stored activity may have handled that."""
    head, by = playback.recording.store.head(to), (track.end or track.stored.records[-1]).time
    if head is None or head.created > by:
        problem = f"there is no run {to!r} in this store, so {name} was not sent."
        raise Failure("permanent", f"{problem} Check the id, or start that run first.", code="no_run")
    if head.status in ENDED and head.updated <= by:
        raise Failure(
            "permanent", f"run {to!r} has ended, {head.status}, so {name} was not sent.", code="ended"
        )


async def _report(playback: Follower, track: Track, tag: str, what: str) -> None:
    await playback.turn(track, track.end, before=True)
    if stored := next(track.unmatched_notes(tag), None):
        problem = f"Now it {what}. The stored run {in_words(tag, stored.data)}"
        playback.diverge_at(
            track, problem if tag == "EventSent" else f"{problem} otherwise", stored, kind="call"
        )
    elif not playback.is_cut_short(track):
        playback.diverge_at(track, f"Now it {what}. The stored run did not", kind="call")
    await hang()
