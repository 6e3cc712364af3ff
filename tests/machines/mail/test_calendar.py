from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from icalendar import Calendar

from stateward.machines.mail.calendar import busy_times, invitation, is_free, working_slots
from tests.machines.mail.messages import ROBIN, calendar_file, mail

BERLIN = ZoneInfo("Europe/Berlin")
FRIDAY = datetime(2026, 3, 27, 12, tzinfo=BERLIN)  # the clocks go forward that weekend


@pytest.mark.parametrize(
    ("events", "day_and_time"),
    [
        ([], (30, 9, 0)),
        (["DTSTART:20260330T070000Z\nDTEND:20260330T081000Z"], (30, 10, 30)),
        (["DTSTART:20260330T090000\nDURATION:PT30M"], (30, 9, 30)),
        (["DTSTART;VALUE=DATE:20260330"], (31, 9, 0)),
        (["DTSTART;TZID=Europe/Berlin:20250106T090000\nDURATION:PT2H\nRRULE:FREQ=WEEKLY"], (30, 11, 0)),
        (["DTSTART;VALUE=DATE:20260330\nTRANSP:TRANSPARENT"], (30, 9, 0)),
        (["DTSTART;VALUE=DATE:20260330\nSTATUS:CANCELLED"], (30, 9, 0)),
    ],
)
def test_the_call_takes_the_first_free_working_half_hour(events, day_and_time):
    busy = busy_times(calendar_file(*events), FRIDAY)
    first = next(start for start in working_slots(FRIDAY, (9, 17)) if is_free(start, busy))
    assert first == datetime(2026, 3, *day_and_time, tzinfo=BERLIN)


@pytest.mark.parametrize(
    ("wish", "expected"),
    [
        (datetime(2026, 4, 2, 15), (4, 2, 15)),
        (datetime(2026, 4, 2, 13, tzinfo=UTC), (4, 2, 15)),
        (datetime(2026, 4, 2, 23), (4, 3, 9)),
        (datetime(1, 1, 1), (3, 30, 9)),
        (datetime(9999, 12, 31), (3, 30, 9)),
    ],
)
def test_a_wished_time_is_kept_if_it_is_in_reach(wish, expected):
    assert next(working_slots(FRIDAY, (9, 17), wish)) == datetime(2026, *expected, tzinfo=BERLIN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_calendar_is_read_in_any_encoding(encoding):
    ics = calendar_file("SUMMARY:Café\nDTSTART;VALUE=DATE:20260330").decode().encode(encoding)
    assert busy_times(ics, FRIDAY) == [tuple(datetime(2026, 3, day, tzinfo=BERLIN) for day in (30, 31))]


@pytest.mark.parametrize("line_end", [b"\r", b"\n", b" \r\n", b"\t\n\n"])
def test_a_calendar_is_read_with_any_line_ends_and_a_fold_inside_a_letter(line_end):
    lines = calendar_file("SUMMARY:Café\nDTSTART;VALUE=DATE:20260330").splitlines()
    ics = line_end.join(lines).replace(b"\xc3\xa9", b"\xc3\r\n \xa9").replace(b"202603", b"2026\r\n 03")
    assert busy_times(ics, FRIDAY) == [tuple(datetime(2026, 3, day, tzinfo=BERLIN) for day in (30, 31))]


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", b"BEGIN:VCARD\nEND:VCARD\n"])
def test_what_is_not_a_calendar_is_not_taken_for_an_empty_one(content):
    with pytest.raises(ValueError):
        busy_times(content, FRIDAY)


def test_the_invitation_is_a_request_from_the_writer_to_the_client():
    asked = mail(From='"Zoë; ROLE=CHAIR: \\"Z\\"" <zoe@example.com>', Subject="Tea, cake; more")
    calendar = Calendar.from_ical(invitation(asked, ROBIN, datetime(2026, 3, 30, 9, tzinfo=BERLIN), FRIDAY))
    [event] = calendar.events
    assert calendar["METHOD"] == "REQUEST"
    assert (event.start, event.end) == tuple(datetime(2026, 3, 30, 7, m, tzinfo=UTC) for m in (0, 30))
    assert (event["ORGANIZER"], event["ATTENDEE"]) == ("mailto:robin@example.com", "mailto:zoe@example.com")
    assert event["ATTENDEE"].params["CN"] == 'Zoë; ROLE=CHAIR: "Z"'
    assert event["SUMMARY"] == "Call: Tea, cake; more"
