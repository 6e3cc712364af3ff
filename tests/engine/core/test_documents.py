import base64
import json
import random

import pytest
from pydantic import TypeAdapter

from stateward.engine import (
    Agent,
    Document,
    Event,
    Final,
    Machine,
    Message,
    UserQueryReceived,
    read_document,
    state,
)
from stateward.engine.hooks import Redact, estimate_tokens
from stateward.engine.testing import ScriptedModel

PDF = b"%PDF-1.4\n\xe2\xe3\xcf\xd3\n"
TEXTS = [
    "Café",
    "£5",
    "Total: 12 €",
    "name,city\r\nJosé,São Paulo\r\n",
    "naïve — “quoted”\n" * 50,
    "plain",
    "",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.log", "README"])
def test_every_kind_of_unicode_gives_the_same_document(tmp_path, encoding, name):
    for text in TEXTS:
        (tmp_path / name).write_bytes(text.encode(encoding))
        document = read_document(tmp_path / name)
        assert document.text == text
        assert document == Document.from_bytes(text.encode(), name=name)


@pytest.mark.parametrize(
    "data",
    [
        "Müller;€5\n".encode() + "Café".encode("cp1252"),
        "Müller €".encode()[:-1],
        "Müller;€12".encode("utf-16-le"),
        "Miller;12".encode("utf-16-be"),
        "Miller;12".encode("utf-16")[:-1],
        "請求書,100".encode("shift_jis"),
        "Łódź".encode("cp1250"),
        b'<?xml version="1.0" encoding="UTF-8"?><a>\xe9</a>',
    ],
)
def test_text_whose_encoding_could_only_be_guessed_is_refused_with_the_fix(data):
    with pytest.raises(ValueError, match=r"'a\.csv' is not valid UTF-8.*text/csv; charset="):
        Document.from_bytes(data, name="a.csv")


def test_text_that_is_not_in_the_encoding_given_is_refused():
    with pytest.raises(ValueError, match="is not valid shift_jis"):
        Document.from_bytes("請求書".encode("shift_jis")[:-1], media_type="text/csv; charset=shift_jis")


@pytest.mark.parametrize(
    ("text", "encoding", "options"),
    [
        ('<?xml version="1.0" encoding="ISO-8859-2"?><a>Łódź</a>', "iso-8859-2", {"name": "a.xml"}),
        ('<?xml version="1.0" encoding="UTF-16"?><a>Łódź</a>', "utf-8", {"name": "a.xml"}),
        ('<meta charset="windows-1251"><p>Да</p>', "cp1251", {"name": "a.html"}),
        ("Müller;€12", "utf-16-le", {"media_type": "text/csv; charset=UTF-16LE"}),
        ("Müller;€12", "cp1252", {"media_type": "text/csv; charset=Windows-1252"}),
    ],
)
def test_an_encoding_that_the_file_or_its_type_states_is_used(text, encoding, options):
    document = Document.from_bytes(text.encode(encoding), **options)
    assert document.text == Document.model_validate_json(document.model_dump_json()).text == text


@pytest.mark.parametrize(
    ("document", "media_type", "name", "text"),
    [
        (Document.from_bytes(PDF), "application/pdf", "document.pdf", None),
        (Document.from_bytes(PDF, name="scan.txt"), "application/pdf", "scan.txt", None),
        (Document.from_bytes(b"# Hi", name="A.MD"), "text/markdown", "A.MD", "# Hi"),
        (Document.from_bytes(b"{}", name="a.json"), "application/json", "a.json", "{}"),
        (Document.from_bytes(b"", name="empty"), "text/plain", "empty", ""),
        (Document.from_bytes(b"\0\1\2\xff", name="a.dat"), "application/octet-stream", "a.dat", None),
        (
            Document.from_bytes(b"a,b", name="a.csv", media_type="application/vnd.ms-excel"),
            "text/csv",
            "a.csv",
            "a,b",
        ),
        (
            Document.from_bytes(b"\xc4\xe0", media_type="text/plain; charset=cp1251"),
            "text/plain",
            "document.txt",
            "Да",
        ),
        (Document(url="data:,Hello%2C%20you"), "text/plain", "document.txt", "Hello, you"),
        (Document(url="data:text/csv;charset=latin-1;base64,6Q=="), "text/csv", "document.csv", "é"),
        (Document(url="https://example.com/a%20b.pdf?x=1"), "application/pdf", "a b.pdf", None),
        (Document(url="https://example.com/pdf/1706.03762"), "application/pdf", "1706.03762", None),
        (Document(url="https://example.com/a.txt"), "text/plain", "a.txt", None),
    ],
)
def test_the_type_and_name_are_worked_out_and_read_back_the_same(document, media_type, name, text):
    assert (document.media_type, document.name, document.text) == (media_type, name, text)
    assert Document.model_validate_json(document.model_dump_json()) == document


@pytest.mark.parametrize(
    ("url", "fix"), [("report.pdf", "read_document"), ("data:text/csv;base64,a", "from_bytes")]
)
def test_a_url_that_holds_no_file_is_refused_with_the_fix(url, fix):
    with pytest.raises(ValueError, match=fix):
        Document(url=url)


@pytest.mark.parametrize("value", [Message(role="user"), UserQueryReceived(content="Hi")])
def test_nothing_that_keys_derive_from_mentions_documents_when_there_are_none(value):
    schemas = [TypeAdapter(type(value)).json_schema(mode=mode) for mode in ("validation", "serialization")]
    for form in (value.model_dump_json(), repr(value), str(value), dict(value), *schemas):
        assert "document" not in str(form).lower()


class Done(Event):
    pass


def asked(*prompts, hooks=()):
    model = ScriptedModel(*["ok"] * len(prompts))

    async def ask(run, event: Event) -> Done:
        for prompt in prompts:
            await run.ask(model, [prompt])
        return Done()

    work = state(ask)
    machine = Machine("m", work.on(Done).to(Final("done")), initial=work)
    with Agent(machine, hooks=hooks) as agent:
        return agent.run(Done()), [request.messages[0] for request in model.requests]


def test_prompts_that_differ_only_in_a_document_are_journalled_apart():
    prompts = [Message(role="user", documents=[Document.from_bytes(data)]) for data in (b"a", b"b")]
    outcome, _ = asked(*prompts)
    assert [request.messages[0] for request in outcome.prompts.values()] == prompts
    assert json.loads(prompts[0].model_dump_json())["documents"][0]["name"] == "document.txt"


def test_redaction_masks_a_text_document_and_leaves_a_pdf_whole():
    looks_like_a_key = base64.b64decode("AAA/AIza" + "x" * 35 + "/")
    pdf = Document.from_bytes(b"%PDF-1" + looks_like_a_key + random.Random(1).randbytes(1_000))
    note = Document.from_bytes("Écrivez à ana@example.com".encode("utf-16"), name="note.txt")
    _, (sent,) = asked(Message(role="user", documents=[pdf, note]), hooks=[Redact()])
    assert sent.documents[0] == pdf
    assert sent.documents[1].text == "Écrivez à [email]"


def test_documents_count_towards_the_estimate_of_tokens():
    def tokens(data):
        return estimate_tokens([Message(role="user", documents=[Document.from_bytes(data)])])

    assert tokens(b"word" * 1_000) == pytest.approx(1_000, abs=20)
    assert tokens(PDF) == pytest.approx(2_000, abs=20)
    assert tokens(PDF + bytes(1_000_000)) == pytest.approx(20_000, abs=20)
