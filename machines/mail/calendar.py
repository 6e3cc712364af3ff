"""When the writer is free, and the invitation to a call."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from stateward.machines.mail.message import Mail, Person

Span = tuple[datetime, datetime]

CALL_LENGTH = timedelta(minutes=30)
HORIZON = timedelta(days=60)
_MIN_NOTICE = timedelta(hours=24)


def working_slots(now: datetime, hours: tuple[int, int], wish: datetime | None = None) -> Iterator[datetime]:
    """Working half hours in `now`'s time zone, from 24 hours ahead, or from `wish` if it is within 30 days."""
    earliest = now + _MIN_NOTICE
    if wish is not None:
        wish = wish.replace(tzinfo=wish.tzinfo or now.tzinfo)
        earliest = wish.astimezone(now.tzinfo) if now < wish < now + HORIZON / 2 else earliest
    start = datetime.combine(earliest.date(), time(), now.tzinfo)
    while start + CALL_LENGTH < now + HORIZON:
        if start >= earliest and start.weekday() < 5 and hours[0] <= start.hour < hours[1]:
            yield start
        start += CALL_LENGTH


def is_free(start: datetime, busy: Sequence[Span]) -> bool:
    return not any(begin < start + CALL_LENGTH and start < end for begin, end in busy)


def busy_times(ics: bytes, now: datetime) -> list[Span]:
    """What an iCalendar file has booked up to the horizon, repeats included. ValueError if it is not one."""
    import recurring_ical_events
    from icalendar import Calendar

    text = ics.decode(json.detect_encoding(ics), "replace")  # only times are read, so lost accents do no harm
    unfolded = re.sub(r"(\r\n?|\n)[ \t]", "", text).encode()
    calendar = Calendar.from_ical(b"\r\n".join(line.rstrip() for line in unfolded.splitlines()))
    if calendar.name != "VCALENDAR":
        raise ValueError("it holds no VCALENDAR")
    return [
        (_aware(event["DTSTART"].dt, now.tzinfo), _aware(event["DTEND"].dt, now.tzinfo))
        for event in recurring_ical_events.of(calendar).between(now, now + HORIZON)
        if event.get("TRANSP") != "TRANSPARENT" and event.get("STATUS") != "CANCELLED"
    ]


def invitation_times(invitation: bytes) -> list[Span]:
    """The time that one of our own invitations takes. An outbox may hold thousands, so they are not parsed."""
    found = re.findall(rb"(?m)^DTSTART:(\d{8}T\d{6}Z)", invitation)
    starts = (datetime.fromisoformat(text.decode()) for text in found)
    return [(start, start + CALL_LENGTH) for start in starts]


def _aware(when: date, zone: tzinfo | None) -> datetime:
    if isinstance(when, datetime):
        return when.replace(tzinfo=when.tzinfo or zone)
    return datetime.combine(when, time(), zone)


def invitation(mail: Mail, writer: Person, start: datetime, now: datetime) -> bytes:
    """A request that mail programs show with Accept and Decline."""
    from icalendar import Calendar, Event

    event = Event()
    event.add("uid", f"{mail.identity}@{writer.address.rpartition('@')[2]}")
    event.add("dtstamp", now.astimezone(UTC))
    event.add("dtstart", start.astimezone(UTC))
    event.add("dtend", start.astimezone(UTC) + CALL_LENGTH)
    event.add("sequence", 0)
    event.add("summary", f"Call: {mail.subject}" if mail.subject else "Call")
    event.add("organizer", f"mailto:{writer.address}", {"CN": writer.name or writer.address})
    for guest in mail.answer_to:
        attendee = {"CN": guest.name or guest.address, "PARTSTAT": "NEEDS-ACTION", "RSVP": "TRUE"}
        event.add("attendee", f"mailto:{guest.address}", attendee)
    calendar = Calendar(prodid="-//Stateward//inbox//EN", version="2.0", method="REQUEST")
    calendar.add_component(event)
    return bytes(calendar.to_ical())


def format_slot(start: datetime) -> str:
    return f"{start:%A} {start.day} {start:%B at %H:%M %Z}"
