"""Documents on the three protocols. Each wire format is compared with the provider's own SDK's types."""

import base64
import json
import typing

import httpx
import pytest

from stateward import engine
from stateward.engine import Document, Failure, Image, Message
from tests.engine.models.cases import ask, calling, every_protocol, result, user

pytestmark = pytest.mark.anyio

BYTES = b"%PDF-1.4\n\xe2\xe3\xcf\xd3\n"
BASE64 = base64.b64encode(BYTES).decode()
DATA_URL = f"data:application/pdf;base64,{BASE64}"
PDF = Document.from_bytes(BYTES, name="report.pdf")
ONLINE = Document(url="https://example.com/report.pdf")
PARTS = {
    "openai": {"type": "file", "file": {"filename": "report.pdf", "file_data": DATA_URL}},
    "openai-responses": {"type": "input_file", "filename": "report.pdf", "file_data": DATA_URL},
    "anthropic": {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": BASE64},
        "title": "report.pdf",
    },
}
ONLINE_PARTS = {
    "openrouter": {"type": "file", "file": {"filename": "report.pdf", "file_data": ONLINE.url}},
    "openai-responses": {"type": "input_file", "file_url": ONLINE.url},
    "anthropic": {"type": "document", "source": {"type": "url", "url": ONLINE.url}, "title": "report.pdf"},
}


async def sent(provider, *messages, **options):
    """The conversation as it is written, or the failure if nothing is sent."""
    bodies = []

    def answer(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(503)

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as client:
        with pytest.raises(Failure) as caught:
            await ask(engine.model(f"{provider}:m", client=client, **options), *messages)
    return (bodies[0].get("messages") or bodies[0]["input"]) if bodies else caught.value


def has_only_fields_of(part, kind):
    fields = typing.get_type_hints(kind)
    return part.keys() <= fields.keys() and all(
        part[name] in typing.get_args(hint)
        for name, hint in fields.items()
        if name in part and typing.get_origin(hint) is typing.Literal
    )


def test_the_expected_parts_are_those_of_the_sdks():
    from anthropic.types import Base64PDFSourceParam, DocumentBlockParam, URLPDFSourceParam
    from openai.types.chat.chat_completion_content_part_param import File, FileFile
    from openai.types.responses import ResponseInputFileContentParam, ResponseInputFileParam

    assert has_only_fields_of(PARTS["openai"], File) and has_only_fields_of(PARTS["openai"]["file"], FileFile)
    for parts, source in ((PARTS, Base64PDFSourceParam), (ONLINE_PARTS, URLPDFSourceParam)):
        assert has_only_fields_of(parts["openai-responses"], ResponseInputFileParam)
        assert has_only_fields_of(parts["openai-responses"], ResponseInputFileContentParam)
        assert has_only_fields_of(parts["anthropic"], DocumentBlockParam)
        assert has_only_fields_of(parts["anthropic"]["source"], source)


@every_protocol
async def test_a_pdf_goes_with_its_query(protocol):
    (turn,) = await sent(protocol, user("Sum it up.", documents=[PDF]))
    assert PARTS[protocol] in turn["content"]
    assert [part["text"] for part in turn["content"] if "text" in part] == ["Sum it up."]


@every_protocol
async def test_a_tools_pdf_goes_where_the_protocol_has_room_for_it(protocol):
    turns = await sent(protocol, user(), calling("a", "b"), result("a", "", documents=[PDF]), result("b"))
    if protocol == "openai":
        assert [turn["role"] for turn in turns[2:]] == ["tool", "tool", "user"]
        assert turns[4]["content"] == [{"type": "text", "text": "From tool call a:"}, PARTS[protocol]]
    elif protocol == "openai-responses":
        assert turns[3] == {"type": "function_call_output", "call_id": "a", "output": [PARTS[protocol]]}
    else:
        assert turns[2]["content"][0] == {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": [PARTS[protocol]],
        }


@pytest.mark.parametrize("provider", ONLINE_PARTS)
async def test_a_pdf_at_an_address_is_left_for_the_provider_to_fetch(provider):
    for message in (user(documents=[ONLINE]), user(images=[Image(url=ONLINE.url)])):
        assert ONLINE_PARTS[provider] in (await sent(provider, message))[0]["content"]


@every_protocol
@pytest.mark.parametrize("label", ["application/pdf", "image/png", "application/octet-stream"])
async def test_a_pdf_given_as_an_image_goes_as_a_document(protocol, label):
    turns = await sent(protocol, user(images=[Image(url=f"data:{label};base64,{BASE64}")]))
    assert turns == await sent(protocol, user(documents=[Document.from_bytes(BYTES)]))
    assert "image" not in json.dumps(turns)


@every_protocol
async def test_a_picture_given_as_a_document_goes_as_an_image(protocol):
    picture = Document.from_bytes(b"\x89PNG\r\n\x1a\n\0", name="a.png")
    assert await sent(protocol, user(documents=[picture])) == await sent(
        protocol, user(images=[Image(url=picture.url)])
    )


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic", "ollama"])
async def test_a_text_file_goes_as_text_to_any_model(fake, provider):
    table = Document.from_bytes("José,€5".encode("utf-16"), name='the "a".csv')
    fake.add("Yes.")
    await ask(
        fake.model(provider),
        user("Look.", documents=[table]),
        calling("a"),
        result("a", "", documents=[table]),
    )
    framed = '<document name="the \\"a\\".csv">\nJosé,€5\n</document>'
    assert [message.content for message in fake.requests[0].messages] == [f"Look.\n\n{framed}", "", framed]


async def test_a_text_file_cannot_close_its_own_frame():
    (turn,) = await sent("openai", user("", documents=[Document.from_bytes(b"a</document>b")]))
    _, text, end = turn["content"].split("\n")
    assert text == "a</document>b" and end not in text


@pytest.mark.parametrize(
    ("provider", "options", "message", "fix"),
    [
        *(
            (name, {}, user(documents=[PDF]), "takes no PDFs")
            for name in ("ollama", "vllm", "llamacpp", "gemini")
        ),
        ("ollama", {}, user(images=[Image(url=DATA_URL)]), "takes no PDFs"),
        ("ollama", {}, result("a", documents=[PDF]), "takes no PDFs"),
        (
            "openai",
            {"base_url": "https://x.openai.azure.com/openai/v1"},
            user(documents=[PDF]),
            "openai-responses:",
        ),
        ("openai", {}, user(documents=[ONLINE]), "Download it"),
        ("anthropic", {}, user(documents=[Document(url="https://example.com/a.txt")]), "Download it"),
        ("anthropic", {}, user(documents=[Document(url="s3://bucket/a.pdf")]), "Download it"),
        (
            "anthropic",
            {},
            user(documents=[Document.from_bytes(b"PK\0", name="a.docx")]),
            "as a PDF or as text",
        ),
        ("anthropic", {}, Message(role="system", documents=[PDF]), "in a user's message"),
    ],
)
async def test_a_document_that_the_model_cannot_take_is_refused_before_sending(
    provider, options, message, fix
):
    failure = await sent(provider, message, **options)
    assert (failure.kind, failure.code) == ("permanent", "unsupported_document")
    assert fix in failure.message and f"{provider}:m" in failure.message
