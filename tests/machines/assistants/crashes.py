"""The crashes of a rehearsal, without its other faults, which take most of its time."""

from stateward.engine.testing.rehearsal.trial import play


def breaches_after_a_crash(scenario):
    """By script: what a crash on either side of any write breaks."""
    crashes = [fault for fault in play(scenario, ()).candidates if fault.site.point == "record"]
    assert len(crashes) > 10
    trials = (play(scenario, (crash,)).trial for crash in crashes)
    return {trial.script: trial.broken for trial in trials if trial.broken}
