"""What an exception means for the work that raised it."""

from typing import NamedTuple

from stateward.engine.core.errors import FailureKind


class Diagnosis(NamedTuple):
    """The kind of failure that an exception stands for, and the details that go into its `Failed` event."""

    kind: FailureKind
    code: str | None = None
    retry_after: float | None = None
    stated: bool = False
    """The program chose this kind itself, so the engine does not second-guess it."""
    message: str | None = None
    """To show in place of the exception's own."""


BUG = Diagnosis("bug")
NO_CONNECTION = Diagnosis("transient", "no_connection")
TIMED_OUT = Diagnosis("unknown", "timeout")
CUT_OFF = Diagnosis("unknown", "cut_off")
BAD_DATA = Diagnosis("unknown", "bad_data")
TRANSIENT = Diagnosis("transient")
PERMANENT = Diagnosis("permanent")
