"""Gives the exceptions of pydantic-ai, and of the SDKs under it, the kinds and codes of the built-in clients."""

from pydantic_ai import exceptions as ai

from stateward.engine.core.errors import Failure, FailureKind
from stateward.engine.models.failures import failure_of
from stateward.engine.models.results import CUT_OFF
from stateward.engine.models.wire import json_or_text

_MEANINGS: tuple[tuple[type[Exception], FailureKind, str], ...] = (
    (ai.ModelContextWindowExceededError, "permanent", "context_overflow"),
    (ai.ModelQuotaExceededError, "permanent", "no_quota"),
    (ai.ContentFilterError, "permanent", "refusal"),
)
_WITHOUT_STATUS: tuple[tuple[type[Exception], FailureKind, str], ...] = (
    (ai.ModelTimeoutError, "transient", "timeout"),
    (ai.ModelRateLimitError, "transient", "http_429"),
    (ai.ModelUnavailableError, "transient", "http_503"),
    (ai.ModelServerError, "transient", "http_500"),
    (ai.ModelAuthenticationError, "permanent", "missing_key"),
    (ai.ModelNotFoundError, "permanent", "http_404"),
    (ai.ModelRequestRejectedError, "permanent", "bad_request"),
    (ai.UserError, "permanent", "bad_request"),
    (ai.UnexpectedModelBehavior, "transient", "bad_reply"),
    (ai.ModelAPIError, "transient", "provider_error"),
)


def failure_from(error: Exception, *, is_remote: bool) -> Failure | None:
    """None for an exception that is no failure of a provider's, such as a bug in a model of the user's own."""
    message = " ".join(str(error).split())[:1000]
    wait = error.retry_after if isinstance(error, ai.ModelAPIError) else None
    meaning = next(((kind, code) for cause, kind, code in _MEANINGS if isinstance(error, cause)), None)
    if isinstance(error, ai.ModelHTTPError):
        # Mistral's SDK gives an error's body as text.
        body = json_or_text(error.body) if isinstance(error.body, str) else error.body
        failure = failure_of(body, error.status_code, error.headers or {})
        kind, code = meaning or (failure.kind, failure.code)
        # This is Bedrock's ModelStreamErrorException, which AWS says to retry.
        if code == "http_424" and error.in_stream:
            kind = "transient"
        return Failure(kind, failure.message, retry_after=failure.retry_after or wait, code=code)
    if isinstance(error, ai.ModelConnectionError) and not isinstance(error, ai.ModelTimeoutError):
        if error.phase in ("read", "write"):
            return Failure("transient", f"{CUT_OFF} {message}", code="cut_off")
        advice = "Check that the server is up and the URL is right."
        return Failure("transient", f"no connection ({message}). {advice}", code="no_connection")
    meaning = meaning or next(
        ((k, code) for cause, k, code in _WITHOUT_STATUS if isinstance(error, cause)), None
    )
    if meaning:
        return Failure(meaning[0], message, retry_after=wait, code=meaning[1])
    # The SDKs check a request, and pydantic-ai fetches the addresses in it, before anything is sent.
    if is_remote and (
        isinstance(error, ValueError | NotImplementedError) or type(error).__name__ == "ParamValidationError"
    ):
        return Failure("permanent", message, code="bad_request")
    return None
