import base64
import quopri
from contextlib import suppress
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateward.machines.mail.message import Mail, NotMail, Person, parse_mail
from stateward.machines.mail.reply import compose
from tests.machines.mail.messages import ROBIN, mail, opened, raw

TEXT = "Olá Zoë, the café pays £300."


@pytest.mark.parametrize(
    ("body", "charset", "transfer"),
    [
        (TEXT.encode(), "utf-8", "8bit"),
        (quopri.encodestring(TEXT.encode("latin-1")), "iso-8859-1", "quoted-printable"),
        (b"Ol=E1 Zo=EB, the ca=  \nf=E9 pays =A3300.", "iso-8859-1", "quoted-printable"),
        (base64.encodebytes(TEXT.encode()), "UTF-8", "Base64"),
        (base64.encodebytes(TEXT.encode()), "utf-8 ", "base64 "),
        (base64.encodebytes(TEXT.encode("utf-16")), "utf-16", "base64"),
        (TEXT.encode("utf-8-sig"), None, None),
        (TEXT.encode("latin-1"), None, None),
        (TEXT.encode("latin-1"), "us-ascii", None),
        (TEXT.encode("latin-1"), "utf-8", None),
        (TEXT.encode(), "iso-8859-1", None),
        (TEXT.encode(), "no-such-charset", None),
        (TEXT.replace("é", "e\u0301").encode(), None, None),
    ],
)
def test_a_body_reads_the_same_in_any_encoding(body, charset, transfer):
    content_type = charset and f"text/plain; charset={charset}"
    assert mail(body, Content_Type=content_type, Content_Transfer_Encoding=transfer).body == TEXT


@pytest.mark.parametrize(
    ("text", "charset", "declared"),
    [
        ("Здравствуйте, не могли бы вы написать статью про пчёл?", "koi8-r", None),
        ("こんにちは、記事を書いていただけますか。", "shift_jis", None),
        ("こんにちは", "iso-2022-jp", "iso-2022-jp"),
        ("Dziękuję", "iso-8859-2", "iso-8859-2"),
        ("“€5”", "cp1252", "iso-8859-1"),
    ],
)
def test_other_alphabets_are_read(text, charset, declared):
    assert (
        mail(text.encode(charset), Content_Type=declared and f"text/plain; charset={declared}").body == text
    )


def test_html_is_read_as_a_person_sees_it():
    page = (
        "<html><head><title>x</title><style>p{}</style></head><body><!-- hidden --><div>Dear\n<b>Ro</b>bin,"
        "</div>See <a href='https://example.com/brief'>the brief</a> &amp; reply.<br>Mara<script>1</script>"
    )
    expected = "Dear Robin,\nSee the brief <https://example.com/brief> & reply.\nMara"
    assert mail(page, Content_Type="text/html").body == expected


@pytest.mark.parametrize(("plain", "expected"), [("Plain words", "Plain words"), (" ", "Rich words")])
def test_attachments_are_named_and_kept_out_of_the_body(plain, expected):
    message = EmailMessage()
    message["From"] = "mara@example.com"
    message.set_content(plain)
    message.add_alternative("<p>Rich words</p>", subtype="html")
    message.add_attachment(b"%PDF", "application", "pdf", filename="résumé.pdf")
    message.add_attachment("Not the body", filename="notes.txt")
    message.add_attachment(opened(raw("Forwarded")))
    read = parse_mail(message.as_bytes())
    assert (read.body, read.attachments) == (expected, ("résumé.pdf", "notes.txt", "message/rfc822"))


@pytest.mark.parametrize(
    "header",
    [
        b"=?utf-8?b?TcO8bGxlciwgWm/Dqw==?= <zoe@example.com>",
        b"=?iso-8859-1?q?M=FCller=2C?=\n =?iso-8859-1?q?_Zo=EB?= <zoe@example.com>",
        '"Müller, Zoë" <zoe@example.com>'.encode(),
        '"Müller, Zoë" <zoe@example.com>'.encode("latin-1"),
    ],
)
def test_headers_are_decoded(header):
    assert parse_mail(b"From: " + header + b"\n\nHi").sender == Person(
        address="zoe@example.com", name="Müller, Zoë"
    )


