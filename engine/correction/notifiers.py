"""Ways to tell a person: the log, a webhook and mail. Any function of a `Notice` is one too."""

import base64
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qs, unquote, urlsplit

import anyio

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import Failure
from stateward.engine.core.introspect import name_of
from stateward.engine.core.messages import Value
from stateward.engine.correction.events import Notified
from stateward.engine.correction.run_internals import RunInternals
from stateward.engine.loop import threads
from stateward.engine.loop.loops import logger
from stateward.engine.tls import ssl_context as https_context

if TYPE_CHECKING:
    import smtplib
    import ssl

    import httpx

TIMEOUT = 15.0


class Notice(Value):
    """What a person is told. After a crash it may be sent again, with the same `key`."""

    subject: str
    """One line, such as "eu is degraded"."""
    body: str
    """The whole message, as plain text."""
    key: str
    """The same each time that this notice is sent, so that a receiver can drop a duplicate."""
    dependency: str | None = None
    """From a breaker: the dependency that it is about."""
    run: str | None = None
    """From `page`: the id of the run that waits."""
    tried: tuple[str, ...] = ()
    """From `page`: a line for each checked attempt and each failure that led here."""
    takes: tuple[str, ...] = ()
    """From `page`: the tags of the events that the run can be sent."""
    deadline: datetime | None = None
    """From `page`: when the run's next timer is due, if it has one."""


Notifier = Callable[[Notice], object]
"""The type of a notifier: any function of one `Notice`, plain or async. If it raises, the notice was not sent."""


class LogNotifier:
    """A notifier that logs the notice as a warning, on the logger `stateward`.

    It is the default, so you need to name it only beside other notifiers.
    """

    async def __call__(self, notice: Notice) -> None:
        logger.warning("%s", _escape_controls(f"{notice.subject}: {notice.body}").replace("\n", "\n  "))


