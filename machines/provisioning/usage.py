"""Reading a file of usage history."""

from collections import Counter

from stateward.machines.notation import TIME_COLUMNS, Notation
from stateward.machines.provisioning.events import Reading, UsageReported
from stateward.machines.tables import Table

_COLUMNS = {
    "load": ["load", "totalload|load(req.*|[rq]ps|percent)", "usage|requests(persecond)?|[rq]ps"],
    "latency": ["latencyms", "latency(milliseconds)?", "responsetimems"],
    "latency_s": ["latencys(ec|econds)?"],
}
_TABLE = Table(_COLUMNS | TIME_COLUMNS, [["time", "date"], ["load"]], "It needs the columns time and load.")


def read_usage(source: str, notation: Notation) -> UsageReported:
    """Raises `ValueError` at the first bad row, since a gap would mislead."""
    rows = [notation.observe(row) for row in _TABLE.rows(source) if "Total" not in row.cells.values()]
    rows_by_date, readings = Counter(row.cells.get("date") for row in rows), []
    # Among percentages, a bare 0.5 could be 0.5% or 50%.
    unit = "%" if any("%" in row.cells.get("load", "") for row in rows) else "|req/s|[rq]ps"
    for row in rows:
        try:
            if rows_by_date[row.cells.get("date")] > 1:  # or they would all be at midnight
                row.need("time")
            load, latency = notation.number(row, "load", unit), None
            if "latency" in row.cells:
                latency = notation.number(row, "latency", "|ms")
            elif "latency_s" in row.cells:
                latency = notation.number(row, "latency_s", "|s") * 1000
            readings.append(Reading(time=notation.time(row, whole_days=True), load=load, latency_ms=latency))
        except ValueError as error:
            raise ValueError(f"{row.location}: {error}") from None
    if not readings:
        raise ValueError(f"it holds no readings. {_TABLE.advice}")
    return UsageReported(readings=tuple(readings))
