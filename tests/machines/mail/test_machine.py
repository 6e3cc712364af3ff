import functools
import socket
import threading
from datetime import UTC, datetime, timedelta
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from icalendar import Calendar

from stateward import engine
from stateward.engine import Agent, Approve, EventRefused, Failure, Reject, Retry
from stateward.engine.testing import ScriptedModel, VirtualClock
from stateward.machines import inbox
from stateward.machines.mail import Desk, Edit, MailReceived, MarkSent, TryAgain
from tests.machines.mail.messages import (
    PASSWORD,
    ROBIN,
    SAMPLES,
    calendar_file,
    mail,
    opened,
    text_of,
)

MONDAY = datetime(2030, 1, 7, 8, tzinfo=UTC)
PLAIN = {"action": "none", "reply": "Yes, gladly."}
CALL = {"action": "schedule_call", "reply": "Let us talk."}


@pytest.fixture
def clock():
    with VirtualClock(start=MONDAY) as clock:
        yield clock


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


@pytest.fixture
def hire(clock, outbox):
    agents = []

    def make(*script, store=None, **settings):
        model = ScriptedModel(*script) if script else None
        usual = {"model": model, "articles": SAMPLES / "articles", "outbox": outbox, "timezone": "UTC"}
        desk = Desk(writer=str(ROBIN), **usual | settings)
        agents.append(Agent(inbox(), deps=desk, store=store))
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()


def receive(agent, letter=None, id=None):
    letter = letter or mail()
    return agent.run(MailReceived(mail=letter), id=id or letter.identity)


def the_reply(outbox):
    [file] = outbox.glob("*.eml")
    return file.read_bytes()


def test_nothing_is_written_until_the_writer_approves(hire, outbox):
    agent = hire(PLAIN)
    waiting = receive(agent)
    assert (waiting.path, waiting.event.content) == (["triage", "draft", "review"], "Yes, gladly.")
    assert not outbox.exists()
    done = agent.send(waiting.id, Approve())
    assert (done.status, done.state, done.degraded) == ("done", "answered", False)
    assert text_of(the_reply(outbox)).startswith("Yes, gladly.\n")
    assert opened(the_reply(outbox))["In-Reply-To"] == "<1@example.com>"


def test_a_search_adds_the_articles_that_match_the_models_query(hire):
    drafted = receive(
        hire({"action": "search_knowledge_base", "query": "bread", "reply": "See these."})
    ).event
    assert [hit.file for hit in drafted.hits] == ["sourdough.html"]
    assert drafted.content.endswith("About Deadlines https://example.com/robin/sourdough")


def test_a_search_that_finds_nothing_tells_the_writer(hire):
    drafted = receive(hire({"action": "search_knowledge_base", "query": "otters", "reply": "See."})).event
    assert (drafted.content, drafted.note) == ("See.", "No article matched.")


def test_a_missing_folder_of_articles_is_named(hire, tmp_path):
    outcome = receive(hire(articles=tmp_path / "typo"))
    assert outcome.state == "ask_writer" and "typo" in outcome.event.message


def test_a_call_is_an_invitation_attached_to_the_reply(hire, outbox):
    agent = hire(CALL | {"when": "2030-01-10T15:00:00"})
    agent.send(receive(agent).id, Approve())
    [attached] = opened(the_reply(outbox)).iter_attachments()
    assert (attached.get_content_type(), attached.get_param("method")) == ("text/calendar", "REQUEST")
    for ics in (attached.get_content(), next(outbox.glob("*.ics")).read_bytes()):
        assert Calendar.from_ical(ics).events[0].start == datetime(2030, 1, 10, 15, tzinfo=UTC)
    assert "Thursday 10 January at 15:00 UTC" in text_of(the_reply(outbox))


def test_a_time_is_offered_to_one_client_until_that_draft_is_rejected(hire):
    agent = hire(CALL, CALL, CALL)
    first, second = receive(agent, mail("One")), receive(agent, mail("Two"))
    assert second.event.call == first.event.call + timedelta(minutes=30)
    assert agent.send(first.id, Reject()).state == "rejected"
    assert receive(agent, mail("Three")).event.call == first.event.call


def test_approving_a_call_whose_time_has_passed_offers_a_new_one(hire, clock, outbox):
    agent = hire(CALL)
    waiting = receive(agent)
    clock.advance(timedelta(days=2), agent)
    again = agent.send(waiting.id, Approve())
    assert again.state == "review" and not list(outbox.glob("*.eml"))
    assert (
        again.event.content
        == "Let us talk.\n\nI have attached an invitation for Thursday 10 January at 09:00 UTC."
    )


@pytest.mark.parametrize("keep", [True, False])
def test_an_edit_is_sent_in_place_of_the_draft(hire, outbox, keep):
    agent = hire(CALL)
    assert agent.send(receive(agent).id, Edit(content="My own words.", invitation=keep)).state == "answered"
    assert text_of(the_reply(outbox)).startswith("My own words.\n\nMara Sample")
    assert (b"text/calendar" in the_reply(outbox)) == bool(list(outbox.glob("*.ics"))) == keep


