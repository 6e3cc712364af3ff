"""A whole log in a snapshot, encoded so that loading it decodes no event.

Most runs never look at most of their old events: a chat only reads the fold of its conversation. So the events
are kept in compressed pages, each of one class, and an event is decoded when a query first needs it. A page is
encoded once, and copied as it is into every later snapshot.
"""

import functools
from collections import defaultdict
from typing import Any, Self

from pydantic import TypeAdapter

from stateward.engine.core import code_digests
from stateward.engine.core.class_paths import counts_as
from stateward.engine.core.codec import ANY_SIZE, EventRegistry, encode
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import Event, time_of
from stateward.engine.core.hints import Hints
from stateward.engine.core.log import Entry, Fold, Kinds, Log
from stateward.engine.core.pages import Page, Pages, add_pages

_Name = tuple[str, str | None]
"""The tag and the class path of a class of events."""


class PackedLog:
    """The `Prefix` of a log: its events up to `seq`, and the values of its cached folds."""

    def __init__(self, registry: EventRegistry, run: str) -> None:
        self._registry, self._run = registry, run
        self.seq: float = 0
        self._pages: dict[_Name, list[Page]] = defaultdict(list)
        self._undecoded: list[Pages] = []
        """The pages whose events the log does not have yet."""
        self._matches: dict[Kinds, list[Pages]] = {}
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
            added[name].append((seq, time_of(event, time), encode(event, ANY_SIZE)))
        for derived in list(log._folded):
            if derived._is_cached and (digest := _digest(derived)):
                text = adapter_of(derived).dump_json(log.fold(derived), exclude_defaults=True).decode()
                folds[derived._name] = (digest, log._seq, text)
        for name, rows in added.items():
            add_pages(packed._pages[name], rows)
        packed.seq, packed._folds = log._seq, packed._folds | folds
        log._set_prefix(packed)
        return packed

    def pages_of(self, wanted: Kinds) -> list[Pages]:
        if (found := self._matches.get(wanted)) is None:
            found = self._matches[wanted] = [each for each in self._undecoded if counts_as(each.kind, wanted)]
        return found

    def take(self, wanted: Kinds) -> list[Entry]:
        if not (taken := self.pages_of(wanted)):
            return []
        entries = [entry for pages in taken for entry in pages.entries()]
        self._undecoded = [pages for pages in self._undecoded if pages not in taken]
        self._matches = {}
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
        pages = [[*name, self._class(*name)[1], pages] for name, pages in self._pages.items()]
        return {"seq": self.seq, "pages": pages, "folds": self._folds}

    @classmethod
    def from_data(cls, data: dict[str, Any], registry: EventRegistry, run: str) -> Self:
        """Raises `MachineChanged` if an event's class has changed, so that decoding a page later cannot fail."""
        packed = cls(registry, run)
        packed.seq, packed._folds = data["seq"], data["folds"]
        for tag, path, digest, pages in data["pages"]:
            kind, digest_now = packed._class(tag, path)
            if digest != digest_now:
                raise MachineChanged(f"{tag} has changed.")
            packed._pages[tag, path] += pages
            packed._undecoded.append(
                Pages(kind, pages, functools.partial(registry.decode, run, tag, path=path))
            )
        return packed

    def _class(self, tag: str, path: str | None) -> tuple[type[Event], str]:
        kind = self._registry.find_or_replace(self._run, tag, path)
        try:
            return kind, code_digests.class_digest(kind)
        except Exception as error:  # the class may refer to anything
            raise MachineChanged(f"{tag} uses {error}") from None


@functools.lru_cache(maxsize=256)
def adapter_of(derived: Fold[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(Hints(derived._step).returns)


@functools.cache
def _digest(derived: Fold[Any]) -> str:
    """Only our own folds are cached in a `PackedLog`, and their code does not change while a process runs."""
    return code_digests.digest([derived], ()).value
