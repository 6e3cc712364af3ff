"""Reading a file of usage history."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stateward.machines.provisioning.events import Reading, UsageReported

_SHAPE = "It needs the columns time and load, and may have latency_ms."


def read_usage(path: Path) -> UsageReported:
    """CSV, a JSON array or JSON Lines. Raises `ValueError` at the first bad row, since a gap would mislead."""
    try:
        raw = path.read_bytes()
        rows = _rows(raw.decode(json.detect_encoding(raw)).strip())
    except OSError as error:
        raise ValueError(f"{error.strerror}. Check the path.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"it is not CSV or JSON ({error}).") from None
    if not rows:
        raise ValueError(f"it holds no readings. {_SHAPE}")
    return UsageReported(readings=tuple(_reading(row, number) for number, row in enumerate(rows, 1)))


def _rows(text: str) -> list[Any]:
    if text.startswith("["):
        return list(json.loads(text))
    if text.startswith("{"):
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
    return [row for row in rows if any(str(cell or "").strip() for cell in row.values())]


def _reading(row: Any, number: int) -> Reading:
    if not isinstance(row, dict) or None in row:
        raise ValueError(f"reading {number} does not fit the header. {_SHAPE}")
    cells = {
        name.strip().lower(): cell.strip() if isinstance(cell, str) else cell for name, cell in row.items()
    }
    try:
        return Reading.model_validate({name: cell for name, cell in cells.items() if cell != ""})
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"reading {number}, {first['loc'][0]}: {first['msg']}. {_SHAPE}") from None
