"""The one error by which a request is turned away."""

from starlette.responses import JSONResponse, PlainTextResponse, Response


class Refused(Exception):
    """A request that is not carried out. Its sender is shown `message`, so that must hold nothing private."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message

    def response(self, as_text: bool = False) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
        if as_text:
            return PlainTextResponse(self.message, self.status, headers.get(self.status))
        return JSONResponse({"error": self.message}, self.status, headers.get(self.status))
