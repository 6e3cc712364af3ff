"""The reply as an email, threaded under the one that it answers."""

import hashlib
import re
from datetime import datetime
from email import policy
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import format_datetime, quote

from stateward.machines.mail.message import Mail, Person
from stateward.machines.mail.text import one_line

_MAX_REFERENCES = 20
_MAX_HEADER = 400
# Headers are folded here: the email package's folding drops spaces and quotes, and encodes a long
# Message-ID, which breaks the thread. UTF-8 is left only in an address's local part, which cannot be encoded.
_POLICY = policy.SMTP.clone(cte_type="7bit", utf8=True, refold_source="none")


def message_id_from(seed: str, writer: Person) -> str:
    return f"<{hashlib.sha256(seed.encode()).hexdigest()[:32]}@{_domain(writer)}>"


def compose(
    mail: Mail, writer: Person, text: str, message_id: str, now: datetime, invitation: str | None = None
) -> bytes:
    subject = re.sub(r"(?i)^((re|aw|sv)(\[\d+\])? ?: *)+", "", mail.subject)
    thread = [*mail.references, *filter(None, [mail.message_id])]
    del thread[1:-_MAX_REFERENCES]  # keep the first, which identifies the thread
    headers = {
        "From": _display_address(writer),
        "To": ",\n ".join(map(_display_address, mail.answer_to)),
        "Subject": Header(_header_text(f"Re: {subject}"), header_name="Subject").encode(),
        "Date": format_datetime(now),
        "Message-ID": message_id,
        "In-Reply-To": mail.message_id,
        "References": "\n ".join(thread),
    }
    reply = EmailMessage(_POLICY)
    for name, value in headers.items():
        if value:
            reply.set_raw(name, value)
    quoted = "".join(f"> {line}".rstrip() + "\n" for line in mail.body.splitlines())
    reply.set_content(f"{text}\n\n{mail.sender} wrote:\n{quoted}" if quoted else text)
    if invitation:
        reply.add_attachment(invitation, "calendar", filename="invitation.ics", params={"method": "REQUEST"})
    return reply.as_bytes()


def envelope_address(person: Person) -> str:
    """The address as a mail server takes it."""
    return Address(username=person.address.rpartition("@")[0].strip('"'), domain=_domain(person)).addr_spec


def _display_address(person: Person) -> str:
    name = _header_text(person.name)
    if not name:
        return envelope_address(person)
    phrase = f'"{quote(name)}"' if name.isascii() else Header(name, "utf-8").encode()
    return f"{phrase} <{envelope_address(person)}>"


def _domain(person: Person) -> str:
    return person.address.rpartition("@")[2].encode("idna").decode()


def _header_text(text: str) -> str:
    # The client's program would decode "=?...?=" a second time, line breaks and all.
    return one_line(text)[:_MAX_HEADER].replace("=?", "= ?")
