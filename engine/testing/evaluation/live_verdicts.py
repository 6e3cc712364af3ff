"""How a live replay did, beside its stored run."""

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Failed
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.testing.evaluation.live import LivePlayback
from stateward.engine.testing.evaluation.results import Divergence
from stateward.engine.testing.evaluation.setbacks import worse_turn

_ANSWERS = (Approve.__tag__, Reject.__tag__, Respond.__tag__)


def setback(playback: LivePlayback) -> Divergence | None:
    """How some turn went worse than the stored run's, which no test of the user's can excuse."""
    stored = {id: run.records for id, run in playback.recording.runs.items()}
    problem = worse_turn(playback.subject.machine._table, playback.recording.top.id, stored, playback.records)
    return playback.divergence_of("path", problem) if problem else None


def unfounded(playback: LivePlayback) -> Divergence | None:
    """A stored result that it was given, and that turned out not to hold. No test of the user's excuses that."""
    change = playback.evidence.unfounded()
    return playback.divergence_of("call", str(change)) if change else None


def unreached(playback: LivePlayback) -> tuple[str, ...]:
    """The stored answers of people that were not given, since the replay never asked."""
    found = []
    for id, cues in playback.unsent.items():
        first = playback.recording.runs[id].records[0]
        about = repr(id)
        if first.type == "ApprovalRequested":
            about = playback.identities.of(first.data["name"], first.data["arguments"])
        elif first.type == "CallRequested":
            about = first.data["call"]["name"]
        found += [f"{cue.type} of {about[:300]}" for cue in cues if cue.type in _ANSWERS]
    return tuple(found)


def shortfall(playback: LivePlayback) -> Divergence | None:
    """How it ended otherwise than the stored run, or what it did that cannot be repeated and the other did not."""
    then, now = playback.recording.top.head, playback.family()[0][0]
    state = playback.subject.machine._table.name_now(then.state)
    problem = playback.went_elsewhere
    if not problem and then.status != "running" and (state, then.degraded) != (now.state, now.degraded):
        problem = f"It ended in {now.state!r}{', degraded' * now.degraded}, and the stored run in {state!r}"
        problem += ", degraded" * then.degraded
    if problem:
        failures = [r for r in playback.records[now.id] if holds(r, Failed)]
        why = f". Its last failure: {failures[-1].data['message'][:300]}" if failures else ""
        return playback.divergence_of("path", problem + why)
    stored, made = playback.evidence.effects()
    for words, extra in (("It did not call", stored - made), ("Only the replay called", made - stored)):
        if extra:
            return playback.divergence_of("call", f"{words} {next(iter(extra))[:300]}")
    return None
