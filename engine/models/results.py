"""What is done to every call's reply or failure, whether it came over HTTP or through pydantic-ai."""

from collections.abc import Callable, Iterable

from stateward.engine.core.credentials import SHORTEST_SECRET, mask
from stateward.engine.core.errors import Failure
from stateward.engine.core.messages import Reply, Request
from stateward.engine.core.text import fix_surrogates, strip_fence

CUT_OFF = "the reply was cut off before the model had finished."
NO_MESSAGES = "the request has no messages. Give the model a prompt."


def finished(result: Reply | Failure, request: Request, model: str, redact: Callable[[str], str]) -> Reply:
    """Return a reply with no code fence round structured output, or raise a failure that names the model."""
    if isinstance(result, Failure):
        result.message = fix_surrogates(redact(f"{model}: {result.message}"))
        result.args = (result.kind, result.message)
        raise result
    if request.output and (inside := strip_fence(result.text)) != result.text:
        return result.model_copy(update={"message": result.message.model_copy(update={"content": inside})})
    return result


def without_credentials(text: str, credentials: Iterable[str]) -> str:
    """Hide credentials, which servers quote in errors. Of "Bearer KEY" the key is hidden, and "x" is too short."""
    secrets = (value.rpartition(" ")[2] for value in credentials)
    return mask(text, (secret for secret in secrets if len(secret) >= SHORTEST_SECRET), "[hidden]")
