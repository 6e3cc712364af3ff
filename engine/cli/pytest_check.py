"""For `make-test`: reading the runs of a recording, and checking the test that plays it."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from stateward.engine.cli import stores
from stateward.engine.core.app import App
from stateward.engine.core.credentials import SENSITIVE
from stateward.engine.core.errors import StatewardError
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.store import Write
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.archive import Archive
from stateward.engine.testing import evaluate
from stateward.engine.testing.evaluation.entry import subject_of
from stateward.engine.testing.evaluation.recording import Recording
from stateward.engine.testing.masking.keys import Derivation, Run, derivations
from stateward.engine.testing.masking.masker import Masker

_PATIENCE = 300
_RUN_OFFLINE = """
import runpy, sys
def refuse(event, arguments):
    # On Windows an event loop connects to itself.
    if event == "socket.getaddrinfo" or (event == "socket.connect" and sys.platform != "win32"):
        raise OSError("the test may not use the network")
sys.addaudithook(refuse)
try:
    runpy.run_path(sys.argv[1])[sys.argv[2]]()
except Exception as error:
    sys.exit(str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}")
"""


def read_runs(archive: Archive, id: str) -> list[Run]:
    """The run's whole family, from its top. A fork also needs the families that have its earlier children."""
    store, top = archive._store, stores.root_of(archive, archive.get(id))._head
    recording = Recording(store, top)
    runs = {run.id: (run.head, run.records) for run in recording.runs.values()}
    for original in filter(None, map(store.head, sorted(recording.originals()))):
        if len(family := store.family(original)) > 1:
            runs |= {head.id: (head, list(store.read(head.id, 0, head.seq))) for head in family}
    return list(runs.values())


def as_store(runs: Sequence[Run]) -> MemoryStore:
    """It has no tables: the test brings today's, and an old one may name people."""
    store = MemoryStore()
    store.commit([Write(dataclasses.replace(head, owner=None), records, None) for head, records in runs])
    return store


def keys_of(built: App | Agent, runs: Sequence[Run], assume: Sequence[str]) -> dict[str, Derivation]:
    """What the keys of the runs' calls derive from. If they cannot be played, the check of the test will say why."""
    try:
        return derivations(subject_of(built, assume), Recording(as_store(runs), runs[0][0]))
    except StatewardError:
        return {}


def failure_of(file: Path, test: str) -> str | None:
    """Run the test as another machine would: in a new process, with no credentials, store or network."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not SENSITIVE.search(name) and name not in ("STATEWARD_STORE", "STATEWARD_TEMPORAL")
    }
    words = [sys.executable, "-B", "-P", "-X", "utf8", "-c", _RUN_OFFLINE, str(file.resolve()), test]
    try:
        done = subprocess.run(words, env=environment, input=b"", capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return f"It had not ended after {_PATIENCE} seconds."
    return None if done.returncode == 0 else done.stderr.decode(errors="replace").strip()[-4_000:]


def diagnosis(
    built: App | Agent, stored: list[Run], written: list[Run], masker: Masker, assume: Sequence[str]
) -> str:
    """Whether the fault is in the code, in the masking, or in what the test's process lacked."""
    plain = evaluate(built, as_store(stored), [stored[0][0].id], assume=assume)
    if not plain:
        return (
            "The stored run itself does not replay on today's code. Store a new one, or see `stateward eval`."
        )
    masked = (
        plain if written is stored else evaluate(built, as_store(written), [written[0][0].id], assume=assume)
    )
    if masked:
        return (
            "It passes with this shell's keys, network and folder, so the target needs one of them to load or to "
            "run. Have it read a key only in a call, or name the state that needs it with --assume."
        )
    if own := masker.values_in(json.dumps(masked.to_dict())):
        return f"The code itself writes {shown(own, masker)}. If that may be shared, give it to --keep."
    return (
        "It passes unmasked, so the code depends on a masked value, or on part of one. Give that to --keep."
    )


def shown(values: Sequence[str], masker: Masker) -> str:
    return ", ".join(
        "a secret" if masker.replaced.get(value) == "secret" else repr(value) for value in values[:10]
    )
