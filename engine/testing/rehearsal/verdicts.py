"""The verdicts that a check could have given in place of its own.

None of them passes work that the check has failed, or has a score where the check gave none. So no variation leads
wrong work to `passed`, or gives the user's code a verdict of a shape that it never meets.
"""

from stateward.engine.core.verdicts import Verdict

FAIL, REPEAT, STALL, RISE = VERDICT_FAULTS = ("fail", "repeat", "stall", "rise")


def faults_for(found: Verdict) -> tuple[str, ...]:
    return (FAIL, REPEAT, STALL) if found.score is None else VERDICT_FAULTS


def varied(found: Verdict, what: str, earlier: list[Verdict]) -> tuple[Verdict, bool | None]:
    """The verdict, and whether the result counts as one that was given before. With None it is compared."""
    score = found.score
    if score is not None:
        last = earlier[-1].score if earlier else None
        if last is not None and what in (REPEAT, STALL):
            score = last
        elif last is not None and what == RISE and last < score:
            score = (last + score) / 2
        elif found.ok or what == RISE:
            score = score / 2 if score > 0 else score - 1
    feedback = found.feedback if found.feedback and not found.ok else "It did not pass, in rehearsal."
    verdict = found.model_copy(update={"ok": False, "feedback": feedback, "score": score})
    return verdict, None if what == FAIL else what == REPEAT and bool(earlier)
