"""Readings from a file, or from standard input as they arrive."""

import re
import sys
from collections import Counter
from collections.abc import Iterator

from stateward.engine import BadInput, Input
from stateward.machines.fleets.events import Offline, Online, Reading, identity
from stateward.machines.notation import TIME_COLUMNS, Ambiguous, Notation
from stateward.machines.tables import Row, Table

_NAME_HEADINGS = ["device", "deviceid", "devicename", "hostname", "host", "sensor", "sensorid", "name"]
_COLUMNS = {
    "device": [*_NAME_HEADINGS, "id"],
    "name": _NAME_HEADINGS,
    "status": ["status", "state", "event"],
    "online": ["online", "isonline"],
}
_TABLE = Table(_COLUMNS | TIME_COLUMNS, needs=[["device"], ["time", "date"], ["status", "online"]])
_ONLINE, _OFFLINE = ("online", "up", "connected", "ok"), ("offline", "down", "disconnected", "unreachable")
# Accepted only in a column headed "online". In a "status" column, 0 could mean either.
_YES, _NO = ("true", "t", "yes", "1"), ("false", "f", "no", "0")
_ROW_ID = re.compile(r"\d+|\w{8}(-\w{4}){3}-\w{12}")
_MAX_BAD_ROWS = 20


def read(source: str, notation: Notation) -> Iterator[Input | BadInput]:
    """A pipe is taken as it comes. A file is sorted by time, so one ambiguous date rejects all of it."""
    name, readings, bad = "standard input" if source == "-" else source, [], []
    try:
        live = source == "-" and not sys.stdin.seekable()
        rows = notation.observe(_TABLE.rows(source, live=live))
        for row in rows if live else _without_row_ids(list(rows)):
            try:
                readings.append(_reading(row, notation))
            except ValueError as error:
                bad.append(BadInput(f"{name}, {row.location}: {error}"))
                if isinstance(error, Ambiguous) and not live:
                    yield BadInput(f"{bad[-1].message} Nothing in this file was acted on.")
                    return
            if live:
                yield bad.pop() if bad else _input(readings.pop())
    except ValueError as error:
        yield BadInput(f"{name}: {error}")
    if len(bad) > _MAX_BAD_ROWS + 1:
        bad[_MAX_BAD_ROWS:] = [BadInput(f"{name}: {len(bad) - _MAX_BAD_ROWS:,} more rows are bad.")]
    yield from bad
    yield from map(_input, sorted(readings, key=lambda reading: reading.at))


def _without_row_ids(rows: list[Row]) -> list[Row]:
    """Refuse an "id" that may be the row's own: a number or UUID that never repeats, beside a likelier name."""
    ids = [row.cells["device"] for row in rows if "device" in row.cells and "name" not in row.cells]
    if ids and len(set(ids)) == len(ids) and all(map(_ROW_ID.fullmatch, ids)):
        for (heading, cell), count in Counter(cell for row in rows for cell in row.others.items()).items():
            if count > 1 or any(map(str.isalpha, cell)):
                raise ValueError(
                    f"no id comes twice, so the device could be in 'id' or in {heading[:60]!r}. "
                    "Rename the right column to device. Nothing in this file was acted on."
                )
    return rows


def _input(reading: Reading) -> Input:
    key = f"{type(reading).__name__} {reading.at.isoformat()}"
    return Input(reading, id=f"device-{identity(reading.device)}", send=True, key=key)


def _reading(row: Row, notation: Notation) -> Reading:
    device = " ".join(row.need("device").split())
    status = row.cells.get("status") or row.cells.get("online") or row.need("status")
    if len(device) > 200 or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", device) or not identity(device):
        raise ValueError(f"the device {device[:60]!r} needs a name of up to 200 printable characters.")
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", device):
        raise ValueError(f"a spreadsheet has rounded the device {device!r}. Import that column as text.")
    word = "".join(filter(str.isalnum, identity(status)))
    if word not in _ONLINE + _OFFLINE + (() if "status" in row.cells else _YES + _NO):
        raise ValueError(f"the status {status[:60]!r} is not known. Write online or offline.")
    return (Online if word in _ONLINE + _YES else Offline)(device=device, at=notation.time(row))
