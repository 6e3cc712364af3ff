"""From one exception to its kind.

The rule: `transient` only if nothing took effect or the request only reads. In doubt it is `unknown`.
"""

from pydantic import ValidationError

from stateward.engine.core.errors import NotStorable, StatewardError
from stateward.engine.correction.diagnosis import codes, prior_requests
from stateward.engine.correction.diagnosis.kinds import BUG, CUT_OFF, NO_CONNECTION, TIMED_OUT, Diagnosis
from stateward.engine.correction.diagnosis.libraries import BEFORE_SENDING, RULES, WRAPPERS, Rule
from stateward.engine.correction.diagnosis.stated import stated_kind
from stateward.engine.correction.diagnosis.trace import Trace, package_of

_TIMEOUT_NAMES = ("Timeout", "TimeoutError", "TimeoutException", "TimeoutExpired")


def diagnose(error: BaseException) -> Diagnosis | None:
    """What the exception means, or None if it says nothing itself, as a program's own wrapper does not."""
    if isinstance(error, StatewardError):
        return Diagnosis("bug", "not_storable") if isinstance(error, NotStorable) else BUG
    if stated := stated_kind(error):
        return stated
    if isinstance(error, ValidationError):
        return Diagnosis("invalid")
    if not (_meaning(error) or _look_up(WRAPPERS, error)):
        return None
    trace = Trace(error)
    found = _last_try(trace)
    if found.stated:
        return found
    if prior_requests.only_reads(trace):
        if found.code == "http_303":
            return found._replace(kind="permanent")
        return found._replace(kind="transient") if found.kind == "unknown" else found
    if found.kind in ("transient", "permanent"):
        if prior_requests.was_redirected(trace) or prior_requests.was_sent_before(trace, _is_lost_reply):
            return found._replace(kind="unknown")
    return found


def _last_try(trace: Trace) -> Diagnosis:
    """What became of the last request that the library made."""
    if any(type(error).__name__ == "SSLCertVerificationError" for error in trace.errors):
        return Diagnosis("permanent", "certificate")
    outer, *inner = trace.errors
    found = _meaning(outer) or next(filter(None, (stated_kind(e) or _meaning(e) for e in inner)), None)
    if found is None:
        wrappers = [each for error in trace.errors if (each := _look_up(WRAPPERS, error))]
        doubtful = (each for each in (TIMED_OUT, CUT_OFF) if each in wrappers)
        found = next(doubtful, wrappers[0] if wrappers else CUT_OFF)
    if found in (TIMED_OUT, CUT_OFF):
        if any(trace.ran(packages, names) for packages, names in BEFORE_SENDING.items()):
            return NO_CONNECTION
    return found


def _is_lost_reply(error: BaseException) -> bool:
    return _last_try(Trace(error)).kind == "unknown"


def _meaning(error: BaseException) -> Diagnosis | None:
    """What the exception says by its class or its code, without looking inside it."""
    found = _look_up(RULES, error) or codes.sqlstate(error)
    if found or _look_up(WRAPPERS, error):
        return found
    # It is from a library that has no rules, so all there is to go by is a status or the name of its class.
    if found := codes.http_status(error):
        return found
    return TIMED_OUT if any(base.__name__.endswith(_TIMEOUT_NAMES) for base in type(error).__mro__) else None


def _look_up(table: dict[tuple[str, str], Rule], error: BaseException) -> Diagnosis | None:
    for base in type(error).__mro__:
        rule = table.get((package_of(base), base.__name__)) or table.get(("*", base.__name__))
        if found := rule(error) if callable(rule) else rule:
            return found
    return None
