"""Readings from a file, or from standard input as they arrive."""

import re
import sys
from collections.abc import Iterator
from datetime import UTC, tzinfo
from pathlib import Path

from stateward.engine import BadInput, Input
from stateward.machines.fleets.events import Offline, Online, Reading, identity
from stateward.machines.fleets.times import AmbiguousDate, Order, TimeParser, zone
from stateward.machines.tables import Row, Table

_COLUMNS = {
    "device": ("device", "device id", "device name", "hostname", "host", "sensor", "sensor id", "name", "id"),
    "time": ("time", "timestamp", "at", "datetime", "ts"),
    "utc": ("time utc", "timestamp utc", "datetime utc"),
    "date": ("date", "day"),
    "zone": ("time zone", "tz"),
    "status": ("status", "state", "event"),
    "online": ("online", "is online"),
}
_TABLE = Table(_COLUMNS, needs=[["device"], ["time", "utc", "date"], ["status", "online"]])
_ONLINE, _OFFLINE = ("online", "up", "connected", "ok"), ("offline", "down", "disconnected", "unreachable")
# Accepted only in a column headed "online". In a "status" column, 0 could mean either.
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_MAX_BAD_ROWS = 20


def read(source: str, local: tzinfo, order: Order | None) -> Iterator[Input | BadInput]:
    name, times = "standard input" if source == "-" else source, TimeParser(order)
    try:
        if source == "-" and not sys.stdin.seekable():
            yield from _read_live(name, times, local)
        else:
            raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
            yield from _read_whole(name, raw, times, local)
    except OSError as error:
        yield BadInput(f"{name}: {error.strerror}. Give a CSV or JSON Lines file, or - for standard input.")
    except ValueError as error:
        yield BadInput(f"{name}: {error}")


def _read_whole(name: str, raw: bytes, times: TimeParser, local: tzinfo) -> list[Input | BadInput]:
    """Return the readings sorted by time. One ambiguous date puts that order in doubt, so it rejects the file."""
    rows, readings, bad = list(_TABLE.rows([raw])), [], []
    for row in rows:
        times.observe(_time_text(row))
    for row in rows:
        try:
            readings.append(_reading(row, times, local))
        except AmbiguousDate as error:
            return [BadInput(f"{name}, {row.location}: {error} Nothing in this file was acted on.")]
        except ValueError as error:
            bad.append(BadInput(f"{name}, {row.location}: {error}"))
    if len(bad) > _MAX_BAD_ROWS + 1:
        bad[_MAX_BAD_ROWS:] = [BadInput(f"{name}: {len(bad) - _MAX_BAD_ROWS:,} more rows are bad.")]
    return [*bad, *map(_input, sorted(readings, key=lambda reading: reading.at))]


def _read_live(name: str, times: TimeParser, local: tzinfo) -> Iterator[Input | BadInput]:
    # Unbuffered, since Python aborts at exit if a thread is still waiting inside the buffer.
    pipe = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    for row in _TABLE.rows(iter(lambda: pipe.read(65_536), b""), live=True):
        times.observe(_time_text(row))
        try:
            yield _input(_reading(row, times, local))
        except ValueError as error:
            yield BadInput(f"{name}, {row.location}: {error}")


def _input(reading: Reading) -> Input:
    key = f"{type(reading).__name__} {reading.at.isoformat()}"
    return Input(reading, id=f"device-{identity(reading.device)}", send=True, key=key)


def _time_text(row: Row) -> str:
    date, time = row.cells.get("date", ""), row.cells.get("utc") or row.cells.get("time", "")
    has_date = time.isdigit() or sum(map(str.isdigit, time.partition(":")[0])) > 2
    return time if has_date else f"{date} {time}".strip()


def _reading(row: Row, times: TimeParser, local: tzinfo) -> Reading:
    if row.problem:
        raise ValueError(row.problem)
    cells, time = row.cells, _time_text(row)
    device, status = cells.get("device", ""), cells.get("status") or cells.get("online", "")
    if empty := [name for name, cell in (("device", device), ("time", time), ("status", status)) if not cell]:
        raise ValueError(f"it has no {' or '.join(empty)}. Fill that in, or remove the row.")
    device = " ".join(device.split())
    if len(device) > 200 or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", device) or not identity(device):
        raise ValueError(f"the device {device[:60]!r} needs a name of up to 200 printable characters.")
    word = "".join(filter(str.isalnum, identity(status)))
    if word not in _ONLINE + _OFFLINE + (() if "status" in cells else _YES + _NO):
        raise ValueError(f"the status {status[:60]!r} is not known. Write online or offline.")
    local = UTC if "utc" in cells else zone(cells["zone"]) if "zone" in cells else local
    kind = Online if word in _ONLINE + _YES else Offline
    return kind(device=device, at=times.parse(time, local))
