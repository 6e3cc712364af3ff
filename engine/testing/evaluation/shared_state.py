"""What a run reads that other runs wrote: breakers, beliefs, knobs and memory. Here it comes from the recording."""

import re
from collections.abc import Callable, Iterable

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.records import Record
from stateward.engine.core.run import Memo
from stateward.engine.correction.circuit import Circuit
from stateward.engine.correction.events import Chosen
from stateward.engine.correction.switching import Switch
from stateward.engine.correction.tuning import Remembered
from stateward.engine.journal.store import Entry
from stateward.engine.testing.evaluation.played import PlayedContext
from stateward.engine.testing.evaluation.track import Track

_FOR_EVER = 1e18


def restore(run: PlayedContext, tunings: Iterable[Record], end: Record) -> None:
    """Before an activity: put in the sandbox's store what the stored one found in its own."""
    for tuned in tunings:
        known = Remembered(value=tuned.data["value"], until=_FOR_EVER).model_dump_json()
        run.store.put(Remembered.SPACE, [Entry(f"{run.machine}/{tuned.data['knob']}", known)])
    if not isinstance(switch := run.node.state, Switch):
        return
    paused = end.data["skipped"] if holds(end, Chosen) else []
    if holds(end, Failed):
        paused = re.findall(r"[:,] ([^,]+) is paused", end.data["message"])
    opened = Circuit(opened=0, next_probe=_FOR_EVER).model_dump_json(by_alias=True)
    down = {switch._dependencies.get(name) for name in paused}
    needed = filter(None, switch._dependencies.values())
    run.store.put(Circuit.SPACE, [Entry(name, opened if name in down else None) for name in needed])


def as_stored(result: object, stored: Callable[[], Event], end: Record) -> object:
    """The stored result in place of an activity's, if the two could differ only by what other runs have done."""
    if isinstance(result, Chosen) and holds(end, Chosen):
        data = end.data
        is_same_draw = result.chances and result.chances.keys() == data["chances"].keys()
        return stored() if is_same_draw and list(result.tried) == data["tried"] else result
    return result


async def restore_conflict(run: PlayedContext, track: Track, memo: Memo) -> None:
    """`FlagConflicts` reads the memory itself, so that must hold what it found there, or nothing."""
    conflicts = (note.data for note in track.unmatched_notes("MemoryConflict"))
    found = (
        each["stored"] for each in conflicts if (each["namespace"], each["key"]) == (memo.namespace, memo.key)
    )
    await run.host.services.memory.write(memo.namespace, memo.key, next(found, None))
