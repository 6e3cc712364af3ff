import itertools
import random

from stateward.engine.correction.history import WEEK, History, Sample


def test_a_weeks_history_stays_small_and_loses_no_count():
    dice, history = random.Random(1), History()
    samples = [Sample(n * 60.0, dice.random() > 0.1, dice.uniform(0.1, 0.3)) for n in range(11_000)]
    for start in range(0, len(samples), 500):
        history.add(samples[start : start + 500])
    assert len(history.model_dump_json()) < 60_000
    end = samples[-1].time
    assert WEEK / 60 <= history.since(0).calls <= (WEEK + 3600) / 60
    last_hour = [sample for sample in samples if sample.time >= end - 3600]
    window = history.since(end - 3600)
    assert (window.calls, window.failures) == (len(last_hour), sum(not s.ok for s in last_hour))
    assert sum(not sample.ok for sample in window.samples()) == window.failures


def test_old_calls_are_plotted_over_their_whole_period_and_failures_at_their_times():
    history = History()
    history.add(Sample(n * 10.0, not 100 <= n < 110, 0.1) for n in range(1_080))
    samples = sorted(history.since(0).samples())
    assert len(samples) == 1_080
    assert max(later.time - sample.time for sample, later in itertools.pairwise(samples)) < 15
    assert [sample.time for sample in samples if not sample.ok] == [n * 10.0 for n in range(100, 110)]
