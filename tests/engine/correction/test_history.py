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
