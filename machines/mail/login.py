"""The user, and the password or OAuth token, that a mail server is given."""

import base64
import inspect
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field

from stateward.engine import Failure, StatewardError
from stateward.machines.mail.text import one_line

Token = str | Callable[[], str]

_VARIABLES = {
    "smtp": ("STATEWARD_SMTP_PASSWORD", "STATEWARD_SMTP_TOKEN"),
    "imap": ("STATEWARD_IMAP_PASSWORD", "STATEWARD_IMAP_TOKEN"),
}
_COMMAND_TIMEOUT = 60


@dataclass(frozen=True)
class Login:
    """The login for one connection. `secret` is a password, or an OAuth access token if `is_token`."""

    user: str
    secret: str = field(repr=False)
    is_token: bool
    advice: str
    """What to do if the server refuses it."""

    @property
    def is_ascii(self) -> bool:
        """If not, the login must go by PLAIN, the one mechanism that is defined to carry UTF-8."""
        return (self.user + self.secret).isascii()

    @property
    def plain(self) -> str:
        return f"\0{self.user}\0{self.secret}"

    def xoauth2(self) -> Callable[..., str]:
        """Answers XOAUTH2's challenges. A second one reports a refusal, and its answer must be empty."""
        answers = iter([self._bearer])
        return lambda challenge=None: next(answers, "")

    def redact(self, text: str) -> str:
        """A server's words, on one line, without the secret in any form that it was sent in."""
        if self.secret:
            sent = (self._bearer, self.plain, self.secret)
            quoted = self.secret.replace("\\", "\\\\").replace('"', '\\"')
            encoded = (base64.b64encode(form.encode()).decode() for form in sent)
            for form in (*encoded, repr(quoted.encode())[2:-1], quoted, self.secret):
                text = text.replace(form, "***")
        return one_line(text)[:500].rstrip(".")

    @property
    def _bearer(self) -> str:
        return f"user={self.user}\1auth=Bearer {self.secret}\1\1"


class Account:
    """A user on a server. Without a `token`, the environment gives one, or else the password."""

    def __init__(self, protocol: str, user: str, token: Token | None) -> None:
        if token is not None and (
            inspect.iscoroutinefunction(token) or not (callable(token) or isinstance(token, str))
        ):
            raise StatewardError(f"the {protocol} token is a str, or a plain function that returns one.")
        if token and not user:
            raise StatewardError(f"a token needs its user. Write {protocol}s://USER@HOST.")
        self.user, self._protocol = user, protocol
        self._password_variable, self._token_variable = _VARIABLES[protocol]
        self._password = os.environ.get(self._password_variable, "")
        self._token = token or os.environ.get(self._token_variable)

    def login(self) -> Login:
        """Calls the token's function, so it blocks. Raises `Failure` if there is nothing to log in with."""
        if not self.user:
            return Login("", "", False, f"Write {self._protocol}s://USER@HOST.")
        if self._token:
            advice = "Check that the token is this user's, has the scope for mail and has not expired."
            login = Login(self.user, self._fresh_token(self._token), True, advice)
        else:
            advice = (
                f"Check the password in {self._password_variable}, or use OAuth with {self._token_variable}."
            )
            login = Login(self.user, self._password, False, advice)
        if not login.secret:
            raise Failure("permanent", f"{self._protocol} has no password. {advice}")
        if not login.is_ascii and (login.is_token or re.search(r"[\ud800-\udfff]", login.secret)):
            raise Failure("permanent", f"for {self._protocol}, a token's user is ASCII and a password UTF-8.")
        return login

    def _fresh_token(self, token: Token) -> str:
        try:
            value: object = token() if callable(token) else token
        except Exception as error:
            is_permanent = isinstance(error, Failure) and error.kind == "permanent"
            cause = f"no {self._protocol} token could be had: {one_line(str(error)) or type(error).__name__}"
            raise Failure("permanent" if is_permanent else "transient", cause) from None
        if not isinstance(value, str) or len(value.split()) != 1 or not value.isascii():
            raise Failure(
                "permanent", f"the {self._protocol} token must be the access token alone, as one word."
            )
        return value.strip()


def token_from(command: str) -> Callable[[], str]:
    """A function that runs `command`, with no shell, and returns what it prints."""
    # Windows has its own rules for quotes, and takes the line as it is.
    arguments = command if os.name == "nt" else [os.path.expanduser(word) for word in shlex.split(command)]

    def run() -> str:
        try:
            done = subprocess.run(
                arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT
            )
        except (FileNotFoundError, PermissionError) as error:
            raise Failure("permanent", f"{command!r} cannot be run: {error.strerror}") from None
        if done.returncode:
            raise Failure("transient", f"{command!r} exited with {done.returncode}. {done.stderr[-300:]}")
        return done.stdout

    return run