def test_changes_inside_an_approval_are_refused_and_not_ignored(hire):
    agent = hire(PLAIN)
    with pytest.raises(EventRefused):
        agent.send(receive(agent).id, Approve(arguments={"content": "Other words."}))


def test_a_draft_that_nobody_looks_at_expires_and_frees_its_time(hire, clock, outbox):
    agent = hire(CALL)
    waiting = receive(agent)
    clock.advance(timedelta(days=8), agent)
    assert (agent.get(waiting.id).status, list(outbox.iterdir())) == ("failed", [])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"action": "none", "rep', "JSON"),
        (PLAIN | {"action": "send_flowers"}, "schedule_call"),
        (PLAIN | {"reply": "   "}, "reply"),
        (PLAIN | {"reply": "Write to agent@made-up.example."}, "agent@made-up.example"),
        (PLAIN | {"reply": "Write to ara@example.com."}, "ara@example.com"),
        (PLAIN | {"reply": "See https://made-up.example/me."}, "made-up.example/me"),
    ],
)
def test_a_bad_answer_goes_back_to_the_model_with_the_reason(hire, bad, reason):
    model = ScriptedModel(bad, PLAIN)
    outcome = receive(hire(model=model))
    assert (outcome.event.content, outcome.degraded) == ("Yes, gladly.", False)
    assert reason in model.requests[1].messages[-1].content


def test_addresses_that_the_mail_gave_may_be_repeated(hire):
    said = "I will copy Bo@example.com and mara@example.com, and read example.com/brief or www.example.com/brief."
    asked = mail("Copy bo@example.com. The brief is at https://www.example.com/brief/.")
    assert receive(hire(PLAIN | {"reply": said}), asked).event.content == said


def test_after_three_bad_answers_the_writer_is_asked(hire, outbox, told):
    agent = hire("no", "still no", "never", notify=told.append)
    stuck = receive(agent)
    assert [(notice.run, len(notice.tried)) for notice in told] == [(stuck.id, 3)]
    assert (stuck.state, stuck.event.kind, stuck.usage.calls) == ("ask_writer", "invalid", 3)
    with pytest.raises(EventRefused):
        agent.send(stuck.id, Approve())
    agent.send(stuck.id, Edit(content="By hand."))
    assert text_of(the_reply(outbox)).startswith("By hand.")


def test_a_long_mail_makes_a_short_prompt(hire):
    model = ScriptedModel(PLAIN)
    receive(hire(model=model), mail("> quoted\n" * 500 + "蜂" * 40_000))
    sent = "".join(message.content for message in model.requests[0].messages)
    assert len(sent.encode()) < 4096 and "蜂" in sent and "quoted" not in sent


def test_with_no_model_it_acknowledges_says_so_and_opens_no_connection(hire, monkeypatch):
    agent, connections = hire(), []
    monkeypatch.setattr(socket.socket, "connect", lambda *args: connections.append(args))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: connections.append(args))
    waiting = receive(agent)
    assert waiting.path == ["triage", "draft", "acknowledge", "review"]
    assert "no model is set" in waiting.event.note and "Rooftop Bees" in waiting.event.content
    assert agent.send(waiting.id, Approve()).degraded
    assert connections == []


def test_a_busy_model_is_tried_three_times_before_the_acknowledgement(hire):
    waiting = receive(hire(*[Failure("transient", "overloaded")] * 3))
    assert (waiting.path.count("draft"), waiting.degraded) == (3, True)
    assert "overloaded" in waiting.event.note


def test_a_batch_stops_calling_a_model_that_is_down(hire):
    model = ScriptedModel(default=Failure("transient", "overloaded"))
    agent = hire(model=model)
    assert {receive(agent, mail(f"Mail {n}")).path[-2] for n in range(4)} == {"acknowledge"}
    assert len(model.requests) == 5


def test_a_model_that_cannot_be_reached_gives_the_acknowledgement(outbox, closed_port, monkeypatch):
    monkeypatch.setattr("stateward.machines.mail.machine.RETRY", Retry(attempts=3, wait=0))
    model = engine.model("openai:any", base_url=f"http://127.0.0.1:{closed_port}/v1")
    with Agent(inbox(), deps=Desk(model=model, outbox=outbox)) as agent:
        assert receive(agent).path[-2:] == ["acknowledge", "review"]


@pytest.mark.parametrize(
    "headers", [{"Auto_Submitted": "auto-replied"}, {"From": "MAILER-DAEMON"}, {"From": "Robin@example.com"}]
)
def test_mail_from_no_client_is_not_answered(hire, headers):
    assert receive(hire(PLAIN), mail(**headers)).path == ["triage", "skipped"]


