import ssl

import pytest
from imapclient import IMAPClient

from stateward.engine import Failure, StatewardError
from stateward.machines.mail.servers import ImapFolder, Server, send
from tests.machines.mail.messages import PASSWORD, mail, raw

MESSAGE = b"Subject: Hi\r\n\r\n.\r\nStill here\r\n"


def post(url, to="mara@example.com"):
    send(Server.at(url, "smtp"), "robin@example.com", [to], MESSAGE)


def failure_of(work, *args):
    with pytest.raises(Failure) as caught:
        work(*args)
    return caught.value


@pytest.mark.parametrize(("tls", "to"), [("starttls", "mara@example.com"), ("implicit", "zoë@example.com")])
def test_mail_is_sent_over_tls_after_logging_in(smtp, tls, to):
    office = smtp(tls=tls)
    post(office.url, to=to)
    [envelope] = office.received
    assert (office.logins, envelope.rcpt_tos, envelope.content) == (1, [to], MESSAGE)


def test_no_password_goes_to_a_server_without_tls(smtp):
    office = smtp(tls=None)
    failure = failure_of(post, office.url)
    assert (failure.kind, office.logins) == ("permanent", 0)
    assert "STARTTLS" in failure.message


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_no_password_goes_to_a_server_with_an_untrusted_certificate(smtp, monkeypatch, tls):
    office = smtp(tls=tls)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert (failure_of(post, office.url).kind, office.logins) == ("permanent", 0)


@pytest.mark.parametrize(
    ("answer", "kind"), [("451 Later", "transient"), ("554 No", "permanent"), ("drop", "unknown")]
)
def test_the_answer_to_data_decides_the_kind_of_failure(smtp, answer, kind):
    assert failure_of(post, smtp(answer).url).kind == kind


def test_a_wrong_password_is_permanent_and_a_closed_port_transient(smtp, monkeypatch, closed_port):
    for password, cause in [("wrong", "535"), ("", "STATEWARD_SMTP_PASSWORD"), ("pässword", "535")]:
        monkeypatch.setenv("STATEWARD_SMTP_PASSWORD", password)
        failure = failure_of(post, smtp().url)
        assert failure.kind == "permanent" and cause in failure.message
    assert failure_of(post, f"smtp://127.0.0.1:{closed_port}").kind == "transient"


@pytest.mark.parametrize("url", ["mail.example.com", "imaps://a:secret@example.com", "smtp://a:secret@x:y"])
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(StatewardError, match=r"smtps://USER@HOST|STATEWARD_SMTP_PASSWORD") as caught:
        Server.at(url, "smtp")
    assert "secret" not in str(caught.value)


@pytest.mark.imap
@pytest.mark.parametrize("scheme", ["imap", "imaps"])
def test_imap_gives_each_unanswered_mail_once_and_marks_nothing(dovecot, certificate, scheme):
    port = dovecot.secure if scheme == "imaps" else dovecot.plain
    box = ImapFolder(Server.at(f"{scheme}://{scheme}@127.0.0.1:{port}/Aufträge", "imap"))
    with IMAPClient("127.0.0.1", dovecot.secure, ssl_context=ssl.create_default_context()) as client:
        client.login(scheme, PASSWORD)
        client.create_folder("Aufträge")
        client.append("Aufträge", raw("Dealt with"), [b"\\Answered"])
        client.append("Aufträge", raw("First"))
        assert box.new_mail() == [mail("First")]
        client.append("Aufträge", raw("Second"))
        assert box.new_mail() == [mail("Second")]
        assert box.new_mail() == []
        client.select_folder("Aufträge", readonly=True)
        assert len(client.search("UNSEEN")) == 3


@pytest.mark.imap
@pytest.mark.parametrize(
    ("folder", "password", "cause"), [("Temporary", PASSWORD, "Temporary"), ("", "wrong", "password")]
)
def test_a_wrong_imap_setting_is_named(dovecot, certificate, monkeypatch, folder, password, cause):
    monkeypatch.setenv("STATEWARD_IMAP_PASSWORD", password)
    box = ImapFolder(Server.at(f"imaps://robin@127.0.0.1:{dovecot.secure}/{folder}", "imap"))
    failure = failure_of(box.new_mail)
    assert failure.kind == "permanent" and cause in failure.message


@pytest.mark.imap
def test_a_login_that_dovecot_cannot_check_is_transient(dovecot, certificate):
    box = ImapFolder(Server.at(f"imaps://backend-down@127.0.0.1:{dovecot.secure}", "imap"))
    failure = failure_of(box.new_mail)
    assert failure.kind == "transient" and "[UNAVAILABLE] Temporary authentication failure" in failure.message
