"""Comparing attempts: which is the best, and whether another is worth making."""

from collections.abc import Sequence

from stateward.engine.core.events import Event
from stateward.engine.core.joins import Joined
from stateward.engine.core.rounds import Attempt
from stateward.engine.core.verdicts import Stop


def best_of(attempts: Sequence[Attempt]) -> int:
    """The index of the first attempt with the highest score. If none has a score, that of the last."""
    scores = {
        index: score for index, each in enumerate(attempts) if (score := each.verdict.score) is not None
    }
    return max(scores, key=scores.__getitem__, default=len(attempts) - 1)


def lack_of_progress(
    attempts: Sequence[Attempt], patience: int | None, is_same: bool | None = None
) -> Stop | None:
    """Why the last attempt shows that the work is getting no better, if it does.

    `is_same` says whether its result has been given before. With None the results are compared.
    """
    best, (*earlier, last) = best_of(attempts), attempts
    has_risen = last.verdict.score is not None and best == len(earlier)
    if is_same is None:
        is_same = any(_same(each.result, last.result) for each in earlier)
    if is_same and not has_risen:
        return "same_result"
    scored_since = sum(each.verdict.score is not None for each in attempts[best + 1 :])
    return "no_progress" if patience is not None and scored_since >= patience else None


def _same(one: Event, other: Event) -> bool:
    if isinstance(one, Joined) and isinstance(other, Joined):  # each attempt's children have new ids
        ends = [
            [(child.status, child.type, child.payload) for child in each.children] for each in (one, other)
        ]
        return ends[0] == ends[1]
    # An event with no fields only says that the work is done. What was made is elsewhere, and may differ.
    return bool(type(one).model_fields) and one == other
