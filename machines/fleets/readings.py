"""Readings from a file, or from standard input as they arrive."""

import re
import sys
from collections.abc import Iterator
from datetime import UTC, tzinfo
from pathlib import Path

from stateward.engine import BadInput, Input
from stateward.machines.fleets.events import Offline, Online, Reading, identity
from stateward.machines.fleets.times import Ambiguous, Order, Times, zone
from stateward.machines.tables import Row, Table

_TABLE = Table(
    {
        "device": (
            "device",
            "device id",
            "device name",
            "hostname",
            "host",
            "sensor",
            "sensor id",
            "name",
            "id",
        ),
        "time": ("time", "timestamp", "at", "datetime", "ts"),
        "utc": ("time utc", "timestamp utc", "datetime utc"),
        "date": ("date", "day"),
        "zone": ("time zone", "tz"),
        "status": ("status", "state", "event"),
        "online": ("online", "is online"),
    },
    needs=[["device"], ["time", "utc", "date"], ["status", "online"]],
)
_STATUSES: dict[str, type[Reading]] = {
    **dict.fromkeys(("online", "up", "connected", "ok"), Online),
    **dict.fromkeys(("offline", "down", "disconnected", "unreachable"), Offline),
}
# Only under the heading "online": a status of 0 means success as often as not.
_ANSWERS = (
    _STATUSES | dict.fromkeys(("true", "yes", "1"), Online) | dict.fromkeys(("false", "no", "0"), Offline)
)
_MOST_COMPLAINTS = 20


def read(source: str, local: tzinfo, order: Order | None) -> Iterator[Input | BadInput]:
    name, times = "standard input" if source == "-" else source, Times(order)
    try:
        if source != "-":
            yield from _whole(name, Path(source).read_bytes(), times, local)
        elif sys.stdin.seekable():
            yield from _whole(name, sys.stdin.buffer.read(), times, local)
        else:
            yield from _live(name, times, local)
    except OSError as error:
        yield BadInput(f"{name}: {error.strerror}. Give a CSV or JSON Lines file, or - for standard input.")
    except ValueError as error:
        yield BadInput(f"{name}: {error}")


def _whole(name: str, raw: bytes, times: Times, local: tzinfo) -> list[Input | BadInput]:
    """In order of time. One ambiguous date puts the order of all in doubt, so then none is given."""
    rows, readings, bad = list(_TABLE.rows([raw])), [], []
    for row in rows:
        times.learn(_time(row))
    for row in rows:
        try:
            readings.append(_reading(row, times, local))
        except Ambiguous as error:
            return [BadInput(f"{name}, {row.place}: {error} Nothing in this file was acted on.")]
        except ValueError as error:
            bad.append(BadInput(f"{name}, {row.place}: {error}"))
    if len(bad) > _MOST_COMPLAINTS + 1:
        bad[_MOST_COMPLAINTS:] = [BadInput(f"{name}: {len(bad) - _MOST_COMPLAINTS:,} more rows are bad.")]
    return [*bad, *map(_input, sorted(readings, key=lambda reading: reading.at))]


def _live(name: str, times: Times, local: tzinfo) -> Iterator[Input | BadInput]:
    # Unbuffered, since Python aborts at exit if a thread is still waiting inside the buffer.
    pipe = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    for row in _TABLE.rows(iter(lambda: pipe.read(65_536), b""), live=True):
        times.learn(_time(row))
        try:
            yield _input(_reading(row, times, local))
        except ValueError as error:
            yield BadInput(f"{name}, {row.place}: {error}")


def _input(reading: Reading) -> Input:
    key = f"{type(reading).__name__} {reading.at.isoformat()}"
    return Input(reading, id=f"device-{identity(reading.device)}", send=True, key=key)


def _time(row: Row) -> str:
    date, time = row.cells.get("date", ""), row.cells.get("utc") or row.cells.get("time", "")
    has_date = time.isdigit() or sum(map(str.isdigit, time.partition(":")[0])) > 2
    return time if has_date else f"{date} {time}".strip()


def _reading(row: Row, times: Times, local: tzinfo) -> Reading:
    if row.problem:
        raise ValueError(row.problem)
    cells, time = row.cells, _time(row)
    device, status = cells.get("device", ""), cells.get("status") or cells.get("online", "")
    if empty := [name for name, cell in (("device", device), ("time", time), ("status", status)) if not cell]:
        raise ValueError(f"it has no {' or '.join(empty)}. Fill that in, or remove the row.")
    device = " ".join(device.split())
    if len(device) > 200 or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", device) or not identity(device):
        raise ValueError(f"the device {device[:60]!r} needs a name of up to 200 printable characters.")
    kind = (_STATUSES if "status" in cells else _ANSWERS).get("".join(filter(str.isalnum, identity(status))))
    if kind is None:
        raise ValueError(f"the status {status[:60]!r} is not known. Write online or offline.")
    local = UTC if "utc" in cells else zone(cells["zone"]) if "zone" in cells else local
    return kind(device=device, at=times.read(time, local))
