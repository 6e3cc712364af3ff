"""Reading a file of usage history."""

from pathlib import Path

from pydantic import ValidationError

from stateward.machines.provisioning.events import Reading, UsageReported
from stateward.machines.tables import Row, Table

_TABLE = Table({name: [name] for name in Reading.model_fields}, needs=[["time"], ["load"]])


def read_usage(path: Path) -> UsageReported:
    """CSV, a JSON array or JSON Lines. Raises `ValueError` at the first bad row, since a gap would mislead."""
    try:
        rows = list(_TABLE.rows([path.read_bytes()]))
    except OSError as error:
        raise ValueError(f"{error.strerror}. Check the path.") from None
    if not rows:
        raise ValueError(f"it holds no readings. {_TABLE.requirement}")
    return UsageReported(readings=tuple(map(_reading, rows)))


def _reading(row: Row) -> Reading:
    if row.problem:
        raise ValueError(f"{row.location}: {row.problem}")
    try:
        return Reading.model_validate(row.cells)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{row.location}, {first['loc'][0]}: {first['msg']}. {_TABLE.requirement}") from None
