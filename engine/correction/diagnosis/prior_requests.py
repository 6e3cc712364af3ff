"""What came before the error that a library raised: the request's method, its redirects and its retries.

A refused connection proves only that the last try did nothing. If the library followed a redirect or retried by
itself, an earlier request may have taken effect.
"""

import re
from collections.abc import Callable
from typing import Any

from stateward.engine.correction.diagnosis.codes import REPLY_LOST_AT_A_GATEWAY
from stateward.engine.correction.diagnosis.trace import HTTPX, MODEL_SDKS, Trace, read

_READS = {"GET", "HEAD", "OPTIONS"}
_IDEMPOTENT = {*_READS, "PUT", "DELETE"}
_AFTER_A_WRITE = (301, 302, 303)
"""Redirects that a server may send once it has acted. 307 and 308 ask for the same request elsewhere."""
_AWS_READ = re.compile("(Batch)?Get|List|Describe|Head|Query$|Scan$")
_GENERATES_TEXT = re.compile(r"/(completions|messages|responses|embeddings)$")


def only_reads(trace: Trace) -> bool:
    """Whether the request is known to be an HTTP read, from the first in a series of redirects to the last."""
    methods = _methods(trace)
    return bool(methods) and methods <= _READS


def was_redirected(trace: Trace) -> bool:
    """Whether a server had answered with a redirect that may mean "done"."""
    replies = [*_exchanges(trace), *_urllib3_tries(trace)]
    statuses = [read(reply, "status_code") or read(reply, "status") for reply in replies]
    statuses += trace.variables("urllib", "code", "http_error_302")
    return any(status in _AFTER_A_WRITE for status in statuses)


def was_sent_before(trace: Trace, is_lost_reply: Callable[[BaseException], bool]) -> bool:
    """Whether the library retried by itself, after a try that may have taken effect."""
    errors = (read(attempt, "error") for attempt in _urllib3_tries(trace))
    if any(error is not None and is_lost_reply(error) for error in errors):
        return True
    if any(read(attempt, "status") in REPLY_LOST_AT_A_GATEWAY for attempt in _urllib3_tries(trace)):
        return True
    # These libraries keep only a count of their tries. That matters unless a repeat does no harm.
    methods = _methods(trace)
    if methods and methods <= _IDEMPOTENT:
        return False
    if any(trace.variables("xmlrpc", "i", "request")):  # it sends again once if the connection drops
        return True
    return _model_sdk_retried(trace) or _botocore_retried(trace) or _redis_retried(trace)


def _methods(trace: Trace) -> set[str]:
    found = [read(each, "request.method") or read(each, "method") for each in _exchanges(trace)]
    found += trace.variables("urllib3 aiohttp", "method")
    found += trace.variables("botocore", "request_dict.method")
    found += [request.get_method() for request in trace.variables("urllib", "req")]
    found += trace.variables("http", "self._method", "getresponse")
    return {(m.decode() if isinstance(m, bytes) else m).upper() for m in found if isinstance(m, str | bytes)}


def _exchanges(trace: Trace) -> list[Any]:
    """The requests and the earlier responses that the exceptions and the library's frames hold."""
    found = trace.attributes("request request_info history response.history")
    found += trace.variables(HTTPX, "request history self.request self.history")
    found += trace.variables("requests", "request resp self.request self.history")
    found += trace.variables("aiohttp", "history self.request_info self.history")
    return [part for each in found for part in (each if isinstance(each, list | tuple) else [each])]


def _urllib3_tries(trace: Trace) -> list[Any]:
    histories = trace.attributes("response.raw.retries.history")
    histories += trace.variables("urllib3", "retries.history self.retries.history")
    return [attempt for history in histories for attempt in history]


def _model_sdk_retried(trace: Trace) -> bool:
    paths = trace.attributes("request.url.path")
    is_harmless = any(_GENERATES_TEXT.search(str(path)) for path in paths)
    return not is_harmless and any(trace.variables(MODEL_SDKS, "retries_taken"))


def _botocore_retried(trace: Trace) -> bool:
    if any(_AWS_READ.match(name) for name in trace.variables("botocore", "operation_name")):
        return False
    retries = trace.attributes("response.ResponseMetadata.RetryAttempts")
    return any(retries) or any(count > 1 for count in trace.variables("botocore", "attempts"))


def _redis_retried(trace: Trace) -> bool:
    counts = trace.variables("redis", "failures", "call_with_retry")
    if not counts or trace.ran("redis", "get_connection"):
        return False
    # The count includes this failure if it is of a kind that redis retries.
    retried = trace.variables("redis", "self._supported_errors", "call_with_retry")
    return bool(counts[0] > (1 if retried and isinstance(trace.errors[0], retried[0]) else 0))
