"""Sending a live replay its stored events, in order and each once the runs are at rest, and firing its timers."""

import functools
import math
from typing import TYPE_CHECKING, Any

from stateward.engine.core.builtin import holds
from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.journal.doubts import unchecked_in
from stateward.engine.journal.store import Query
from stateward.engine.runtime.backend import Mode
from stateward.engine.testing.evaluation.recording import is_timer

if TYPE_CHECKING:
    from stateward.engine.testing.evaluation.live import LivePlayback

_SLACK = 1e-3
"""Seconds by which a timer of the replay may differ from the stored one."""
_LONGEST_TURN = 7 * 86_400.0


async def send_events(playback: "LivePlayback") -> None:
    """Returns when every event has been sent whose run has a counterpart in the replay."""
    delay, last = 0.0, playback.recording.began
    timers = [cue.time for run in playback.recording.runs.values() for cue in run.cues() if is_timer(cue)]
    while True:
        began = playback.turns.now
        await _come_to_rest(playback)
        delay += playback.turns.now - began  # the stored events come as much later as the work has taken
        unsent = [
            (cues[0], id)
            for id, run in playback.counterparts.items()
            if run and (cues := playback.unsent[run.id])
        ]
        cue, id = min(unsent, key=lambda each: (each[0].time, -each[1].count("/")), default=(None, ""))
        fired = [time for time in timers if last <= time <= (cue.time if cue else math.inf)]
        until = max(max(fired, default=-math.inf) + _SLACK, cue.time - _SLACK if cue else -math.inf)
        if await _fire_timers(playback, until + delay):
            continue
        if cue is None:
            playback.is_complete = True
            return
        await playback.turns.wait("", 0, cue.time + delay)
        playback.unsent[cue.run].popleft()
        _note_state(playback, id, cue)
        last = cue.time
        playback.in_background(functools.partial(_send, playback, id, cue))


async def _come_to_rest(playback: "LivePlayback") -> None:
    """Wait until no run is at work or backing off. Stop if one needs an answer that nobody gave."""
    await playback.turns.wait("", 0, playback.turns.now)
    step, began = 0.01, playback.turns.now
    while any(_is_at_work(playback, id) for id in playback.backend.runners):
        if playback.turns.now > began + _LONGEST_TURN:
            playback.stop("path", "It was still at work after a week")
        await playback.turns.wait("", 0, playback.turns.now + (step := step * 1.5))
    for head in playback.store.heads(Query(status=("waiting",))):
        asks = {Approve.__tag__, Respond.__tag__}.intersection(head.takes)
        if asks and not head.awaits and playback.counterparts.get(head.id) is None:
            first = playback.records[head.id][0]
            problem = (
                f"It waits for {min(asks)} of {first.payload[:300]}, which the stored run never asked for"
            )
            playback.stop("call", problem)


def _is_at_work(playback: "LivePlayback", id: str) -> bool:
    host = playback.backend.host_of(id)
    node = host.interpreter.run_state.node if host else None
    return node is not None and (
        node.role == "retry" or (node.kind == "working" and bool(host and host.interpreter.has_work))
    )


async def _fire_timers(playback: "LivePlayback", until: float) -> bool:
    """Fire the next timers, if they are due by then."""
    waiting = playback.store.heads(Query(status=("running", "waiting")))
    due = min((head.deadline for head in waiting if head.deadline is not None), default=math.inf)
    if due > until:
        return False
    await playback.turns.wait("", 0, due + 2e-6)
    for head in waiting:
        if head.deadline == due and not playback.backend.is_running_here(head.id):
            playback.in_background(
                functools.partial(playback.backend.run_until_idle, head.id, mode=Mode.WAIT)
            )
    return True


def _note_state(playback: "LivePlayback", id: str, cue: Record) -> None:
    """Note if an event finds its run waiting in another state than it found the stored run."""
    run_state = playback.interpreter_of(id).run_state
    stored = run_state.table.nodes.get(run_state.table.name_now(cue.source or ""))
    if stored and stored.kind == "waiting" and stored.role != "retry" and stored.name != run_state.state:
        found = f"{cue.type} found it in {run_state.state!r}, and the stored run in {stored.name!r}"
        playback.went_elsewhere = playback.went_elsewhere or found
        if holds(cue, Approve) or holds(cue, Reject):  # it would decide something else than it did
            playback.stop("path", found)


async def _send(playback: "LivePlayback", id: str, cue: Record) -> None:
    event = playback.event_of(playback.recording.runs[cue.run], cue)
    if isinstance(event, Approve | Reject | Respond) and event.call == cue.run:
        event = event.model_copy(update={"call": id})
    elif isinstance(event, CallChecked):
        if (key := _key_in_replay(playback, id, cue)) is None:
            return  # the replay was not left in that doubt
        event = event.model_copy(update={"key": key})
    try:
        await playback.deliver(id, event, cue)
    except EventRefused as refusal:
        playback.stop("path", f"It refused the stored {cue.type}: {refusal}".removesuffix("."))


def _key_in_replay(playback: "LivePlayback", id: str, check: Record) -> str | None:
    """The key of the replay's unchecked call that is like the one which the stored run had checked."""

    def identity(call: dict[str, Any]) -> str:
        return playback.identities.of(call["name"], call["arguments"], call["key"])

    stored = unchecked_in(playback.recording.runs[check.run].records[: check.seq - 1])
    checked = [identity(call) for call in stored if call["key"] == check.data["key"]]
    return next(
        (call["key"] for call in unchecked_in(playback.records[id]) if identity(call) in checked), None
    )
