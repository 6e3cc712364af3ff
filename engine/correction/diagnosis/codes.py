"""The meanings of the statuses and codes that exceptions carry: HTTP, AWS, SQL, gRPC, SMTP and errno.

Each function gives None for an exception that has no such code.
"""

import errno
import inspect
import re
from http import HTTPStatus
from typing import Any

from stateward.engine.core.errors import FailureKind, describe
from stateward.engine.correction.diagnosis.kinds import BAD_DATA, CUT_OFF, NO_CONNECTION, PERMANENT, Diagnosis
from stateward.engine.correction.diagnosis.trace import HTTPX, MODEL_SDKS, Trace, package_of, read
from stateward.engine.models.statuses import kind_of_status, retry_after

REPLY_LOST_AT_A_GATEWAY = (502, 504, 520, 524)
"""The server behind it may have done the work. The last two are Cloudflare's for the first two."""
_STATUS_PATHS = (
    "response.status_code",
    "status_code",
    "status",
    "http_status",
    "response.status",
    "resp.status",
)

_AWS_TRY_AGAIN = (
    "Throttl|TooManyRequests|ProvisionedThroughputExceeded|RequestLimitExceeded|BandwidthLimitExceeded|SlowDown"
    "|PriorRequestNotComplete|TransactionConflict|^RequestTimeout"
)

# By the whole SQLSTATE, or else its class. Any other is a statement that the server refused.
_SQLSTATES: dict[str, FailureKind] = {
    "08": "unknown",  # the connection broke
    "08001": "transient",  # it could not be made
    "08004": "transient",  # it was turned away
    "25P03": "transient",  # rolled back for idling
    "40": "transient",  # rolled back: a deadlock, or a serialization failure
    "40002": "permanent",  # rolled back by a constraint
    "40003": "unknown",  # the statement's completion is unknown
    "53": "transient",  # the server is short of connections, memory or disk
    "55P03": "transient",  # a lock was not granted
    "57": "unknown",  # the server shut down, perhaps during the commit
    "57014": "transient",  # cancelled, as by statement_timeout
    "57P03": "transient",  # the server is starting
    "58": "unknown",  # an I/O error
    "XX": "unknown",  # an internal error
}
# libpq gives no SQLSTATE for a connection that failed.
_POSTGRES_LOGIN_REFUSED = (
    r"authentication failed|no password supplied|no pg_hba\.conf entry|FATAL: .* does not exist"
    r"|not permitted to log in|certificate verify failed"
)

_SQLITE: dict[str, FailureKind] = {"BUSY": "transient", "LOCKED": "transient", "IOERR": "unknown"}

_GRPC: dict[str, FailureKind] = {
    "UNAVAILABLE": "transient",
    "RESOURCE_EXHAUSTED": "transient",
    "ABORTED": "transient",
    "CANCELLED": "unknown",
    "DATA_LOSS": "unknown",
    "DEADLINE_EXCEEDED": "unknown",
    "INTERNAL": "unknown",
    "UNKNOWN": "unknown",
}
# gRPC gives a server's refusal and a broken connection the same status, so only the wording tells them apart.
_GRPC_NOT_SENT = r"failed to connect to all addresses|DNS resolution failed|errors resolving"
_GRPC_CUT_OFF = (
    r"(?i)stream|socket|connection|transport|channel|broken pipe|cancelling all calls|goaway|keepalive|ping time"
    r"|recvmsg|sendmsg|\bEOF\b|end of TCP|endpoint|handshake|\bSSL|\bTLS|\bTSI_|received message larger"
)

_NETWORK_DOWN = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENOTCONN)
# asyncio, trio and anyio report that several addresses failed as one OSError with no number.
_ALL_ADDRESSES_FAILED = "Multiple exceptions: |all attempts to connect|All connection attempts"


def http_status(error: BaseException, lowest: int = 400) -> Diagnosis | None:
    statuses = [read(error, path) for path in _STATUS_PATHS]
    code = inspect.getattr_static(error, "code", None)  # aiohttp's is a property that warns when it is read
    if isinstance(code, HTTPStatus):
        statuses.append(code)
    status = next((int(each) for each in statuses if isinstance(each, int) and lowest <= each < 600), None)
    if status is None:
        return None
    if isinstance(code, str) and code == "insufficient_quota":  # a 429 that no wait will cure
        return Diagnosis("permanent", "no_quota")
    return _of_status(status, read(error, "response.headers") or read(error, "headers"))


def any_http_status(error: BaseException) -> Diagnosis | None:
    """For the classes that are also raised for a redirect that was not followed."""
    return http_status(error, lowest=100)


