"""Messages as Temporal's payloads. What is large stays in the store, and the history refers to it."""

import asyncio
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import TypeAdapter
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec, PayloadConverter

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.store import Entry, Store
from stateward.engine.temporal.wire import WriteResult

LONG = 1_000
"""A string of more bytes goes by reference. An event's JSON is one string, stored once however often it is sent."""
LARGE = 50_000
"""A whole message goes by reference if it still has more bytes than this."""

_SPACE = "temporal payloads"
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?')  # "?" keeps it linear even on text that is cut off
_MARK = b'"\\u0000'
_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def converter(store: Store) -> DataConverter:
    return DataConverter(payload_converter_class=_Json, payload_codec=_ByReference(store))


def dump(value: Any) -> bytes:
    return json.dumps(value, default=_fields, separators=(",", ":")).encode()


def load(text: str | bytes, kind: Any) -> Any:
    data = json.loads(text)
    return data if kind is None else _adapter(kind).validate_python(data)


def _fields(value: Any) -> dict[str, Any]:
    fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {field.name: part for field, part in fields if not (field.metadata and part == field.default)}


class _Json(PayloadConverter):
    """Writes the dataclasses of wire.py as JSON, with the metadata that `_ByReference` needs."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        payloads = [Payload(metadata={"encoding": b"json/plain"}, data=dump(value)) for value in values]
        for value, payload in zip(values, payloads, strict=True):
            if dataclasses.is_dataclass(value):
                payload.metadata["run"] = vars(value)["run"].encode()
            if isinstance(value, WriteResult) and value.upto > value.after + len(value.records):
                payload.metadata["page"] = b"1"
        return payloads

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        kinds = [*(type_hints or ()), *[None] * len(payloads)]
        return [load(payload.data or b"null", kind) for payload, kind in zip(payloads, kinds, strict=False)]


class _ByReference(PayloadCodec):
    """Moves long text to the store and back, and fills in the records of a `WriteResult`.

    A payload's metadata is stored format. "run" is the run that it is deleted with, "apart" says whether its
    "strings" or the "whole" of it were moved, and "page" that its records are to be read from the journal.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._shrink(p) if "run" in p.metadata and len(p.data) > LONG else p for p in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            await asyncio.to_thread(self._restore, p) if "apart" in p.metadata or "page" in p.metadata else p
            for p in payloads
        ]

    async def _shrink(self, payload: Payload) -> Payload:
        run, moved = payload.metadata["run"].decode(), dict[str, bytes]()

        def refer(text: bytes) -> bytes:
            digest = hashlib.blake2b(text, digest_size=16).hexdigest()
            moved[f"{digest} {run}"] = text
            return _MARK + digest.encode() + b'"'

        def save() -> None:
            new = [key for key in moved if not self._store.entries(_SPACE, key)]
            if new:
                self._store.put(_SPACE, [Entry(key, moved[key].decode(), run=run) for key in new])

        # A user's string that looks like a reference goes by reference too, so none is mistaken for one.
        data = _STRING.sub(
            lambda found: refer(found[0]) if len(found[0]) > LONG or found[0].startswith(_MARK) else found[0],
            payload.data,
        )
        how = b"whole" if len(data) > LARGE else b"strings"
        data = refer(data) if how == b"whole" else data
        if not moved:
            return payload
        await asyncio.to_thread(save)
        return Payload(metadata={**payload.metadata, "apart": how}, data=data)

    def _restore(self, payload: Payload) -> Payload:
        run, data, how = payload.metadata["run"].decode(), payload.data, payload.metadata.get("apart")

        def fetch(found: re.Match[bytes]) -> bytes:
            if not found[0].startswith(_MARK):
                return found[0]
            for text in self._store.entries(_SPACE, f"{found[0][len(_MARK) : -1].decode()} {run}").values():
                return text.encode()
            raise missing(run)

        # A whole message may itself refer to strings.
        for _ in range(2 if how == b"whole" else 1 if how else 0):
            data = _STRING.sub(fetch, data)
        if "page" in payload.metadata:
            result = json.loads(data)
            result["records"] = self._store.records(run, result["after"], result["upto"])
            if len(result["records"]) != result["upto"] - result["after"]:
                raise missing(run)
            data = dump(result)
        return Payload(metadata={"encoding": b"json/plain"}, data=data)


def missing(run: str) -> StoreError:
    return StoreError(
        f"this worker's store does not hold run {run!r}. Give every worker and client the same store."
    )
