"""Logging in with an OAuth token. The tests' Dovecot takes its one password as the token."""

import shlex
import ssl
import sys
from functools import partial

import anyio
import pytest
from imapclient import IMAPClient

from stateward.engine import Agent, Approve, Failure, StatewardError
from stateward.engine.correction import MailNotifier, Notice, notifier
from stateward.machines import inbox
from stateward.machines.mail import Desk, MailReceived, watch
from stateward.machines.mail.command import app
from stateward.machines.mail.login import token_from
from stateward.machines.mail.servers import Server, send
from tests.machines.mail.messages import PASSWORD, ROBIN, mail, raw
from tests.support.cli import stateward
from tests.support.kit import eventually

NOTICE = Notice(subject="Down", body="", key="k")


@pytest.fixture(autouse=True)
def no_passwords(certificate, monkeypatch):
    monkeypatch.delenv("STATEWARD_SMTP_PASSWORD")
    monkeypatch.delenv("STATEWARD_IMAP_PASSWORD")


def post(office, token):
    send(Server.at(office.url, "smtp", token), "robin@example.com", ["mara@example.com"], b"\r\nHi\r\n")


def notify(office, token):
    port, user = int(office.url.rpartition(":")[2]), "robin@example.com"
    MailNotifier("127.0.0.1", port=port, to="ops@example.com", sender=user, user=user, token=token)(NOTICE)


@pytest.mark.parametrize("deliver", [post, notify])
def test_smtp_takes_a_token_or_asks_for_one_at_each_login(smtp, deliver):
    office, fresh = smtp(), iter(["good-2\n", "good-" + "3" * 500])
    for token in ("good-1", fresh.__next__, fresh.__next__):
        deliver(office, token)
    assert office.tokens == ["good-1", "good-2", "good-" + "3" * 500] and len(office.received) == 3


@pytest.mark.parametrize("deliver", [post, notify])
def test_a_refused_token_is_sent_once_and_not_repeated(smtp, deliver):
    office = smtp()
    with pytest.raises((Failure, OSError), match="535") as caught:
        deliver(office, "stale-1")
    assert office.tokens == ["stale-1"] and "stale-1" not in str(caught.value)


def test_the_environment_gives_a_token_to_the_desk_and_to_a_notifier(smtp, monkeypatch, tmp_path):
    office = smtp()
    monkeypatch.setenv("STATEWARD_SMTP_TOKEN", "good-1")
    notifier(f"{office.url}?to=ops@example.com&from=robin@example.com")(NOTICE)
    with Agent(inbox(), deps=Desk(writer=str(ROBIN), smtp=office.url, outbox=tmp_path)) as agent:
        assert agent.send(agent.run(MailReceived(mail=mail())).id, Approve()).state == "answered"
    assert office.tokens == ["good-1"] * 2


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


@pytest.mark.parametrize(
    ("token", "kind", "cause"),
    [
        (lambda: {}["access_token"], "transient", "access_token"),
        (lambda: {"access_token": "good-1"}, "permanent", "access token alone"),
        (lambda: "Bearer good-1", "permanent", "access token alone"),
        (lambda: "", "permanent", "access token alone"),
        (token_from(python("raise SystemExit('Offline')")), "transient", "exited with 1. Offline"),
        (token_from("./no-such-program robin"), "permanent", "cannot be run"),
    ],
)
def test_a_token_that_cannot_be_had_sends_nothing_and_names_the_cause(smtp, token, kind, cause):
    office = smtp()
    with pytest.raises(Failure, match=cause) as caught:
        post(office, token)
    assert caught.value.kind == kind and "good-1" not in caught.value.message and not office.tokens


def test_an_unusable_token_is_refused_before_any_mail():
    desk = partial(Desk, writer=str(ROBIN))
    with pytest.raises(StatewardError, match="plain function"):
        desk(smtp="smtp://robin@127.0.0.1", smtp_token=anyio.sleep_forever)
    with pytest.raises(StatewardError, match="USER@HOST"):
        desk(smtp="smtp://127.0.0.1", smtp_token="good-1")
    with pytest.raises(ValueError, match="user="):
        MailNotifier("127.0.0.1", to="a@example.com", sender="b@example.com", token="good-1")


def test_the_command_line_runs_a_command_for_the_token_and_stores_none(smtp, folder):
    office, command = smtp(), python("print('good' + '-token')")
    (folder / "one.eml").write_bytes(raw())
    settings = [f"writer={ROBIN}", f"smtp={office.url}", f"smtp_token_command={command}"]
    stateward("run", "inbox", "one.eml", "--id", "one", *(f"--set={setting}" for setting in settings))
    assert stateward("send", "one", "Approve").code == 0 and office.tokens == ["good-token"]
    assert not any(
        b"good-token" in file.read_bytes() for file in folder.glob("stateward.db*") if file.is_file()
    )


@pytest.mark.imap
@pytest.mark.anyio
@pytest.mark.parametrize("way", ["value", "function", "variable", "command"])
async def test_imap_takes_a_token(dovecot, monkeypatch, tmp_path, way):
    place = f"imaps://{tmp_path.name}@127.0.0.1:{dovecot.secure}"
    with IMAPClient("127.0.0.1", dovecot.secure, ssl_context=ssl.create_default_context()) as client:
        client.login(tmp_path.name, PASSWORD)
        client.append("INBOX", raw())
    monkeypatch.setattr(IMAPClient, "login", None)
    monkeypatch.setenv("STATEWARD_IMAP_TOKEN", PASSWORD if way == "variable" else "stale")
    outage_first = iter([lambda: 1 / 0])
    token = {"value": PASSWORD, "function": lambda: next(outage_first, lambda: PASSWORD)()}.get(way)
    feed = partial(watch, place=place, token=token, every=0.01)
    if way == "command":
        feed = app(watch=place, imap_token_command=python(f"print({PASSWORD!r})")).feed
    async with Agent(inbox(), deps=Desk(outbox=tmp_path)) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(feed, agent)
        await eventually(agent.runs)
        tasks.cancel_scope.cancel()
        assert [run.id for run in agent.runs()] == [mail().identity]


@pytest.mark.imap
def test_a_token_that_imap_refuses_stops_the_watch_with_the_servers_words(dovecot):
    with Agent(inbox(), deps=Desk()) as agent, pytest.raises(StatewardError) as caught:
        anyio.run(partial(watch, agent, f"imaps://robin@127.0.0.1:{dovecot.secure}", token="stale-1"))
    message = str(caught.value)
    assert "[AUTHENTICATIONFAILED]" in message and "expired" in message and "stale-1" not in message
