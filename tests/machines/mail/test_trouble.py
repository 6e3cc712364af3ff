"""Mail servers that refuse, are busy or hang up, at each step of IMAP and SMTP."""

import base64
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import anyio
import pytest

from stateward.engine import Agent, Failure, StatewardError
from stateward.engine.correction import MailNotifier, Notice
from stateward.machines import inbox
from stateward.machines.mail import Desk, watch, watching
from stateward.machines.mail.servers import ImapFolder, Server, send
from tests.machines.mail.messages import PASSWORD, mail, raw
from tests.support.kit import eventually

DROP = None
IMAP = {
    "greeting": "* OK ready",
    "CAPABILITY": "* CAPABILITY IMAP4rev1\r\nTAG OK done",
    "LOGIN": "TAG OK in",
    "EXAMINE": "* 2 EXISTS\r\n* OK [UIDVALIDITY 1] valid\r\nTAG OK [READ-ONLY] done",
    "SEARCH": "* SEARCH 1 2\r\nTAG OK done",
    "LOGOUT": "* BYE bye\r\nTAG OK done",
} | {
    f"FETCH {n}": f"* {n} FETCH (UID {n} BODY[] {{{len(raw(text))}}}\r\n{raw(text).decode()})\r\nTAG OK done"
    for n, text in ((1, "First"), (2, "Second"))
}
SMTP = {
    "greeting": "220 ready",
    "EHLO": "250-hello\r\n250 AUTH PLAIN LOGIN",
    "AUTH": "235 in",
    "MAIL": "250 ok",
    "RCPT": "250 ok",
    "DATA": "354 go on",
    ".": "250 taken",
    "QUIT": "221 bye",
}


