"""Sending by SMTP and fetching by IMAP, always over TLS unless the server is on this machine."""

import base64
import imaplib
import re
import smtplib
import ssl
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from stateward.engine import BadInput, Failure, StatewardError
from stateward.machines.mail.files import parse_or_report
from stateward.machines.mail.login import Account, Login, Token
from stateward.machines.mail.message import Mail

_PORTS = {"smtp": 587, "smtps": 465, "imap": 143, "imaps": 993}
_TIMEOUT = 60
_LOOK_BACK = timedelta(days=7)
_CUT_OFF = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
# RFC 5530's codes for passing trouble, and the words that Gmail and Microsoft 365 use in their place.
_BUSY = re.compile(
    r"\[(INUSE|LIMIT|SERVERBUG)\]|unavailable|temporar|try again|too many|throttl|not connected"
    r"|(system|internal) error|exceeded .*limits",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Server:
    """The address of an SMTP or IMAP server, and the account there."""

    host: str
    port: int
    implicit_tls: bool
    account: Account
    folder: str

    @classmethod
    def at(cls, url: str, protocol: Literal["smtp", "imap"], token: Token | None = None) -> "Server":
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
                    account=Account(protocol, unquote(parts.username or ""), token),
                    folder=unquote(parts.path).strip("/") or "INBOX",
                )
        raise StatewardError(
            f"{protocol} is not a server's URL. Write {protocol}s://USER@HOST, or {protocol}://USER@HOST for STARTTLS."
        )

    @property
    def is_local(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def failure(self, error: OSError) -> Failure:
        """Classify a connection error that happened before any message was handed over."""
        if isinstance(error, ssl.SSLError) and not isinstance(error, _CUT_OFF):
            fix = "Check the port and scheme; SSL_CERT_FILE names a private certificate authority"
            return Failure("permanent", f"no TLS connection to {self}: {error}. {fix}.")
        return Failure("transient", f"no answer from {self}: {error}")

    def refusal(self, login: Login, words: str) -> Failure:
        return Failure("permanent", f"{self} refused the login of {login.user!r}: {words}. {login.advice}")


def send(server: Server, sender: str, recipients: Sequence[str], message: bytes) -> None:
    """Send the message. After a `Failure` of kind "unknown" it may have been sent; after any other it was not."""
    login = server.account.login()
    try:
        with closing(_connect(server, sender)) as smtp:
            _greet(smtp)
            if not server.implicit_tls and (login.user or not server.is_local):
                smtp.starttls(context=ssl.create_default_context())
                _greet(smtp)
            if login.user:
                _log_in(smtp, login)
            options = [] if all(address.isascii() for address in (sender, *recipients)) else ["SMTPUTF8"]
            _expect(smtp.mail(sender, options))
            for recipient in recipients:
                _expect(smtp.rcpt(recipient))
            _hand_over(smtp, server, message)
            with suppress(OSError):
                smtp.quit()
    except smtplib.SMTPResponseException as error:
        text = error.smtp_error
        words = f"{error.smtp_code} {login.redact(text if isinstance(text, str) else text.decode(errors='replace'))}"
        if error.smtp_code < 500:
            raise Failure("transient", f"{server} said {words}") from None
        if isinstance(error, smtplib.SMTPAuthenticationError):
            raise server.refusal(login, words) from None
        raise Failure("permanent", f"{server} said {words}") from None
    except smtplib.SMTPNotSupportedError as error:
        raise Failure("permanent", f"{server}: {error}") from None
    except OSError as error:
        raise server.failure(error) from None


def _connect(server: Server, sender: str) -> smtplib.SMTP:
    # Relays refuse a greeting from localhost, and looking this machine up in DNS can take many seconds.
    name = sender.rpartition("@")[2].encode("idna").decode()
    if server.implicit_tls:
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(server.host, server.port, name, timeout=_TIMEOUT, context=context)
    return smtplib.SMTP(server.host, server.port, name, timeout=_TIMEOUT)


def _greet(smtp: smtplib.SMTP) -> None:
    """An old server knows only HELO. Any other that refuses EHLO may hang up, so its first answer is kept."""
    answer = smtp.ehlo()
    with suppress(OSError):
        if answer[0] >= 500 and smtp.helo()[0] == 250:
            return
    _expect(answer)


def _log_in(smtp: smtplib.SMTP, login: Login) -> None:
    """As `SMTP.login` does, try each mechanism on offer. Unlike it, keep the first refusal."""
    smtp.user, smtp.password = login.user, login.secret
    offered, refusal = smtp.esmtp_features.get("auth", "").upper().split(), None
    if offered and not login.is_ascii:  # smtplib sends only ASCII
        if "PLAIN" not in offered:
            raise smtplib.SMTPNotSupportedError(
                "it has no AUTH PLAIN, so the user and password must be ASCII."
            )
        code, words = smtp.docmd("AUTH", f"PLAIN {base64.b64encode(login.plain.encode()).decode()}")
        if code != 235:
            raise smtplib.SMTPAuthenticationError(code, words)
        return
    mechanisms: dict[str, Any] = {
        "PLAIN": smtp.auth_plain,
        "LOGIN": smtp.auth_login,
        "CRAM-MD5": smtp.auth_cram_md5,
    }
    for name, answer in ({"XOAUTH2": login.xoauth2()} if login.is_token else mechanisms).items():
        if name in offered:
            try:
                # A long token does not fit in a command's 512 bytes, so it waits to be asked for.
                smtp.auth(name, answer, initial_response_ok=len(login.user + login.secret) < 300)
                return
            except smtplib.SMTPAuthenticationError as error:
                if error.smtp_code < 500:
                    raise
                refusal = refusal or error
            except OSError as error:
                raise refusal or error from None
    if refusal:
        raise refusal
    if not offered:
        raise smtplib.SMTPNotSupportedError(
            "it takes no login. Check the port, or leave the user out of the URL."
        )
    needed = "a password" if login.is_token else "an OAuth token"
    raise smtplib.SMTPNotSupportedError(f"it logs in only by {', '.join(offered)}. Try {needed}.")


def _hand_over(smtp: smtplib.SMTP, server: Server, message: bytes) -> None:
    """`SMTP.data` in two steps, since a connection lost in the first has surely sent nothing."""
    if (answer := smtp.docmd("DATA"))[0] != 354:
        raise smtplib.SMTPResponseException(*answer)
    try:
        smtp.send(re.sub(rb"(?m)^\.", b"..", message).removesuffix(b"\r\n") + b"\r\n.\r\n")
        _expect(smtp.getreply())
    except OSError as error:
        if isinstance(error, smtplib.SMTPResponseException) and error.smtp_code >= 400:
            raise
        lost = f"{server} did not confirm the reply, which may or may not have been sent: {error}"
        raise Failure("unknown", lost) from None


def _expect(answer: tuple[int, bytes]) -> None:
    if not 200 <= answer[0] < 300:
        raise smtplib.SMTPResponseException(*answer)


class ImapFolder:
    """An IMAP folder, opened read-only: nothing in it is moved, or marked as read."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._seen: set[tuple[int, int]] = set()
        self._tries: Counter[tuple[int, int]] = Counter()

    def new_mail(self) -> list[Mail | BadInput]:
        """The last week's unanswered mail, except what earlier calls returned. Trouble may cut the list short."""
        from imapclient import IMAPClient

        server, context = self._server, ssl.create_default_context()
        login, step, found = server.account.login(), "the greeting", []
        try:
            with IMAPClient(
                server.host, server.port, ssl=server.implicit_tls, ssl_context=context, timeout=_TIMEOUT
            ) as imap:
                if not server.implicit_tls:
                    if not imap.has_capability("STARTTLS"):
                        raise Failure("permanent", f"{server} offers no STARTTLS. Try imaps://USER@HOST.")
                    imap.starttls(context)
                step = "the login"
                if login.is_token:
                    imap.sasl_login("XOAUTH2", login.xoauth2())
                elif login.is_ascii:
                    imap.login(login.user, login.secret)
                else:
                    imap.plain_login(login.user, login.secret)
                step = "the folder"
                validity = imap.select_folder(server.folder, readonly=True)[b"UIDVALIDITY"]
                step = "the search"
                wanted = ["UNANSWERED", "UNDELETED", "UNDRAFT", "SINCE", date.today() - _LOOK_BACK]
                present = {(validity, uid) for uid in imap.search(wanted)}
                self._seen &= present
                # A mail that could not be fetched goes last, so that it holds up no other.
                for key in sorted(present - self._seen, key=lambda key: (self._tries[key], key)):
                    uid, step = key[1], f"message {key[1]}"
                    self._tries[key] += 1
                    if raw := imap.fetch([uid], ["BODY.PEEK[]"]).get(uid, {}).get(b"BODY[]"):
                        found.append(parse_or_report(raw, f"{server}/{server.folder}, {step}"))
                    self._seen.add(key)
                    del self._tries[key]
        except (OSError, imaplib.IMAP4.error, ValueError, LookupError) as error:
            if not found:
                raise self._failure(error, step, login) from None
        return found

    def _failure(self, error: Exception, step: str, login: Login) -> Failure:
        """Only a clear refusal of the login or of the folder is permanent."""
        if isinstance(error, OSError) and step == "the greeting":
            return self._server.failure(error)
        # imaplib writes the server's bytes as Python would. imapclient wraps whatever a login raises.
        said = re.sub(r"""\[?\bb(['"])(.*)\1\]?""", r"\2", str(error))
        words = login.redact(said)
        was_cut_off = any(isinstance(cause, imaplib.IMAP4.abort) for cause in (error, error.__context__))
        is_busy = _BUSY.search(said.replace(self._server.folder, "")) and "[AUTHENTICATIONFAILED]" not in said
        if isinstance(error, imaplib.IMAP4.error) and not was_cut_off and not is_busy:
            if step == "the login":
                return self._server.refusal(login, words)
            if step == "the folder":
                return Failure("permanent", f"{self._server} refused {self._server.folder!r}: {words}")
        return Failure("transient", f"{self._server} failed at {step}: {words}")
