"""A whole log in a snapshot, encoded so that loading it decodes no event.

Most runs never look at most of their old events: a chat only reads the fold of its conversation. So the events
are kept in compressed pages, each of one class, and a page is decoded when a query first needs that class. A page
is encoded once, and copied as it is into every later snapshot.
"""

import base64
import functools
import json
import zlib
from collections import defaultdict
from typing import Any, Self

from pydantic import TypeAdapter

from stateward.engine.core import dependencies
from stateward.engine.core.class_paths import counts_as
from stateward.engine.core.codec import ANY_SIZE, EventRegistry, encode
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import Event
from stateward.engine.core.hints import Hints
from stateward.engine.core.log import Entry, Fold, Kinds, Log

_Name = tuple[str, str | None]
"""The tag and the class path of a class of events."""


class PackedLog:
    """The `Prefix` of a log: its events up to `seq`, and the values of its cached folds."""

    def __init__(self, registry: EventRegistry, run: str) -> None:
        self._registry, self._run = registry, run
        self.seq: float = 0
        self._pages: dict[_Name, list[str]] = defaultdict(list)
        self._undecoded: dict[_Name, tuple[type[Event], list[str]]] = {}
        """The pages whose events the log does not have yet, with their class."""
        self._folds: dict[str, tuple[str, float, str]] = {}
        """By name: the digest of a fold's dependencies, the seq of the last event folded, and the value as JSON."""

    @classmethod
    def of(cls, log: Log, registry: EventRegistry) -> "PackedLog":
        """The log's prefix, extended to its last event."""
        packed = log._prefix if isinstance(log._prefix, cls) else cls(registry, log.run)
        added, folds = defaultdict(list), {}
        for seq, time, event in log._entries_after(packed.seq):
            if (name := registry.name(type(event))) not in added:
                packed._class(*name)  # if it has no digest, fail before doing the work
            added[name].append((seq, time, encode(event, ANY_SIZE)))
        for derived in list(log._folded):
            if derived._is_cached and (digest := _digest(derived)):
                text = adapter_of(derived).dump_json(log.fold(derived), exclude_defaults=True).decode()
                folds[derived._name] = (digest, log._seq, text)
        for name, rows in added.items():
            packed._pages[name].append(base64.b64encode(zlib.compress(json.dumps(rows).encode(), 1)).decode())
        packed.seq, packed._folds = log._seq, packed._folds | folds
        log._set_prefix(packed)
        return packed

    def take(self, wanted: Kinds) -> list[Entry]:
        names = [name for name, (kind, _) in self._undecoded.items() if counts_as(kind, wanted)]
        entries = [
            (seq, time, self._registry.decode(self._run, tag, payload, path))
            for tag, path in names
            for page in self._undecoded[tag, path][1]
            for seq, time, payload in json.loads(zlib.decompress(base64.b64decode(page)))
        ]
        for name in names:
            del self._undecoded[name]
        return entries

    def take_fold(self, derived: Fold[Any]) -> tuple[float, Any] | None:
        if not (derived._is_cached and derived._name in self._folds):
            return None
        digest, seq, text = self._folds.pop(derived._name)
        try:
            return (seq, adapter_of(derived).validate_json(text)) if digest == _digest(derived) else None
        except ValueError:  # the events can still be folded
            return None

    def to_data(self) -> dict[str, Any]:
        pages = [[*name, self._class(*name)[1], texts] for name, texts in self._pages.items()]
        return {"seq": self.seq, "pages": pages, "folds": self._folds}

    @classmethod
    def from_data(cls, data: dict[str, Any], registry: EventRegistry, run: str) -> Self:
        """Raises `MachineChanged` if an event's class has changed, so that decoding a page later cannot fail."""
        packed = cls(registry, run)
        packed.seq, packed._folds = data["seq"], data["folds"]
        for tag, path, digest, texts in data["pages"]:
            kind, digest_now = packed._class(tag, path)
            if digest != digest_now:
                raise MachineChanged(f"{tag} has changed.")
            packed._pages[tag, path] += texts
            packed._undecoded[tag, path] = (kind, texts)
        return packed

    def _class(self, tag: str, path: str | None) -> tuple[type[Event], str]:
        kind = self._registry.find_or_replace(self._run, tag, path)
        try:
            return kind, dependencies.class_digest(kind)
        except Exception as error:  # the class may refer to anything
            raise MachineChanged(f"{tag} uses {error}") from None


@functools.lru_cache(maxsize=256)
def adapter_of(derived: Fold[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(Hints(derived._step).returns)


@functools.cache
def _digest(derived: Fold[Any]) -> str:
    """Only our own folds are cached in a `PackedLog`, and their code does not change while a process runs."""
    return dependencies.digest([derived], ()).value