@pytest.fixture
def scripted(certificate):
    """Starts a TLS server. At `step` it gives each of `answers` once, and it hangs up after one that ends in "!"."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)

    def start(usual, step, *answers):
        answers, heard = list(answers), []

        class Session(socketserver.BaseRequestHandler):
            def handle(self):
                # Without this the greeting waits 40 ms for an acknowledgement.
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                with (
                    suppress(OSError),
                    context.wrap_socket(self.request, server_side=True) as self.tls,
                    self.tls.makefile() as lines,
                ):
                    self.answer("greeting", "")
                    for line in lines:
                        heard.append(line.strip())
                        words = [word.upper() for word in line.split() if word != "UID"]
                        command = " ".join(words[usual is IMAP :]) + " "
                        if name := next((key for key in usual if command.startswith(f"{key} ")), None):
                            self.answer(name, line.split()[0])

            def answer(self, name, tag):
                text = answers.pop(0) if name == step and answers else usual[name]
                if text is not DROP:
                    self.tls.sendall(f"{text.removesuffix('!')}\r\n".replace("TAG", tag).encode())
                if text is DROP or text.endswith("!"):
                    raise ConnectionAbortedError

        server = running.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Session))
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        running.callback(server.shutdown)
        server.port, server.heard = server.server_address[1], heard
        server.url = f"{'imaps' if usual is IMAP else 'smtps'}://robin@127.0.0.1:{server.port}"
        return server

    with ExitStack() as running:
        yield start


def failure_of(work, *args):
    with pytest.raises(Failure) as caught:
        work(*args)
    return caught.value


def folder_at(server):
    return ImapFolder(Server.at(server.url, "imap"))


def post(server, sender="robin@example.com"):
    send(Server.at(server.url, "smtp"), sender, ["mara@example.com"], b"Subject: Hi\r\n\r\nHello")


def notify(server, sender="robin@example.com"):
    login = {"user": "robin", "password": PASSWORD, "security": "tls", "port": server.port}
    MailNotifier("127.0.0.1", to="mara@example.com", sender=sender, **login)(
        Notice(subject="", body="", key="")
    )


@pytest.mark.parametrize("step", ["greeting", "CAPABILITY", "LOGIN", "EXAMINE", "SEARCH", "FETCH 1"])
@pytest.mark.parametrize("answer", [DROP, "* BYE Shutting down!", "TAG NO [UNAVAILABLE] Shutting down"])
def test_imap_trouble_at_any_step_is_transient_and_loses_no_mail(scripted, step, answer):
    if step == "greeting" and answer and "TAG" in answer:
        answer = "* NO Shutting down"
    folder = folder_at(scripted(IMAP, step, answer))
    failure = failure_of(folder.new_mail)
    assert failure.kind == "transient" and "password" not in failure.message
    dropped_by_imaplib = (step, answer and answer[:6]) == ("CAPABILITY", "TAG NO")
    assert answer is DROP or dropped_by_imaplib or "Shutting down" in failure.message
    assert sorted(found.body for found in folder.new_mail()) == ["First", "Second"]


@pytest.mark.parametrize(
    ("step", "answer", "kind"),
    [
        ("LOGIN", "NO [ALERT] Too many simultaneous connections. (Failure)", "transient"),
        ("LOGIN", "NO [LIMIT] Slow down", "transient"),
        ("LOGIN", "NO [INUSE] Locked by another session", "transient"),
        ("LOGIN", "NO [SERVERBUG] Oops", "transient"),
        ("LOGIN", "NO Server Unavailable. 15", "transient"),
        ("EXAMINE", "BAD User is authenticated but not connected.", "transient"),
        ("SEARCH", "NO System error", "transient"),
        ("LOGIN", "NO [AUTHENTICATIONFAILED] Invalid credentials, try again", "permanent"),
        ("LOGIN", "NO [ALERT] Application-specific password required", "permanent"),
        ("LOGIN", "NO LOGIN failed.", "permanent"),
        ("EXAMINE", "NO [NONEXISTENT] Unknown Mailbox", "permanent"),
    ],
)
def test_an_imap_refusal_is_judged_by_its_words_and_repeats_them(scripted, step, answer, kind):
    failure = failure_of(folder_at(scripted(IMAP, step, f"TAG {answer}")).new_mail)
    assert failure.kind == kind and answer.split(" ", 1)[1].rstrip(".") in failure.message
    assert ("STATEWARD_IMAP_PASSWORD" in failure.message) == ((step, kind) == ("LOGIN", "permanent"))
    assert "b'" not in failure.message


@pytest.mark.parametrize("answer", [DROP, "TAG NO Damaged", "* 1 FETCH (UID 1 BODY[] {900}\r\nFrom:!"])
def test_a_mail_that_cannot_be_fetched_holds_up_no_other(scripted, answer):
    folder = folder_at(scripted(IMAP, "FETCH 1", *[answer] * 3))
    assert failure_of(folder.new_mail).kind == "transient"
    assert folder.new_mail() == [mail("Second")]
    assert "message 1" in failure_of(folder.new_mail).message
    assert folder.new_mail() == [mail("First")]


@pytest.mark.parametrize("step", ["greeting", "EHLO", "AUTH", "MAIL", "RCPT", "DATA"])
@pytest.mark.parametrize("answer", [DROP, "421 4.7.0 Come back later!", "454 4.7.0 Come back later"])
def test_smtp_trouble_before_the_message_is_transient(scripted, step, answer):
    server = scripted(SMTP, step, answer)
    failure = failure_of(post, server)
    assert failure.kind == "transient" and "password" not in failure.message
    assert answer is DROP or "4.7.0 Come back later" in failure.message
    assert "Hello" not in server.heard


@pytest.mark.parametrize("answers", [["535 5.7.8 Bad login"] * 2, ["535 5.7.8 Bad login!"]])
def test_a_refused_smtp_login_is_permanent_even_if_the_server_then_hangs_up(scripted, answers):
    failure = failure_of(post, scripted(SMTP, "AUTH", *answers))
    assert failure.kind == "permanent"
    assert "535 5.7.8 Bad login" in failure.message and "STATEWARD_SMTP_PASSWORD" in failure.message


def test_a_refused_greeting_keeps_the_servers_words(scripted):
    failure = failure_of(post, scripted(SMTP, "EHLO", "550 5.7.1 Invalid EHLO name!"))
    assert failure.kind == "permanent" and "Invalid EHLO name" in failure.message


def test_a_server_that_takes_no_password_says_to_use_a_token(scripted):
    failure = failure_of(post, scripted(SMTP, "EHLO", "250-hello\r\n250 AUTH XOAUTH2"))
    assert failure.kind == "permanent" and "XOAUTH2" in failure.message and "token" in failure.message


@pytest.mark.parametrize("deliver", [post, notify])
@pytest.mark.parametrize(
    ("step", "answer"), [("AUTH", "504 Not that way"), ("QUIT", DROP), ("QUIT", "421 Busy")]
)
def test_mail_goes_once_despite_an_unusable_mechanism_or_a_rude_goodbye(scripted, deliver, step, answer):
    server = scripted(SMTP, step, answer)
    deliver(server)
    assert server.heard.count(".") == 1


@pytest.mark.parametrize("deliver", [post, notify])
@pytest.mark.parametrize("host", ["localhost", "laptop", "laptop.local", "localhost.localdomain"])
def test_the_greeting_names_the_senders_domain(scripted, monkeypatch, deliver, host):
    monkeypatch.setattr("socket.getfqdn", lambda: host)
    server = scripted(SMTP, None)
    deliver(server, "robin@example.com")
    assert server.heard[0].lower() == "ehlo example.com"


def test_a_notifier_greets_with_the_machines_own_name_if_it_has_a_full_one(scripted, monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda: "web1.example.net")
    notify(server := scripted(SMTP, None))
    assert server.heard[0].lower() == "ehlo web1.example.net"


def test_a_notifier_keeps_the_words_of_a_server_that_refuses_its_greeting(scripted):
    with pytest.raises(OSError, match="Try again later"):
        notify(scripted(SMTP, "EHLO", "421 4.7.0 Try again later, closing connection. (EHLO)!"))


def test_a_password_that_the_server_repeats_is_hidden(scripted):
    encoded = base64.b64encode(f"\0robin\0{PASSWORD}".encode()).decode()
    echo = f"Unknown: {PASSWORD} {encoded} \x1b[2J"
    imap = failure_of(folder_at(scripted(IMAP, "LOGIN", f"TAG BAD {echo}")).new_mail)
    smtp = failure_of(post, scripted(SMTP, "AUTH", *[f"500 {echo}"] * 2))
    with pytest.raises(OSError) as caught:
        notify(scripted(SMTP, "AUTH", *[f"500 {echo}"] * 2))
    for message in (imap.message, smtp.message, str(caught.value)):
        assert "Unknown: *** ***" in message and "\x1b" not in message


@pytest.mark.anyio
async def test_the_watch_outlasts_trouble_at_login(scripted, caplog):
    server = scripted(IMAP, "LOGIN", "TAG NO [UNAVAILABLE] Backend down", DROP, "* BYE Restarting!", DROP)
    async with Agent(inbox(), deps=Desk()) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: watch(agent, server.url, every=0.001))
        await eventually(lambda: len(agent.runs()) == 2)
        tasks.cancel_scope.cancel()
    assert caplog.text.count("Backend down") == caplog.text.count("answers again") == 1


@pytest.mark.anyio
@pytest.mark.parametrize(("answers", "logins"), [("-", 1), ("+--+---", 7)])
async def test_a_refused_login_stops_the_watch_at_once_unless_it_has_worked(scripted, answers, logins):
    server = scripted(IMAP, "LOGIN", *({"+": "TAG OK in", "-": "TAG NO LOGIN failed."}[a] for a in answers))
    async with Agent(inbox(), deps=Desk()) as agent:
        with pytest.raises(StatewardError, match="LOGIN failed"):
            await watch(agent, server.url, every=0.001)
    assert sum("LOGIN" in line for line in server.heard) == logins


@pytest.mark.anyio
@pytest.mark.parametrize("recovers", [True, False])
async def test_a_refused_token_is_tried_less_and_less_often_for_an_hour(scripted, monkeypatch, recovers):
    refusals = ["TAG NO [AUTHENTICATIONFAILED] Expired"] * (5 if recovers else 20)
    monkeypatch.setitem(IMAP, "AUTHENTICATE", "TAG OK in")
    server, waits = scripted(IMAP, "AUTHENTICATE", "TAG OK in", *refusals), []

    async def sleep(seconds):
        waits.append(seconds)
        if len(waits) > 8:
            raise TimeoutError("still watching")

    monkeypatch.setattr(watching, "anyio", SimpleNamespace(sleep=sleep, to_thread=anyio.to_thread))
    async with Agent(inbox(), deps=Desk()) as agent:
        with pytest.raises((StatewardError, TimeoutError), match="still watching" if recovers else "Expired"):
            await watch(agent, server.url, token=lambda: "token")
    assert waits == [30, 30, 120, 480, 900, 900, *([30, 30, 30] if recovers else [900, 900])]


def test_a_password_that_is_not_ascii_goes_by_plain_as_utf8(scripted, monkeypatch):
    for protocol in ("IMAP", "SMTP"):
        monkeypatch.setenv(f"STATEWARD_{protocol}_PASSWORD", "pä€")
    encoded = base64.b64encode("\0robin\0pä€".encode()).decode()
    post(server := scripted(SMTP, None))
    assert f"AUTH PLAIN {encoded}" in server.heard
    assert "ASCII" in failure_of(post, scripted(SMTP, "EHLO", "250-hello\r\n250 AUTH LOGIN")).message
    assert "Not ***" in failure_of(post, scripted(SMTP, "AUTH", "535 Not pä€")).message
    monkeypatch.setitem(IMAP, "AUTHENTICATE", "+ \r\nTAG OK in")
    assert len(folder_at(server := scripted(IMAP, None)).new_mail()) == 2
    assert encoded in server.heard
