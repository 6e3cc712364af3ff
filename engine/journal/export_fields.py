"""The fields of a run and of a record in an export, and the values that each may have.

They are listed here, and not taken from `Head` and `Record`, so that a change to those cannot change the format
unnoticed: an import would refuse the export.
"""

from typing import Annotated, Any, cast

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from stateward.diagrams.graph import Step
from stateward.engine.core.phases import StoredPhase
from stateward.engine.core.records import Origin, Record, RecordKind, Status
from stateward.engine.journal.store import Head

_YEAR_9999 = 253_370_764_800

Time = Annotated[FiniteFloat, Field(gt=-62_135_510_400, lt=_YEAR_9999)]
"""Seconds since 1970, within the years that a `datetime` can show."""
Seq = Annotated[int, Field(ge=1, lt=2**63)]
Id = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(pattern="")]
"""Any text, even empty. The pattern makes pydantic refuse half of a surrogate pair, which no store can hold."""


class _Fields(BaseModel):
    """Refuses unknown fields, and converts no value."""

    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class _Run(_Fields):
    """A `{"run": ...}` line."""

    id: Id
    machine: Name
    root: Name
    parent: Id | None
    status: Status
    state: Name
    phase: StoredPhase
    seq: Seq
    owner: None
    deadline: FiniteFloat | None
    created: Time
    updated: Time
    degraded: bool
    takes: list[Name]


class _Record(_Fields):
    """A `{"record": ...}` line."""

    run: Id
    seq: Seq
    time: Time
    kind: RecordKind
    type: Name
    data: Any
    source: Name | None
    target: Name | None
    row: Name | None
    origin: Origin
    cause: Seq | None
    actor: Id | None
    key: Id | None
    metadata: dict[str, Any]
    fingerprint: Name
    detail: dict[str, Any]


def of_head(head: Head) -> dict[str, Any]:
    """An exported run has no owner, since no process of the new store holds its lease."""
    return {name: getattr(head, name) for name in _Run.model_fields} | {"owner": None}


def to_head(fields: dict[str, Any]) -> Head:
    """Raises `ValueError` for a field that is missing, unknown or out of range."""
    head = Head(**dict(_Run.model_validate(fields)))
    if head.parent is None and len(head.id) > 1_000:  # a child's id is its parent's and more
        raise ValueError("id: a run's id has at most 1,000 characters")
    head.takes = tuple(head.takes)
    return head


def to_record(fields: dict[str, Any]) -> Record:
    """Raises `ValueError` for a field that is missing, unknown or out of range."""
    record = Record._from_dict(cast(Step, dict(_Record.model_validate(fields))))
    if max(len(record.actor or ""), len(record.key or "")) > 1_000:
        raise ValueError("an actor or a key has at most 1,000 characters")
    try:
        record.payload.encode()
    except UnicodeEncodeError:
        raise ValueError("data: it holds half of a surrogate pair") from None
    return record
