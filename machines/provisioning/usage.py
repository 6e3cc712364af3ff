"""Reading a file of usage history."""

from datetime import datetime

from stateward.machines.notation import TIME_COLUMNS, Notation
from stateward.machines.provisioning.events import Reading, UsageReported
from stateward.machines.tables import Table

_COLUMNS = {
    "load": ["load", "totalload|load(req.*|[rq]ps|percent)", "usage|requests(persecond)?|[rq]ps"],
    "latency": ["latencyms", "latency(milliseconds)?", "responsetimems"],
    "latency_s": ["latencys(ec|econds)?"],
}
_TABLE = Table(_COLUMNS | TIME_COLUMNS, needs=[["time", "date"], ["load"]])


def read_usage(source: str, notation: Notation) -> UsageReported:
    """Raises `ValueError` at the first bad row, since a gap would mislead."""
    rows, readings = list(notation.observe(_TABLE.rows(source))), []
    has_times = any("time" in row.cells for row in rows)
    loads: dict[datetime, float] = {}
    # Among percentages, a bare 0.5 could be 0.5% or 50%.
    unit = "%" if any("%" in row.cells.get("load", "") for row in rows) else "|req/s|[rq]ps"
    for row in rows:
        try:
            time = notation.time(row, whole_days="time" in row.cells or not has_times)
            load, latency = notation.number(row, "load", unit), None
            if "latency" in row.cells:
                latency = notation.number(row, "latency", "|ms")
            elif "latency_s" in row.cells:
                latency = notation.number(row, "latency_s", "|s") * 1000
            if loads.setdefault(time, load) != load:
                raise ValueError(
                    f"an earlier row has another load for {time:%Y-%m-%d %H:%M:%S} UTC. "
                    f"Give one row for each time, with the total over all servers.{row.ignored}"
                )
            readings.append(Reading(time=time, load=load, latency_ms=latency))
        except ValueError as error:
            raise ValueError(f"{row.location}: {error}") from None
    if not readings:
        raise ValueError("it holds no readings. It needs the columns time and load.")
    return UsageReported(readings=tuple(readings))
