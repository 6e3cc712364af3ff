"""Where an evaluation keeps its replays, so that they take no memory."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO

from stateward.engine.core.records import Record
from stateward.engine.journal.store import Head
from stateward.engine.testing.evaluation.archive import Family


class Spool:
    """Replays in a temporary file that has no name, and goes with this object."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[tuple[str, int], int] = {}
        self._lock = threading.Lock()

    def put(self, id: str, number: int, family: Iterable[tuple[Head, list[Record]]]) -> None:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._places[id, number] = self._file.seek(0, os.SEEK_END)
            pickle.dump(list(family), self._file)

    def get(self, id: str, number: int) -> Family | None:
        with self._lock:
            if self._file is None or (id, number) not in self._places:
                return None
            self._file.seek(self._places[id, number])
            family: Family = pickle.load(self._file)
        return family
