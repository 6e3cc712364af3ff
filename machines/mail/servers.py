"""Sending by SMTP and fetching by IMAP, always over TLS unless the server is on this machine."""

import os
import smtplib
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Literal
from urllib.parse import unquote, urlsplit

from stateward.engine import BadInput, Failure, StatewardError
from stateward.machines.mail.files import parse_or_report
from stateward.machines.mail.message import Mail

_PORTS = {"smtp": 587, "smtps": 465, "imap": 143, "imaps": 993}
_TIMEOUT = 60
_LOOK_BACK = timedelta(days=7)


@dataclass(frozen=True)
class Server:
    """The address and login of an SMTP or IMAP server."""

    host: str
    port: int
    implicit_tls: bool
    user: str
    password: str = field(repr=False)
    folder: str

    @classmethod
    def at(cls, url: str, protocol: Literal["smtp", "imap"]) -> "Server":
        """Read `smtps://user@host:port`. The error never repeats the URL, which may hold a password."""
        variable = f"STATEWARD_{protocol.upper()}_PASSWORD"
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.password:
                raise StatewardError(f"{protocol} holds a password, and settings are stored. Set {variable}.")
            if parts.scheme in (protocol, f"{protocol}s") and parts.hostname:
                return cls(
                    host=parts.hostname,
                    port=parts.port or _PORTS[parts.scheme],
                    implicit_tls=parts.scheme != protocol,
                    user=unquote(parts.username or ""),
                    password=os.environ.get(variable, ""),
                    folder=unquote(parts.path).strip("/") or "INBOX",
                )
        raise StatewardError(
            f"{protocol} is not a server's URL. Write {protocol}s://USER@HOST, or {protocol}://USER@HOST for STARTTLS."
        )

    @property
    def is_local(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    def require_password(self, protocol: str) -> None:
        if self.user and not self.password:
            raise Failure("permanent", f"{self} needs a password. Set STATEWARD_{protocol}_PASSWORD.")
        if self.user and not (self.user + self.password).isascii():
            raise Failure("permanent", f"the {protocol} user and password must be ASCII.")

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def failure(self, error: Exception) -> Failure:
        """Classify a connection error that happened before any message was handed over."""
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            fix = "Check the port and scheme; SSL_CERT_FILE names a private certificate authority"
            return Failure("permanent", f"no TLS connection to {self}: {error}. {fix}.")
        return Failure("transient", f"no answer from {self}: {error}")


def send(server: Server, sender: str, recipients: Sequence[str], message: bytes) -> None:
    """Send the message. After a `Failure` of kind "unknown" it may have been sent; after any other it was not."""
    server.require_password("SMTP")
    try:
        with closing(_connect(server)) as smtp:
            _start_session(smtp, server)
            options = [] if all(address.isascii() for address in (sender, *recipients)) else ["SMTPUTF8"]
            _expect(smtp.mail(sender, options))
            for recipient in recipients:
                _expect(smtp.rcpt(recipient))
            try:
                _expect(smtp.data(message))
            except OSError as error:
                if isinstance(error, smtplib.SMTPResponseException) and error.smtp_code >= 400:
                    raise
                lost = f"{server} did not confirm the reply, which may or may not have been sent: {error}"
                raise Failure("unknown", lost) from None
            with suppress(OSError):
                smtp.quit()
    except smtplib.SMTPResponseException as error:
        text = error.smtp_error.decode(errors="replace") if isinstance(error.smtp_error, bytes) else ""
        text = text.replace(server.password, "***") if server.password else text
        kind: Literal["permanent", "transient"] = "permanent" if error.smtp_code >= 500 else "transient"
        raise Failure(kind, f"{server} said {error.smtp_code} {text}") from None
    except smtplib.SMTPNotSupportedError as error:
        raise Failure("permanent", f"{server}: {error}") from None
    except OSError as error:
        raise server.failure(error) from None


def _connect(server: Server) -> smtplib.SMTP:
    # A fixed name, since the default looks this machine up in DNS, which can take many seconds.
    if server.implicit_tls:
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(server.host, server.port, "[127.0.0.1]", timeout=_TIMEOUT, context=context)
    return smtplib.SMTP(server.host, server.port, "[127.0.0.1]", timeout=_TIMEOUT)


def _start_session(smtp: smtplib.SMTP, server: Server) -> None:
    smtp.ehlo_or_helo_if_needed()
    if not server.implicit_tls and (server.user or not server.is_local):
        smtp.starttls(context=ssl.create_default_context())
        smtp.ehlo_or_helo_if_needed()
    if server.user:
        smtp.login(server.user, server.password)


def _expect(answer: tuple[int, bytes]) -> None:
    if not 200 <= answer[0] < 300:
        raise smtplib.SMTPResponseException(*answer)


class ImapFolder:
    """An IMAP folder, opened read-only: nothing in it is moved, or marked as read."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._seen: set[tuple[int, int]] = set()

    def new_mail(self) -> list[Mail | BadInput]:
        """The last week's unanswered mail, except what earlier calls returned."""
        from imapclient import IMAPClient, exceptions

        server, context = self._server, ssl.create_default_context()
        server.require_password("IMAP")
        found = []
        try:
            with IMAPClient(
                server.host, server.port, ssl=server.implicit_tls, ssl_context=context, timeout=_TIMEOUT
            ) as imap:
                if not server.implicit_tls:
                    imap.starttls(context)
                imap.login(server.user, server.password)
                validity = imap.select_folder(server.folder, readonly=True)[b"UIDVALIDITY"]
                wanted = ["UNANSWERED", "UNDELETED", "UNDRAFT", "SINCE", date.today() - _LOOK_BACK]
                present = {(validity, uid) for uid in imap.search(wanted)}
                for _, uid in sorted(present - self._seen):
                    if raw := imap.fetch([uid], ["BODY.PEEK[]"]).get(uid, {}).get(b"BODY[]"):
                        found.append(parse_or_report(raw, f"{server}/{server.folder}, message {uid}"))
        except (OSError, exceptions.IMAPClientAbortError) as error:
            raise server.failure(error) from None
        except exceptions.LoginError as error:
            busy = "[UNAVAILABLE]" in str(error)
            refused = f"{server} refused the login of {server.user!r}. Check the user and the password."
            raise Failure("transient" if busy else "permanent", refused) from None
        except exceptions.IMAPClientError as error:
            raise Failure("permanent", f"{server}: {error}") from None
        self._seen = present
        return found
