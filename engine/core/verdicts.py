"""`Verdict`: what a check found of one attempt at some work."""

import math
from typing import Any, Literal, Self

from pydantic import field_validator

from stateward.engine.core.events import Event
from stateward.engine.core.text import fix_surrogates

MAX_FEEDBACK = 8_000
"""In characters. Feedback goes into the journal, prompts and pages, and a test run can print any amount."""

Stop = Literal["no_attempts_left", "same_result", "no_progress"]


class Verdict(Event, internal=True):
    """What the check of a `refine` returns: `Verdict(ok=False, feedback=report, score=0.5)`.

    `feedback` is what the next attempt is told. Past 8,000 characters it loses its middle. `score` is optional,
    and higher is better; NaN counts as none. `refine` fills in the other fields as it records the verdict.

    To keep more about an attempt, such as a snapshot of the files that were tested, return a subclass with fields of
    your own. `kept` then finds the verdict on the attempt that won.
    """

    ok: bool
    """Whether the work passed."""
    feedback: str = ""
    """What the next attempt is told. Past 8,000 characters, its middle is left out."""
    score: float | None = None
    """How good the work is, where higher is better. It decides which attempt was best, and whether they are
    improving."""
    state: str = ""
    """The name of the work that was checked."""
    attempt: int = 1
    """Which attempt was checked, from 1."""
    stopped: Stop | None = None
    """Why the work is not tried again, if this was its last attempt and did not pass."""
    best: int | None = None
    """With `stopped`: the number of the best attempt."""

    @classmethod
    def pending(cls, run: Any) -> "Verdict | None":
        """Get the verdict that the current attempt should act on, or None in a first attempt.

        Use it in work that revises its result without `Run.ask`. Do not use `run.log.last(Verdict)` for that, since
        it may be about other work, or an earlier input.

        Args:
            run: The `Run` that the work was given.
        """
        return next((each.pending for each in run.rounds_under_way if each.pending), None)

    @classmethod
    def kept(cls, run: Any) -> Self:
        """Get the verdict on the result that `refine` handed on: the one that passed, or else the best.

        Use it in a state after the loop. Called on a subclass, it looks at the latest `refine` whose check returned
        that class.

        Args:
            run: The `Run` that the state was given.

        Raises:
            LookupError: No such `refine` has passed or given up, or the verdict on its result is of another class.
        """
        ended = sorted(
            (each for each in run.rounds.values() if each.ended_at), key=lambda each: -each.ended_at
        )
        for each in ended:
            verdicts = [attempt.verdict for attempt in each.attempts]
            found = verdicts[(verdicts[-1].best or len(verdicts)) - 1]
            if isinstance(found, cls):
                return found
            if any(isinstance(verdict, cls) for verdict in verdicts):
                raise LookupError(
                    f"the verdict on attempt {found.attempt} of {found.state!r} is a {type(found).__name__}, "
                    f"not a {cls.__name__}. Return the same class from every branch of the check."
                )
        raise LookupError(
            f"no check that returns {cls.__name__} has passed or given up in this run. "
            f"Call {cls.__name__}.kept in a state that follows refine's passed= or degraded=, or a turn's answer."
        )

    @field_validator("feedback", mode="before")
    @classmethod
    def _bounded(cls, text: object) -> object:
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        if not isinstance(text, str):
            return text
        if len(text) > MAX_FEEDBACK:
            half = MAX_FEEDBACK // 2 - 30  # the note takes the rest
            text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
        return fix_surrogates(text)

    @field_validator("score")
    @classmethod
    def _comparable(cls, score: float | None) -> float | None:
        return None if score is None or math.isnan(score) else score
