"""The errors of `smtplib`, at each step of sending a mail."""

import smtplib

import pytest

from tests.support.faulty import failure_from, never_accepting, refusing, serving, silence

USUAL = {
    "greeting": "220 hi",
    "ehlo": "250 hi",
    "mail": "250 ok",
    "rcpt": "250 ok",
    "data": "354 go",
    "body": "250 queued",
    "quit": "221 bye",
}
HANG_UP, SILENCE = "hang up", "silence"


def mail_server(**unusual):
    def step(connection):
        with connection.makefile("rb") as lines:
            at = "greeting"
            while at and (reply := {**USUAL, **unusual}.get(at, "250 ok")) != HANG_UP:
                if reply == SILENCE:
                    return silence(connection)
                connection.sendall(f"{reply}\r\n".encode())
                if reply.startswith("354"):
                    at = "body"
                    while lines.readline() not in (b".\r\n", b""):
                        pass
                else:
                    at = lines.readline()[:4].decode().lower()

    return serving(step)


def outcome(server, host="127.0.0.1", timeout=20):
    def send():
        with smtplib.SMTP(host, port, local_hostname="test", timeout=timeout) as smtp:
            smtp.sendmail("a@example.com", ["b@example.com"], "Hello")

    with server as port:
        failure = failure_from(send)
    return failure.kind, failure.code


def test_a_mail_that_was_never_handed_over_is_transient():
    not_sent = ("transient", "no_connection")
    assert outcome(refusing()) == not_sent
    assert outcome(refusing(), host="nowhere.invalid") == not_sent
    assert outcome(never_accepting(), timeout=0.05) == not_sent
    assert outcome(mail_server(greeting=SILENCE), timeout=0.05) == not_sent
    for step in ("greeting", "ehlo", "mail", "rcpt"):
        assert outcome(mail_server(**{step: HANG_UP})) == not_sent


def test_a_mail_that_may_have_been_taken_is_unknown():
    assert outcome(mail_server(body=HANG_UP)) == ("unknown", "cut_off")
    assert outcome(mail_server(body=SILENCE), timeout=0.3) == ("unknown", "timeout")
    assert outcome(mail_server(body="que")) == ("unknown", "cut_off")
    assert outcome(mail_server(quit="421 closing")) == ("unknown", "cut_off")


@pytest.mark.parametrize("step", ["greeting", "mail", "rcpt", "data", "body"])
def test_a_reply_code_decides_the_kind(step):
    assert outcome(mail_server(**{step: "451 later"})) == ("transient", "smtp_451")
    assert outcome(mail_server(**{step: "550 never"})) == ("permanent", "smtp_550")
