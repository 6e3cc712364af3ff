from datetime import UTC, datetime

import pytest

from stateward.machines.mail.reply import compose
from tests.machines.mail.messages import ROBIN, mail, opened, text_of


def answer(asked, text="Yes."):
    return compose(asked, ROBIN, text, message_id="<2@example.com>", now=datetime(2026, 3, 3, tzinfo=UTC))


def test_the_reply_goes_to_reply_to_and_joins_the_thread():
    reply = opened(
        answer(mail(Reply_To="Desk <desk@example.com>", References="<a@x> <b@x>", Cc="c@example.com"))
    )
    assert (reply["From"], reply["To"], reply["Cc"]) == (str(ROBIN), "Desk <desk@example.com>", None)
    assert reply["In-Reply-To"] == "<1@example.com>"
    assert reply["References"].split() == ["<a@x>", "<b@x>", "<1@example.com>"]


def test_mail_without_a_message_id_gets_no_made_up_one():
    reply = opened(answer(mail(Message_ID=None)))
    assert (reply["In-Reply-To"], reply["References"]) == (None, None)


def test_a_long_message_id_stays_in_one_piece():
    long = f"<{'A' * 90}@example.com>"
    assert f"In-Reply-To: {long}\r\nReferences: {long}\r\n".encode() in answer(mail(Message_ID=long))


def test_a_long_thread_keeps_its_root_and_its_end():
    ids = opened(answer(mail(References=" ".join(f"<{n}@x>" for n in range(99)))))["References"].split()
    assert (ids[0], ids[-2], len(ids)) == ("<0@x>", "<98@x>", 21)


@pytest.mark.parametrize(
    ("subject", "expected"), [("Fee", "Re: Fee"), ("RE: re:Fee", "Re: Fee"), (None, "Re:")]
)
def test_the_subject_has_one_re(subject, expected):
    assert opened(answer(mail(Subject=subject)))["Subject"] == expected


def test_any_alphabet_travels_in_seven_bits():
    data = answer(mail("Grüße", From='"Müller, Zoë" <zoe@bücher.example>', Subject="記事 " * 30), "Да 🐝")
    [to] = opened(data)["To"].addresses
    assert data.isascii()
    assert (to.display_name, to.addr_spec) == ("Müller, Zoë", "zoe@xn--bcher-kva.example")
    assert opened(data)["Subject"].split() == ["Re:"] + ["記事"] * 30
    assert text_of(data) == "Да 🐝\n\nMüller, Zoë <zoe@bücher.example> wrote:\n> Grüße\n"


@pytest.mark.parametrize(
    "text", ["=?utf-8?q?x=0D=0ABcc:_eve@example.com?=", "=?utf-8?q?=3D=3Futf-8=3Fq=3Fx=3D0ABcc:_e=3F=3D?="]
)
def test_a_line_break_in_a_name_or_subject_adds_no_header(text):
    reply = opened(answer(mail(Subject=text, From=f'"{text}" <mara@example.com>')))
    assert reply.keys() == opened(answer(mail())).keys()
    assert [to.addr_spec for to in reply["To"].addresses] == ["mara@example.com"]
