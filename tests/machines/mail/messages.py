"""Mail for the tests to read."""

from email import message_from_bytes, policy
from pathlib import Path

import stateward.machines.mail
from stateward.machines.mail.message import Person, parse_mail

SAMPLES = Path(stateward.machines.mail.__file__).parent / "samples"
ROBIN = Person(address="robin@example.com", name="Robin Example")
PASSWORD = "correct-horse-7"


def raw(body="Have you written about beekeeping?", **headers):
    """A mail's bytes. `Message_ID=None` leaves that header out."""
    usual = {
        "From": "Mara Sample <mara@example.com>",
        "To": str(ROBIN),
        "Subject": "A question",
        "Date": "Mon, 02 Mar 2026 09:14:00 +0000",
        "Message_ID": "<1@example.com>",
    }
    head = "".join(f"{k.replace('_', '-')}: {v}\n" for k, v in (usual | headers).items() if v is not None)
    return head.encode() + b"\n" + (body if isinstance(body, bytes) else body.encode()) + b"\n"


def mail(*body, **headers):
    return parse_mail(raw(*body, **headers))


def opened(data):
    return message_from_bytes(data, policy=policy.default)


def text_of(data):
    return opened(data).get_body(["plain"]).get_content().replace("\r\n", "\n")


def calendar_file(*events):
    body = "".join(f"BEGIN:VEVENT\nUID:{n}\n{event}\nEND:VEVENT\n" for n, event in enumerate(events))
    return f"BEGIN:VCALENDAR\nVERSION:2.0\nPRODID:test\n{body}END:VCALENDAR\n".encode()