def _of_status(status: int, given: Any) -> Diagnosis:
    try:
        headers = {str(name): str(value) for name, value in given.items()}
    except Exception:
        headers = {}
    kind = kind_of_status(status, headers)
    if status == 409:  # model providers ask for a retry, but elsewhere the request conflicts with the facts
        kind = "permanent"
    elif status == 303:  # "See Other" is how a form says that it was accepted
        kind = "unknown"
    if status in REPLY_LOST_AT_A_GATEWAY and kind == "transient" and retry_after(headers) is None:
        kind = "unknown"
    return Diagnosis(kind, f"http_{status}", retry_after(headers))


def aiohttp_status(error: BaseException) -> Diagnosis | None:
    # aiohttp reports a reply that it could not parse as a status 400, caused by its parser's error.
    from_parser = str(read(type(error.__cause__), "__module__")).startswith("aiohttp.http_exceptions")
    return CUT_OFF if from_parser else http_status(error)


def unreadable_reply(error: BaseException) -> Diagnosis | None:
    """An error from reading a response as JSON. An error page goes by its status."""
    trace = Trace(error)
    replies = trace.variables(f"{HTTPX} {MODEL_SDKS} requests urllib3 aiohttp", "self", "json")
    files = trace.variables("json", "fp", "load")
    replies += [file for file in files if package_of(type(file)) in ("http", "urllib3", "botocore")]
    return (http_status(replies[0]) or BAD_DATA) if replies else None


def xmlrpc_status(error: BaseException) -> Diagnosis:
    return _of_status(read(error, "errcode"), read(error, "headers"))


def urllib3_status(error: BaseException) -> Diagnosis:
    """Retries that ran out on a status, which is only in the message."""
    status = re.search(r"too many (\d{3}) error", describe(error))
    return _of_status(int(status[1]), None) if status else PERMANENT


def aws_code(error: BaseException) -> Diagnosis | None:
    status, code = read(error, "response.ResponseMetadata.HTTPStatusCode"), read(error, "response.Error.Code")
    if not isinstance(status, int):
        status = 400
    found = _of_status(status, read(error, "response.ResponseMetadata.HTTPHeaders"))
    # The request was accepted, and then failed or is still going on.
    if status < 300 or code == "TransactionInProgressException":
        return found._replace(kind="unknown")
    return found._replace(kind="transient") if re.search(_AWS_TRY_AGAIN, str(code)) else found


def sqlstate(error: BaseException) -> Diagnosis | None:
    state = read(error, "sqlstate") or read(error, "pgcode")
    if not isinstance(state, str) or len(state) != 5:
        return None
    return Diagnosis(_SQLSTATES.get(state) or _SQLSTATES.get(state[:2], "permanent"), f"sql_{state}")


def postgres_code(error: BaseException) -> Diagnosis | None:
    return sqlstate(error) or (PERMANENT if re.search(_POSTGRES_LOGIN_REFUSED, describe(error)) else None)


def sqlite_code(error: BaseException) -> Diagnosis | None:
    name = read(error, "sqlite_errorname")  # such as SQLITE_BUSY_SNAPSHOT
    return Diagnosis(_SQLITE.get(name.split("_")[1], "permanent"), name.lower()) if name else None


def grpc_status(error: Any) -> Diagnosis | None:
    if not callable(read(error, "code")):
        return None
    name, details = error.code().name, str(error.details())
    if name == "UNAVAILABLE" and re.search(_GRPC_NOT_SENT, details):
        return NO_CONNECTION
    kind = _GRPC.get(name, "permanent")
    if kind == "transient" and re.search(_GRPC_CUT_OFF, details):
        return CUT_OFF
    trailers = read(error, "trailing_metadata")
    pushback = str(dict(iter((trailers and trailers()) or ())).get("grpc-retry-pushback-ms"))
    code = "timeout" if name == "DEADLINE_EXCEEDED" else f"grpc_{name.lower()}"
    return Diagnosis(kind, code, int(pushback) / 1000 if pushback.isdecimal() else None)


def smtp_code(error: Any) -> Diagnosis:
    codes = [code for code, _ in (read(error, "recipients") or {}).values()] or [read(error, "smtp_code")]
    # A complaint at QUIT comes after the mail was taken, and a reply with no code could mean anything.
    if Trace(error).ran("smtplib", "__exit__") or not all(code in range(400, 600) for code in codes):
        return CUT_OFF
    return Diagnosis("transient" if max(codes) < 500 else "permanent", f"smtp_{max(codes)}")


def redis_reply(error: BaseException) -> Diagnosis:
    # Redis does not roll back, so a pipeline's other commands have run.
    return Diagnosis("unknown") if Trace(error).ran("redis", "raise_first_error") else PERMANENT


def os_code(error: BaseException) -> Diagnosis | None:
    number = read(error, "errno")
    if number in (errno.ECONNREFUSED, errno.EADDRNOTAVAIL):
        return NO_CONNECTION
    if number in _NETWORK_DOWN:  # an open connection can end so too
        return CUT_OFF
    return NO_CONNECTION if re.match(_ALL_ADDRESSES_FAILED, describe(error)) else None