def test_a_broken_date_or_a_bare_message_id_does_not_stop_the_mail():
    read = mail(Date="some day", Message_ID="bare@example.com")
    assert (read.date, read.message_id) == (None, "<bare@example.com>")


def test_nothing_that_a_terminal_obeys_gets_through():
    assert mail("\x1b[31mred\x1b[0m\x07\x00").body == "red"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Auto_Submitted": "auto-replied"}, "auto-reply"),
        ({"Auto_Submitted": "Auto-Generated; x=1"}, "auto-reply"),
        ({"X_Autoreply": "yes"}, "auto-reply"),
        ({"Subject": "Automatic reply: Invoice"}, "auto-reply"),
        ({"From": "Mail Delivery <MAILER-DAEMON@example.com>"}, "bounce"),
        ({"From": "MAILER-DAEMON"}, "bounce"),
        ({"From": "<>"}, "bounce"),
        ({"Return_Path": "<>"}, "bounce"),
        ({"Content_Type": "multipart/report; report-type=delivery-status"}, "bounce"),
        ({"Precedence": "Bulk"}, "bulk mail"),
        ({"List_Unsubscribe": "<mailto:off@example.com>"}, "bulk mail"),
        ({"From": "no-reply@example.com"}, "bulk mail"),
        ({"Auto_Submitted": "no"}, None),
        ({"Subject": "Out of office culture, a commission"}, None),
        (
            {"From": "noreply@example.com", "Reply_To": "al@example.com", "Auto_Submitted": "auto-generated"},
            None,
        ),
    ],
)
def test_mail_that_no_person_wrote_is_recognised(headers, expected):
    assert mail(**headers).automatic == expected


@pytest.mark.parametrize("message_id", ["<1@example.com>", None])
def test_identity_follows_the_words_and_not_the_route(message_id):
    first = mail("One", Message_ID=message_id)
    routed = mail("T25l", Message_ID=message_id, Received="by relay", Content_Transfer_Encoding="base64")
    assert routed.identity == first.identity
    assert mail("Two", Message_ID=message_id).identity != first.identity
    assert mail("One", Message_ID=message_id, Date="3 Mar 2026 09:14 +0000").identity != first.identity


def test_identity_is_the_same_in_every_version():
    """A change here would have every stored mail answered again."""
    assert mail().identity == "mail-94af98303048a020"


PIECES = st.sampled_from(
    [
        *b"=?utf-8?q? =?utf-7?q?+2AA- =?x?b? ?= =0A =0D =FF".split(),
        *b'\xff \x00 < > @ " , ; : ( ) \\ . .. a@example.com'.split(),
        *[b" ", b"\n ", "é".encode(), b"x" * 90, b"multipart/mixed; boundary=", b"text/html; charset="],
        *[b"attachment; filename*=", b"utf-8''%ff", b"<![", b"base64"],
    ]
)
NAMES = "From Reply-To Subject Date Message-ID References Content-Type Content-Disposition".split()  # noqa: SIM905
NOISE = st.lists(PIECES, max_size=8).map(b"".join)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.dictionaries(st.sampled_from(NAMES), NOISE), NOISE)
def test_any_mail_that_is_read_can_be_stored_and_answered(headers, body):
    head = b"".join(name.encode() + b": " + value + b"\n" for name, value in headers.items())
    with suppress(NotMail):
        read = parse_mail(head + b"From: mara@example.com\n\n" + body)
        assert Mail.model_validate_json(read.model_dump_json()) == read
        if not read.automatic:
            reply = opened(compose(read, ROBIN, "Hi", message_id="<2@example.com>", now=datetime.now(UTC)))
            assert reply.get_content().startswith("Hi")
            assert len(reply["To"].addresses) == len(read.answer_to)
