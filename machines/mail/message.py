"""One email, parsed into what a reply needs. The result is the same however the mail was saved."""

import hashlib
import json
import re
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.message import Message
from email.utils import getaddresses, parsedate_to_datetime
from typing import Literal

from pydantic import BaseModel

from stateward.machines.mail.text import decode, one_line, parse_html, tidy, visible_text

Automatic = Literal["bounce", "auto-reply", "bulk mail"]

_MAX_BODY = 50_000
_ADDRESS_HEADERS = ("from", "to", "cc", "reply-to")
_ADDRESS = re.compile(r'(?:"[^"\r\n]+"|[^\s@<>(),;:"\\\[\]]+)@[\w-]{1,63}(?:\.[\w-]{1,63})*')
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_NO_REPLY = re.compile(r"(no|do[-_.]?not)[-_.]?reply\b", re.IGNORECASE)
_AWAY = re.compile(r"(auto(matic)?[- ]?(reply|response)|out of (the )?office( auto-?reply)?):", re.IGNORECASE)


class NotMail(ValueError):
    """These bytes are not an email. The message gives the cause, and is shown after the file's name."""


class Person(BaseModel, frozen=True):
    """A sender or a recipient of a `Mail`."""

    address: str
    """Their email address."""
    name: str = ""
    """Their display name, if the mail gives one."""

    def __str__(self) -> str:
        return f"{self.name} <{self.address}>" if self.name else self.address


class Mail(BaseModel, frozen=True):
    """What `read_mail` yields. Make one yourself for mail that comes another way, such as a web form."""

    sender: Person
    """Who it is from."""
    subject: str = ""
    """Its subject."""
    body: str = ""
    """Its text. `read_mail` turns HTML into text, and keeps the first 50,000 characters."""
    date: datetime | None = None
    """When it was sent, if it says."""
    to: tuple[Person, ...] = ()
    """Who it is addressed to."""
    cc: tuple[Person, ...] = ()
    """Who was sent a copy. They get no reply."""
    reply_to: tuple[Person, ...] = ()
    """Who should get the reply, if not the sender."""
    message_id: str | None = None
    """Its Message-ID header, with the angle brackets."""
    references: tuple[str, ...] = ()
    """The Message-IDs of the earlier mails in its thread."""
    attachments: tuple[str, ...] = ()
    """The names of its attachments, whose contents are not kept."""
    automatic: Automatic | None = None
    """"bounce", "auto-reply" or "bulk mail" if no person is waiting for an answer. Such mail is skipped."""

    @property
    def identity(self) -> str:
        """An id that is the same for every copy of this mail. Use it as the run's id. It also names the reply's file.

        It is a digest of the Message-ID, sender, date, words and attachments' names. The Message-ID alone is not
        enough: some mail has none, and some programs give every mail the same one.
        """
        sent = self.date and self.date.timestamp()
        words = re.sub(r"\s", "", self.subject + self.body)
        facts = [self.message_id, self.sender.address.lower(), sent, words, self.attachments]
        return "mail-" + hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    @property
    def answer_to(self) -> tuple[Person, ...]:
        """Who gets the reply: `reply_to`, or else the sender."""
        return self.reply_to or (self.sender,)


def parse_mail(raw: bytes) -> Mail:
    # An mbox puts ">" before a line that starts with "From ". Undo that for any source, so all copies match.
    raw = re.sub(rb"(?m)^>+From ", b"From ", raw.replace(b"\r\n", b"\n")).lstrip()
    # Servers may pad lines, and Python then misses quoted-printable's soft line breaks.
    raw = re.sub(rb"=[ \t]+\n", b"=\n", raw)
    if not raw:
        raise NotMail("it is empty")
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise NotMail("it is an Outlook .msg or Office file. Save the mail as .eml")
    try:
        # The newer policy raises on some malformed headers, and replaces undeclared 8-bit ones with U+FFFD.
        message = message_from_bytes(raw, policy=policy.compat32)
        texts, attachments = _parts(message)
        headers = _headers(message)
        senders, to, cc, reply_to = (parse_addresses(headers.get(name, "")) for name in _ADDRESS_HEADERS)
    except (RecursionError, TypeError, ValueError) as error:
        raise NotMail(f"its structure is broken ({error})") from None
    if "from" not in headers:
        raise NotMail("it does not start with mail headers that include From:")
    subject = _decode_header(headers.get("subject", ""))
    automatic = _automatic(headers, message, subject, reply_to or senders)
    if not (senders or reply_to or automatic):
        raise NotMail(f"its sender, {one_line(headers['from'])[:80]!r}, has no address to answer")
    own_id = headers.get("message-id", "").strip()
    return Mail(
        sender=(senders or reply_to or (Person(address=_decode_header(headers["from"])),))[0],
        subject=subject,
        body=tidy("\n\n".join(texts))[:_MAX_BODY],
        date=_date(headers.get("date", "")),
        to=to,
        cc=cc,
        reply_to=reply_to,
        message_id=next(iter(_MESSAGE_ID.findall(f"<{own_id}>")), None),
        references=tuple(_MESSAGE_ID.findall(headers.get("references") or headers.get("in-reply-to", ""))),
        attachments=tuple(attachments),
        automatic=automatic,
    )