class WebhookNotifier:
    """A notifier that POSTs the notice as JSON, with an `Idempotency-Key` header.

    Any status but 2xx counts as a failure. Errors name only the host, since a webhook's path is often a secret.

    Args:
        url: Where to post it.
        headers: More HTTP headers to send, such as `Authorization`.
        client: An `httpx.AsyncClient` to use, which you close. By default each notice gets a new one.

    Raises:
        ValueError: `url` is not an HTTP or HTTPS URL.
    """

    def __init__(
        self, url: str, *, headers: Mapping[str, str] | None = None, client: "httpx.AsyncClient | None" = None
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("a webhook's URL starts with https:// or http:// and a host.")
        self._url, self._host, self._headers, self._client = url, parts.hostname, dict(headers or {}), client

    async def __call__(self, notice: Notice) -> None:
        import httpx

        client = self._client or await threads.in_thread(
            lambda: httpx.AsyncClient(timeout=TIMEOUT, verify=https_context())
        )
        headers = {"Idempotency-Key": _digest(notice), **self._headers}
        try:
            with threads.real_time():
                response = await client.post(self._url, json=notice.model_dump(mode="json"), headers=headers)
        except httpx.HTTPError as error:
            raise Failure("transient", f"{self._host} did not answer ({type(error).__name__}).") from None
        finally:
            if self._client is None:
                await client.aclose()
        if not response.is_success:
            raise Failure("transient", f"{self._host} answered HTTP {response.status_code}.")


class MailNotifier:
    """A notifier that sends the notice as mail, by SMTP.

    Args:
        host: The mail server.
        to: The address to send to, or a list of them.
        sender: The address to send from.
        port: The server's port. By default it is 587 for `"starttls"`, 465 for `"tls"` and 25 for `"none"`.
        security: How the connection is encrypted.
        user: The name to log in with, if the server needs one.
        password: That user's password.
        token: An OAuth access token, in place of a password. Tokens expire, so in a long-lived process give a plain
            function, which is asked for one at each login.
        ssl_context: For a server whose certificate the system does not trust.

    Raises:
        ValueError: An address or `security` is not valid, `user` is given with no encryption, or `token` is async
            or has no `user`.
    """

    def __init__(
        self,
        host: str,
        *,
        to: str | Sequence[str],
        sender: str,
        port: int | None = None,
        security: Literal["starttls", "tls", "none"] = "starttls",
        user: str | None = None,
        password: str | None = None,
        token: str | Callable[[], str] | None = None,
        ssl_context: "ssl.SSLContext | None" = None,
    ) -> None:
        ports = {"starttls": 587, "tls": 465, "none": 25}
        self._to = [to] if isinstance(to, str) else list(to)
        if security not in ports:
            raise ValueError(f"security={security!r} is not one of {', '.join(ports)}.")
        if not self._to or not all("@" in one and one.isprintable() for one in (*self._to, sender)):
            raise ValueError("a mail notifier needs addresses to send to and from, such as ops@example.com.")
        if user is not None and security == "none":
            raise ValueError('security="none" would send the password in the clear. Use "starttls" or "tls".')
        if token is not None and (user is None or inspect.iscoroutinefunction(token)):
            raise ValueError(
                "a token is a str, or a plain function that returns one, and it needs its user=."
            )
        self._host, self._port, self._security = host, port or ports[security], security
        self._tls = ssl_context
        self._sender, self._user, self._password, self._token = sender, user, password, token

    def __call__(self, notice: Notice) -> None:
        import smtplib
        import ssl
        from email.message import EmailMessage
        from email.utils import formatdate

        mail = EmailMessage()
        mail["From"], mail["To"], mail["Date"] = self._sender, ", ".join(self._to), formatdate(usegmt=True)
        mail["Subject"] = " ".join(_escape_controls(notice.subject).split())
        mail["Message-ID"] = f"<{_digest(notice)}@stateward.invalid>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(notice.body, cte="quoted-printable")
        tls = None if self._security == "none" else self._tls or ssl.create_default_context()
        token, name = self._token() if callable(self._token) else self._token, _greeting_name(self._sender)
        with closing(
            smtplib.SMTP_SSL(self._host, self._port, name, timeout=TIMEOUT, context=tls)
            if self._security == "tls"
            else smtplib.SMTP(self._host, self._port, name, timeout=TIMEOUT)
        ) as server:
            code, words = server.ehlo()
            if 400 <= code < 500:  # smtplib would go on to HELO, and report only that the server had hung up
                raise smtplib.SMTPHeloError(code, words)
            if code >= 500:
                server.helo()
            if self._security == "starttls":
                server.starttls(context=tls)
            if self._user is not None:
                self._log_in(server, self._user, token)
            server.send_message(mail)
            with suppress(OSError):  # the mail has gone, and a failure here would send it again
                server.quit()

    def _log_in(self, server: "smtplib.SMTP", user: str, token: str | None) -> None:
        import smtplib

        secret = token.strip() if token else self._password or ""
        bearer = f"user={user}\1auth=Bearer {secret}\1\1"
        try:
            if token:
                server.ehlo_or_helo_if_needed()
                # A second challenge reports a refusal, and its answer must be empty. A long token does not
                # fit in a command's 512 bytes, so it waits to be asked for.
                answers = iter([bearer])
                server.auth(
                    "XOAUTH2", lambda challenge=None: next(answers, ""), initial_response_ok=len(bearer) < 320
                )
            else:
                server.login(user, secret)
        except smtplib.SMTPAuthenticationError as error:
            words = error.smtp_error if isinstance(error.smtp_error, bytes) else error.smtp_error.encode()
            for sent in (bearer, f"\0{user}\0{secret}", secret) if secret else ():
                words = words.replace(base64.b64encode(sent.encode()), b"***").replace(sent.encode(), b"***")
            raise smtplib.SMTPAuthenticationError(error.smtp_code, words) from None


def notifier(address: str | None = None) -> Notifier:
    """Make a notifier from an address, such as one in a configuration file.

    The address is one of these:

    - `log`, for a `LogNotifier`.
    - An HTTP or HTTPS URL, for a `WebhookNotifier`.
    - `smtp://user@host:port?to=ops@example.com&from=bot@example.com`, for a `MailNotifier`. It uses STARTTLS,
      unless you add `&security=tls` or `&security=none`. The password comes from `STATEWARD_SMTP_PASSWORD`, or else
      an OAuth token from `STATEWARD_SMTP_TOKEN`.

    Args:
        address: The address. By default it is that in `STATEWARD_NOTIFY`, or else `log`.

    Raises:
        ValueError: The address has none of those forms.
    """
    address = address or os.environ.get("STATEWARD_NOTIFY") or "log"
    parts = urlsplit(address)
    if address == "log":
        return LogNotifier()
    if parts.scheme in ("http", "https"):
        return WebhookNotifier(address)
    query = parse_qs(parts.query.replace("+", "%2B"))
    if parts.scheme != "smtp" or not parts.hostname or not {"to", "from"} <= set(query):
        raise ValueError(
            'a notifier is "log", a webhook\'s URL, or smtp://user@host?to=ops@example.com&from=bot@example.com.'
        )
    password = os.environ.get("STATEWARD_SMTP_PASSWORD")
    return MailNotifier(
        parts.hostname,
        port=parts.port,
        to=query["to"],
        sender=query["from"][0],
        security=query.get("security", ["starttls"])[0],  # type: ignore[arg-type]
        user=unquote(parts.username) if parts.username else None,
        password=password,
        token=os.environ.get("STATEWARD_SMTP_TOKEN") if parts.username and not password else None,
    )


def require_notifier(candidate: Notifier) -> Notifier:
    if not takes(candidate, 1) or isinstance(candidate, type):
        raise TypeError("a notifier is a function of one Notice. For an address, write notifier(address).")
    return candidate


async def deliver(run: RunInternals, notify: Notifier, notice: Notice) -> bool:
    """Try once, and record how it went. A notifier that fails never fails the run."""
    name, problem = name_of(notify), ""
    try:
        with anyio.fail_after(2 * TIMEOUT):
            await run.tell(notify, notice)
    except Exception as error:
        problem = run.to_failed(error, "hook", name).message
        logger.error("%s", _escape_controls(f"{name} could not tell anyone that {notice.subject}: {problem}"))
    run.emit(Notified(notifier=name, subject=notice.subject, error=problem))
    return not problem


def _greeting_name(sender: str) -> str:
    """This machine's full name, or else the sender's domain. Relays refuse "localhost" and "[127.0.0.1]"."""
    import socket
    from email.utils import parseaddr

    name = socket.getfqdn()
    if "." not in name or re.search(r"^localhost|\.(local|localdomain|arpa)$", name):
        name = parseaddr(sender)[1].rpartition("@")[2]
    return name.encode("idna").decode()


def _digest(notice: Notice) -> str:
    return hashlib.blake2b(notice.key.encode(), digest_size=16).hexdigest()


def _escape_controls(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
