"""The health of dependencies over time, as a plot."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from stateward.diagrams import labels, svg
from stateward.diagrams.formats import Format, Options
from stateward.diagrams.picture import Picture
from stateward.diagrams.themes import Theme, ThemeName, theme_named

_LEFT, _WIDTH, _RIGHT = 72, 600, 36
_HEAD, _LATENCY, _STRIP, _PANEL = 58, 64, 18, 138
_BUCKETS = 100
_DAY = 86400
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)


@dataclass
class _Dependency:
    calls: list[tuple[float, bool, float | None]] = field(default_factory=list)
    outages: list[tuple[float, float | None]] = field(default_factory=list)


@dataclass(frozen=True)
class _Axis:
    start: float
    end: float

    def x(self, time: float) -> float:
        return round(_LEFT + _WIDTH * (time - self.start) / (self.end - self.start), 1)

    def ticks(self) -> Iterator[tuple[float, str]]:
        least = (self.end - self.start) / 7
        step = next((tick for tick in _TICKS if tick >= least), math.ceil(least / _DAY) * _DAY)
        for number in range(math.ceil(self.start / step), math.floor(self.end / step) + 1):
            shape = "%H:%M:%S" if step < 60 else "%H:%M" if number * step % _DAY else "%Y-%m-%d"
            yield self.x(number * step), _clock(number * step, shape)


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
    found: dict[str, _Dependency] = defaultdict(_Dependency)
    for when, name, ok, seconds in samples:
        found[name].calls.append((when, ok, seconds))
    for name, opened, closed in outages:
        found[name].outages.append((opened, closed))
    times = [call[0] for one in found.values() for call in one.calls]
    times += [time for one in found.values() for outage in one.outages for time in outage if time is not None]
    axis = _Axis(min(times, default=0), max(max(times, default=0), min(times, default=0) + 1))
    period = " to ".join(_clock(time, "%Y-%m-%d %H:%M:%S") for time in (axis.start, axis.end))
    summary = f"{period} UTC" if found else "no samples yet"

    def draw(format: Format, options: Options) -> bytes:
        colours = theme_named(options["theme"])
        parts = [
            svg.text(18, 30, "Health", colours.ink, 17, bold=True),
            svg.text(18, 45, summary, colours.muted, 10),
        ]
        for number, name in enumerate(sorted(found)):
            panel = "".join(_panel(name, found[name], axis, colours))
            parts.append(
                f'<g class="dependency" transform="translate(0 {_HEAD + number * _PANEL})">{panel}</g>'
            )
        height = _HEAD + len(found) * _PANEL
        if found:
            parts += (
                svg.text(x, height + 2, label, colours.muted, 10, anchor="middle")
                for x, label in axis.ticks()
            )
            height += 18
        if found and options.get("legend", True):
            parts += _legend(height + 12, colours)
            height += 28
        plot = svg.Drawing("\n".join(parts), _LEFT + _WIDTH + _RIGHT, height)
        return svg.frame(plot, f"Health, {summary}", colours).encode()

    return Picture(f"health, {summary}", draw, ["svg"], {"theme": theme})


def _clock(time: float, shape: str) -> str:
    return datetime.fromtimestamp(time, UTC).strftime(shape)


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
    labels = ("median time", "slowest", "share ok", "share failed", "breaker open")
    for number, (label, colour) in enumerate(zip(labels, _fills(theme).values(), strict=True)):
        yield _bar("key", _LEFT + 104 * number, y - 9, 10, 10, colour)
        yield svg.text(_LEFT + 104 * number + 15, y, label, theme.muted, 10)


def _panel(name: str, one: _Dependency, axis: _Axis, theme: Theme) -> Iterator[str]:
    fills, top = _fills(theme), 32
    floor = top + _LATENCY
    timed = [seconds for _, _, seconds in one.calls if seconds is not None]
    spans = [(opened, axis.end if closed is None else closed) for opened, closed in one.outages]
    facts = [labels.count(len(one.calls), "call")]
    if one.calls:
        facts.append(f"{labels.share(sum(ok for _, ok, _ in one.calls), len(one.calls))} ok")
    if timed:
        facts.append(f"median {labels.duration(statistics.median(timed))}")
    if spans:
        still = " so far" * any(closed is None for _, closed in one.outages)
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
    for time, ok, seconds in one.calls:
        buckets[min(_BUCKETS - 1, int((axis.x(time) - _LEFT) / size))].append((ok, seconds))
    for index, calls in sorted(buckets.items()):
        x = _LEFT + index * size + 0.5
        if took := [seconds / ceiling * _LATENCY for _, seconds in calls if seconds is not None]:
            yield _bar("slowest", x, floor - max(took), size - 1, max(took), fills["slowest"])
            yield _bar("median", x, floor - statistics.median(took) - 1, size - 1, 2, fills["median"])
        share = sum(not ok for ok, _ in calls) / len(calls)
        yield _bar("ok", x, floor + 6, size - 1, _STRIP, fills["ok"])
        if share:  # one failure among thousands must still show
            yield _bar("failed", x, floor + 6, size - 1, max(2, share * _STRIP), fills["failed"])
