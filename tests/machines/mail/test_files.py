import mailbox

import pytest

from stateward.engine import BadInput
from stateward.machines.mail import read_mail
from tests.machines.mail.messages import mail, raw

BODY = "Café?\n\nFrom Monday at 10:30 I am free."
SAVED = {
    "as is": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Latin-1": lambda text: text.encode("latin-1"),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_mail_is_the_same_however_it_was_saved(tmp_path, way):
    text = raw(BODY).decode()
    (tmp_path / "one.eml").write_bytes(SAVED[way](text))
    (tmp_path / "two.mbox").write_bytes(SAVED[way](f"From - Mon Mar  2 09:14:00 2026\n{text}\n" * 2))
    assert list(read_mail(tmp_path)) == [mail(BODY)] * 3
    assert mail(BODY).body == BODY


@pytest.mark.parametrize(
    ("kind", "message", "answered"),
    [(mailbox.mbox, mailbox.mboxMessage, "A"), (mailbox.Maildir, mailbox.MaildirMessage, "RS")],
)
def test_a_mailbox_gives_all_but_its_answered_mail(tmp_path, kind, message, answered):
    box = kind(tmp_path / "box")
    box.add(raw(BODY))
    old = message(raw("Dealt with"))
    old.set_flags(answered)
    box.add(old)
    box.close()
    assert list(read_mail(tmp_path / "box")) == [mail(BODY)]


def test_mail_still_being_delivered_to_a_maildir_is_left(tmp_path):
    mailbox.Maildir(tmp_path / "box")
    (tmp_path / "box/tmp/half").write_bytes(raw())
    (tmp_path / "box/dovecot-uidlist").write_text("3 V1")
    assert list(read_mail(tmp_path)) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"\x89PNG\r\n\x1a\n\x00", "mail headers"),
        (b"Shopping: eggs\n", "mail headers"),
        (b"From the desk of Mara\nHello", "mail headers"),
        (b"\xd0\xcf\x11\xe0\xa1", "Save the mail as .eml"),
        (raw(From="Mara"), "'Mara', has no address"),
    ],
)
def test_a_file_that_is_not_mail_gets_one_line_and_the_rest_is_read(tmp_path, content, cause):
    (tmp_path / "a.eml").write_bytes(content)
    (tmp_path / "b.eml").write_bytes(raw())
    bad, good = read_mail(tmp_path)
    [line] = bad.message.splitlines()
    assert line.startswith(str(tmp_path / "a.eml")) and cause in line
    assert good == mail()


def test_a_missing_file_is_named(tmp_path):
    missing = tmp_path / "gone.eml"
    assert list(read_mail(missing)) == [BadInput(f"{missing} cannot be read: No such file or directory.")]