def parse_addresses(header: str) -> tuple[Person, ...]:
    """The usable addresses in a header such as To."""
    found = [(name, address) for name, address in getaddresses([header]) if _ADDRESS.fullmatch(address)]
    # Newer Pythons give up on a whole header for one stray comma or bracket.
    found = found or [("", address) for address in re.findall(f"<({_ADDRESS.pattern})>", header)]
    return tuple(
        Person(address=address, name=_decode_header(name))
        for name, address in found
        if "=?" not in address and address.isprintable()
    )


def _headers(part: Message) -> dict[str, str]:
    """The first header of each name, unfolded, with its 8-bit text decoded."""
    charset = part.get_content_charset()
    if charset and charset.startswith("utf"):
        charset = None  # UTF-8 is tried anyway, and headers are never in a body's UTF-7 or UTF-16
    return {
        name.lower(): " ".join(decode(value.encode("ascii", "surrogateescape"), charset)[:20_000].split())
        for name, value in reversed(list(part.raw_items()))
    }


def _decode_header(header: str) -> str:
    try:
        return one_line(str(policy.default.header_factory("subject", header)))
    except ValueError:
        return one_line(header)


def _date(header: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def _parts(part: Message) -> tuple[list[str], list[str]]:
    """The texts that the sender wrote, and the names of what was attached."""
    kind = part.get_content_type()
    multipart = kind.startswith("multipart/")
    if multipart and part.is_multipart():
        children = [_parts(child) for child in part.get_payload() if isinstance(child, Message)]
        written = [texts for texts, _ in children if texts]
        if kind == "multipart/alternative":
            written = written[:1]  # the plainest comes first
        return [text for texts in written for text in texts], [n for _, names in children for n in names]
    # A multipart whose boundary is missing still holds the sender's words.
    readable = kind in ("text/plain", "text/html") or multipart
    if not readable or part.get_content_disposition() == "attachment":
        return [], [_file_name(part) or kind]
    # Python leaves the payload encoded if anything follows the encoding's name, even a space.
    if transfer := re.search(r"[\w-]+", str(part.get("Content-Transfer-Encoding", ""))):
        part.replace_header("Content-Transfer-Encoding", transfer[0])
    payload = part.get_payload(decode=True)
    text = decode(payload, part.get_content_charset()) if isinstance(payload, bytes) else ""
    if kind == "text/html":
        text = visible_text(parse_html(text))
    return [text] if text.strip() else [], []


def _file_name(part: Message) -> str:
    decoded = Message()
    for name, value in _headers(part).items():
        decoded[name] = value
    return _decode_header(decoded.get_filename(""))


def _automatic(
    headers: dict[str, str], message: Message, subject: str, answer_to: tuple[Person, ...]
) -> Automatic | None:
    """RFC 3834's signs that no person is waiting for an answer, and those that common servers use instead."""

    def value_of(name: str, default: str = "") -> str:
        return headers.get(name, default).partition(";")[0].strip().lower()

    if (
        message.get_content_type() == "multipart/report"
        or "x-failed-recipients" in headers
        or re.search(r"mailer-daemon|(^|<)postmaster@|^<>$", value_of("from"))
    ):
        return "bounce"
    # A contact form is marked auto-generated, yet there is a client behind its Reply-To.
    from_form = value_of("auto-submitted") == "auto-generated" and "reply-to" in headers
    if (
        (value_of("auto-submitted", "no") != "no" and not from_form)
        or headers.keys() & {"x-autoreply", "x-autorespond"}
        or value_of("precedence") == "auto_reply"
        or _AWAY.match(subject)
    ):
        return "auto-reply"
    if value_of("return-path") == "<>":
        return "bounce"
    if (
        value_of("precedence") in ("bulk", "junk", "list")
        or headers.keys() & {"list-id", "list-unsubscribe"}
        or any(_NO_REPLY.match(person.address) for person in answer_to)
    ):
        return "bulk mail"
    return None
