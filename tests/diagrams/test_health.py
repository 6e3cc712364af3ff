from datetime import UTC, datetime

import pytest

from stateward.diagrams.health import health_plot
from tests.diagrams.readers import groups, texts


def extent(panel, kind):
    bars = [bar for bar in panel.findall("{*}rect") if bar.get("class") == kind]
    return float(bars[0].get("x")), float(bars[-1].get("x")) + float(bars[-1].get("width"))


def test_failures_and_an_open_breaker_lie_at_their_times():
    samples = [(second, "<cloud>", not 250 <= second < 500, 0.08) for second in range(1001)]
    [panel] = groups(health_plot(samples, outages=[("<cloud>", 500, None)]).render(), "dependency")
    assert texts(panel)[:2] == [
        "<cloud>",
        "1,001 calls · 75% ok · median 80 ms · breaker open 8.3 min so far",
    ]
    left, right = extent(panel, "ok")
    assert extent(panel, "failed") == pytest.approx((left + (right - left) / 4, (left + right) / 2), abs=2)
    assert extent(panel, "open") == pytest.approx(((left + right) / 2, right), abs=2)


def test_one_failure_in_many_shows_and_the_plot_stays_small():
    svg = health_plot((second, "db", second != 777, 0.01) for second in range(20_000)).render()
    assert extent(*groups(svg, "dependency"), "failed")
    assert "99.9% ok" in " ".join(texts(svg))
    assert len(svg) < 40_000


def test_no_sample_one_sample_and_untimed_samples_are_plots():
    assert "no samples yet" in texts(health_plot([]).render())
    once = health_plot([(datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp(), "db", False, None)], theme="dark")
    assert {"1 call · 0% ok", "12:00:00"} <= set(texts(once.render()))
