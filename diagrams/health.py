"""The health of dependencies over time, as a plot."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from stateward.diagrams import labels, svg
from stateward.diagrams.formats import Format, Options
from stateward.diagrams.picture import Picture
from stateward.diagrams.themes import Theme, ThemeName, theme_named

_LEFT, _WIDTH, _RIGHT = 72, 600, 36
_HEAD, _LATENCY, _STRIP, _PANEL = 58, 64, 18, 138
_BUCKETS = 100
_DAY = 86400
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)


_Call = tuple[float, bool, float | None]  # when, whether it succeeded, and the seconds taken
_Outage = tuple[float, float | None]  # when the breaker opened, and when it closed


class _Axis(NamedTuple):
    """The time axis, which all panels share."""

    start: float
    end: float

    def x(self, time: float) -> float:
        return round(_LEFT + _WIDTH * (time - self.start) / (self.end - self.start), 1)

    def ticks(self) -> Iterator[tuple[float, str]]:
        least = (self.end - self.start) / 7
        step = next((tick for tick in _TICKS if tick >= least), math.ceil(least / _DAY) * _DAY)
        for number in range(math.ceil(self.start / step), math.floor(self.end / step) + 1):
            pattern = "%H:%M:%S" if step < 60 else "%H:%M" if number * step % _DAY else "%Y-%m-%d"
            yield self.x(number * step), _format_time(number * step, pattern)


def health_plot(
    samples: Iterable[tuple[float, str, bool, float | None]],
    *,
    outages: Iterable[tuple[str, float, float | None]] = (),
    theme: ThemeName = "light",
) -> Picture:
    """See when each dependency was slow, failing or cut off.

    A sample is (time, dependency, ok, seconds taken or None). An outage is a time for which a breaker was
    open: (dependency, opened, closed or None). Times are seconds since 1970.
    """
    calls: dict[str, list[_Call]] = defaultdict(list)
    periods: dict[str, list[_Outage]] = defaultdict(list)
    times = []
    for when, name, ok, seconds in samples:
        calls[name].append((when, ok, seconds))
        times.append(when)
    for name, opened, closed in outages:
        periods[name].append((opened, closed))
        times += [opened] if closed is None else [opened, closed]
    names = sorted(calls | periods)
    start = min(times, default=0)
    axis = _Axis(start, max([start + 1, *times]))
    period = " to ".join(_format_time(time, "%Y-%m-%d %H:%M:%S") for time in axis)
    summary = f"{period} UTC" if names else "no samples yet"

    def draw(format: Format, options: Options) -> bytes:
        colours = theme_named(options["theme"])
        parts = [svg.text(18, 30, "Health", colours.ink, 17, bold=True)]
        parts.append(svg.text(18, 45, summary, colours.muted, 10))
        height = _HEAD
        for name in names:
            panel = "".join(_panel(name, calls[name], periods[name], axis, colours))
            parts.append(f'<g class="dependency" transform="translate(0 {height})">{panel}</g>')
            height += _PANEL
        if names:
            for x, label in axis.ticks():
                parts.append(svg.text(x, height + 2, label, colours.muted, 10, anchor="middle"))
            height += 18
            if options.get("legend", True):
                parts += _legend(height + 12, colours)
                height += 28
        plot = svg.Drawing("\n".join(parts), _LEFT + _WIDTH + _RIGHT, height)
        return svg.frame(plot, f"Health, {summary}", colours).encode()

    return Picture(f"health, {summary}", draw, ["svg"], {"theme": theme})


def _format_time(time: float, pattern: str) -> str:
    return datetime.fromtimestamp(time, UTC).strftime(pattern)


def _bar(kind: str, x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect class="{kind}" x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def _fills(theme: Theme) -> dict[str, str]:
    return {
        "median": theme.paints["working"].line,
        "slowest": theme.faded(theme.paints["working"].line, 0.7),
        "ok": theme.faded(theme.paints["done"].line, 0.65),
        "failed": theme.paints["failed"].line,
        "open": theme.faded(theme.paints["retry"].line, 0.78),
    }


def _legend(y: float, theme: Theme) -> Iterator[str]:
    keys = ("median time", "slowest", "share ok", "share failed", "breaker open")
    for number, (label, colour) in enumerate(zip(keys, _fills(theme).values(), strict=True)):
        yield _bar("key", _LEFT + 104 * number, y - 9, 10, 10, colour)
        yield svg.text(_LEFT + 104 * number + 15, y, label, theme.muted, 10)


def _panel(name: str, calls: list[_Call], outages: list[_Outage], axis: _Axis, theme: Theme) -> Iterator[str]:
    fills, top = _fills(theme), 32
    floor = top + _LATENCY
    timed = [seconds for _, _, seconds in calls if seconds is not None]
    spans = [(opened, axis.end if closed is None else closed) for opened, closed in outages]
    facts = [labels.count(len(calls), "call")]
    if calls:
        facts.append(f"{labels.share(sum(ok for _, ok, _ in calls), len(calls))} ok")
    if timed:
        facts.append(f"median {labels.duration(statistics.median(timed))}")
    if spans:
        still = " so far" * any(closed is None for _, closed in outages)
        facts.append(f"breaker open {labels.duration(sum(end - start for start, end in spans))}{still}")
    yield svg.text(_LEFT, 22, labels.clip(name, 30), theme.ink, 13, bold=True)
    yield svg.text(_LEFT + _WIDTH, 22, " · ".join(facts), theme.muted, 10, anchor="end")

    for start, end in spans:
        width = max(2, axis.x(end) - axis.x(start))
        yield _bar("open", axis.x(start), top, width, _LATENCY + 6 + _STRIP, fills["open"])
    grid = "".join(f"M{x:g},{top}V{floor}" for x, _ in axis.ticks())
    grid += f"M{_LEFT},{top}h{_WIDTH}M{_LEFT},{floor}h{_WIDTH}"
    yield f'<path d="{grid}" stroke="{theme.rule}" stroke-width="0.6"/>'
    ceiling = max(timed, default=0) or 1
    scale = [(top + 4, labels.duration(ceiling)), (floor + 2, "0")] if timed else []
    for y, label in [*scale, (floor + 19, "calls")]:
        yield svg.text(_LEFT - 8, y, label, theme.muted, 10, anchor="end")

    size = _WIDTH / _BUCKETS
    buckets = defaultdict(list)
    for time, ok, seconds in calls:
        buckets[min(_BUCKETS - 1, int((axis.x(time) - _LEFT) / size))].append((ok, seconds))
    for index, bucket in sorted(buckets.items()):
        x = _LEFT + index * size + 0.5
        if took := [seconds / ceiling * _LATENCY for _, seconds in bucket if seconds is not None]:
            yield _bar("slowest", x, floor - max(took), size - 1, max(took), fills["slowest"])
            yield _bar("median", x, floor - statistics.median(took) - 1, size - 1, 2, fills["median"])
        share = sum(not ok for ok, _ in bucket) / len(bucket)
        yield _bar("ok", x, floor + 6, size - 1, _STRIP, fills["ok"])
        if share:  # one failure among thousands must still show
            yield _bar("failed", x, floor + 6, size - 1, max(2, share * _STRIP), fills["failed"])