@pytest.mark.parametrize("message_id", ["<1@example.com>", None])
def test_a_mail_is_answered_once_whatever_the_run_or_store(hire, outbox, message_id):
    letter, one, other = mail(Message_ID=message_id), hire(PLAIN), hire(CALL)
    receive(one, letter), receive(other, letter)
    assert one.send(letter.identity, Approve()).state == "answered"
    first = the_reply(outbox)
    assert other.send(letter.identity, Approve()).state == "skipped"
    assert receive(one, letter).state == "answered"
    assert receive(one, letter, id="another").path == ["triage", "skipped"]
    assert the_reply(outbox) == first


def test_an_outbox_that_cannot_be_written_loses_no_approval(hire, outbox):
    agent = hire(PLAIN)
    outbox.write_text("a file is in the way")
    stuck = agent.send(receive(agent).id, Edit(content="My own words."))
    assert stuck.state == "check_delivery"
    outbox.unlink()
    assert agent.send(stuck.id, TryAgain()).state == "answered"
    assert text_of(the_reply(outbox)).startswith("My own words.")


@pytest.fixture
def website(tmp_path):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_call_avoids_what_a_calendar_on_the_web_has_booked(hire, website, tmp_path):
    (tmp_path / "robin.ics").write_bytes(calendar_file("DTSTART:20300108T090000Z\nDURATION:PT3H"))
    assert receive(hire(CALL, calendar=f"{website}/robin.ics")).event.call == datetime(
        2030, 1, 8, 12, tzinfo=UTC
    )


@pytest.mark.parametrize(("fault", "tries"), [("down", 3), ("missing", 1), ("garbled", 1)])
def test_a_failing_calendar_degrades_to_times_in_the_text(
    hire, website, tmp_path, outbox, closed_port, fault, tries
):
    (tmp_path / "garbled-private-key").write_text("<html>Sign in</html>")
    site = f"http://127.0.0.1:{closed_port}" if fault == "down" else website
    agent = hire(CALL, calendar=f"{site}/{fault}-private-key")
    done = agent.send(receive(agent).id, Approve())
    assert (done.degraded, done.path.count("schedule_call")) == (True, tries)
    assert "suit you?\n- Tuesday 8 January at 09:00 UTC\n- Wednesday 9" in text_of(the_reply(outbox))
    assert b"text/calendar" not in the_reply(outbox)
    assert "private-key" not in str(done.to_dict())


def test_a_passing_smtp_fault_is_retried_and_no_password_is_stored(hire, smtp, outbox, tmp_path):
    office = smtp(f"451 {PASSWORD} is busy")
    agent = hire(PLAIN, smtp=office.url, store=tmp_path / "runs.db")
    done = agent.send(receive(agent, mail(Reply_To="desk@example.com")).id, Approve())
    assert done.path[-4:] == ["send_reply", "send_reply.retry", "send_reply", "answered"]
    [envelope] = office.received
    assert (envelope.mail_from, envelope.rcpt_tos) == (ROBIN.address, ["desk@example.com"])
    assert envelope.content == the_reply(outbox)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("runs.db*") if file.is_file())
    assert b"is busy" in stored and PASSWORD.encode() not in stored


def test_a_lost_confirmation_goes_to_the_writer_and_is_never_sent_again(hire, smtp):
    office = smtp("drop")
    agent = hire(PLAIN, smtp=office.url)
    stuck = agent.send(receive(agent).id, Approve())
    assert (stuck.state, stuck.event.kind) == ("check_delivery", "unknown")
    with pytest.raises(EventRefused):
        agent.send(stuck.id, TryAgain())
    assert agent.send(stuck.id, MarkSent()).state == "answered"
    assert len(office.received) == 1


def test_a_reply_in_doubt_is_sent_again_only_by_a_writer_who_has_checked(hire, smtp, caplog):
    office = smtp("drop")
    agent = hire(PLAIN, smtp=office.url)
    stuck = agent.send(receive(agent).id, Approve())
    office.received.clear()  # the server lost it
    assert """TryAgain '{"checked": true}'""" in caplog.text
    with pytest.raises(EventRefused, match=r"(?s)checked.*It takes a different TryAgain, MarkSent"):
        agent.send(stuck.id, TryAgain())
    assert agent.send(stuck.id, TryAgain(checked=True)).state == "answered"
    with pytest.raises(EventRefused):
        agent.send(stuck.id, TryAgain(checked=True))
    assert len(office.received) == 1


def test_a_refused_reply_can_be_tried_again_and_a_fork_does_not_send_it_twice(hire, smtp):
    office = smtp("554 Over quota")
    agent = hire(PLAIN, smtp=office.url)
    waiting = receive(agent)
    assert "Over quota" in agent.send(waiting.id, Approve()).event.message
    assert agent.send(waiting.id, TryAgain()).state == "answered"
    assert agent.send(agent.fork(waiting.id, at=len(waiting.records)).id, Approve()).state == "skipped"
    assert len(office.received) == 1
