"""Ways to tell a person: the log, a webhook and mail. Any function of a `Notice` is one too."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qs, unquote, urlsplit

import anyio

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event
from stateward.engine.core.introspect import name_of
from stateward.engine.core.messages import Value
from stateward.engine.correction.run_internals import RunInternals
from stateward.engine.loop import threads
from stateward.engine.loop.loops import logger

if TYPE_CHECKING:
    import ssl

    import httpx

TIMEOUT = 15.0


class Notice(Value):
    """What a person is told. After a crash it may be sent again, with the same `key`."""

    subject: str
    body: str
    key: str
    dependency: str | None = None
    run: str | None = None
    tried: tuple[str, ...] = ()
    """A line for each failure that led here."""
    takes: tuple[str, ...] = ()
    """The events that answer it."""
    deadline: datetime | None = None


Notifier = Callable[[Notice], object]


class Notified(Event, internal=True):
    """One try at telling a person. `error` is empty if it went out."""

    notifier: str
    subject: str
    error: str = ""


class LogNotifier:
    """A warning on the "stateward" logger. It is the default, so name it only beside other notifiers."""

    async def __call__(self, notice: Notice) -> None:
        logger.warning("%s", _escape_controls(f"{notice.subject}: {notice.body}").replace("\n", "\n  "))


class WebhookNotifier:
    """POSTs the notice as JSON, with an Idempotency-Key. Errors leave out the URL's path, often a secret."""

    def __init__(
        self, url: str, *, headers: Mapping[str, str] | None = None, client: "httpx.AsyncClient | None" = None
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("a webhook's URL starts with https:// or http:// and a host.")
        self._url, self._host, self._headers, self._client = url, parts.hostname, dict(headers or {}), client

    async def __call__(self, notice: Notice) -> None:
        import httpx

        client = self._client or await threads.in_thread(lambda: httpx.AsyncClient(timeout=TIMEOUT))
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
    """Sends the notice by SMTP. `security` is "starttls" (port 587), "tls" (465) or "none" (25).

    Give an `ssl_context` for a server whose certificate the system does not trust.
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
        self._host, self._port, self._security = host, port or ports[security], security
        self._tls = ssl_context
        self._sender, self._user, self._password = sender, user, password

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
        with (
            smtplib.SMTP_SSL(self._host, self._port, timeout=TIMEOUT, context=tls)
            if self._security == "tls"
            else smtplib.SMTP(self._host, self._port, timeout=TIMEOUT)
        ) as server:
            if self._security == "starttls":
                server.starttls(context=tls)
            if self._user is not None:
                server.login(self._user, self._password or "")
            server.send_message(mail)


def notifier(address: str | None = None) -> Notifier:
    """The notifier that a setting names; without one, that STATEWARD_NOTIFY names, or else the log.

    It is "log", a webhook's URL, or `smtp://user@host:port?to=ops@example.com&from=bot@example.com`, with
    the password in STATEWARD_SMTP_PASSWORD. Add `&security=tls` or `&security=none` in place of STARTTLS.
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
    return MailNotifier(
        parts.hostname,
        port=parts.port,
        to=query["to"],
        sender=query["from"][0],
        security=query.get("security", ["starttls"])[0],  # type: ignore[arg-type]
        user=unquote(parts.username) if parts.username else None,
        password=os.environ.get("STATEWARD_SMTP_PASSWORD"),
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
            await threads.call(notify, notice)
    except Exception as error:
        problem = run.to_failed(error, "hook", name).message
        logger.error("%s", _escape_controls(f"{name} could not tell anyone that {notice.subject}: {problem}"))
    run.emit(Notified(notifier=name, subject=notice.subject, error=problem))
    return not problem


def _digest(notice: Notice) -> str:
    return hashlib.blake2b(notice.key.encode(), digest_size=16).hexdigest()


def _escape_controls(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
