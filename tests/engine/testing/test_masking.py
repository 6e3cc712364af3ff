import base64
import html
import json
import re
from urllib.parse import quote

import pytest

from stateward.engine import Document
from stateward.engine.hooks import Redact
from stateward.engine.testing.masking.masker import Masker

PERSONAL = [
    "ann.lee+shop@mail.test", "zoë@bücher.test", "4111 1111 1111 1111", "378282246310005", "078-05-1120",
    "GB82 WEST 1234 5698 7654 32", "DE89370400440532013000", "+44 20 7946 0958", "(415) 867-5309",
]  # fmt: skip
SPELLINGS = {
    "plain": lambda text: f"Write to {text}, please.",
    "JSON": lambda text: json.dumps({"to": f"\n{text}"}),
    "JSON in JSON in prose": lambda text: "Got " + json.dumps(json.dumps(json.dumps([f"a\n{text}"]))),
    "repr": lambda text: f"KeyError({text!r})",
    "URL": lambda text: f"https://shop.test/?q={quote(f'to {text}', safe='')}",
    "HTML": lambda text: f"<p>{html.escape(text)}</p>",
    "document": lambda text: Document.from_bytes(f"to,{text}\n".encode(), name="a.csv").url,
    "bytes": lambda text: base64.urlsafe_b64encode(f"??? {text} >>>".encode()).decode(),
    "bytes in JSON": lambda text: json.dumps({"raw": base64.urlsafe_b64encode(text.encode()).decode()}),
    "key": lambda text: {text: 1},
}


def masked(data, **options):
    masker = Masker(**options)
    masker.find(data)
    return masker.mask(data)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_is_found_alone_and_becomes_that_spelling_of_the_stand_in(spell):
    for value in PERSONAL:
        assert (stand_in := masked(value)) != value
        assert masked(spell(value)) == spell(stand_in), value


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_given_value_is_masked_in_each_spelling(spell):
    for value in ("Zoë O'Neil", "Ann", '12 "High" St', "山田太郎"):
        assert (stand_in := masked(value, values=[value])) != value
        assert masked(spell(value), values=[value]) == spell(stand_in), value


def test_stand_ins_differ_from_each_other_and_are_still_what_redact_looks_for():
    values = [*PERSONAL, "person1@example.com", "5555 5555 5555 4444", "+44 20 7946 0959"]
    stand_ins = masked(values)
    assert len({*values, *stand_ins}) == 2 * len(values)
    assert list(map(Redact()._masked, stand_ins)) == list(map(Redact()._masked, values))


def test_code_that_tidies_a_value_gets_the_tidied_stand_in():
    typed, lower, card, digits, number = masked(
        ["Ann@Mail.test", "ann@mail.test", "4111-1111-1111-1111", "4111111111111111", 4111111111111111]
    )
    assert typed != lower == typed.lower()
    assert card.replace("-", "") == digits == str(number) != "4111111111111111"
    whole, first, id, word = masked(["Ann Lee", "ANN", "chat_ann", "Announce"], values=["Ann Lee", "Ann"])
    assert (whole.split()[0].upper(), id, word) == (first, f"chat_{first.lower()}", "Announce")


def test_a_patterns_stand_in_still_matches_it():
    pattern = re.compile(r"CUST-[A-F]{2}\d{4}")
    one, again, other = masked(["CUST-AB1234", "id=CUST-AB1234", "CUST-AB1235"], patterns=[pattern])
    assert pattern.fullmatch(one) and again == f"id={one}"
    assert len({one, other, "CUST-AB1234", "CUST-AB1235"}) == 4


def test_a_secret_that_one_place_names_is_masked_in_all(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-environment")
    data = [
        {"password": "hunter2%41"},
        "it is hunter2%41",
        "from-the-environment",
        "in-deps",
        "sk-" + "a" * 24,
    ]
    stars = "*" * 10
    assert masked(data, deps={"api_key": "in-deps"}) == [{"password": stars}, f"it is {stars}", *[stars] * 3]
    schema = 'It takes {"password": {"type": "string"}, "secret": null}'
    assert masked([schema, {"next_token": "page-2"}]) == [schema, {"next_token": "page-2"}]


def test_what_is_to_be_kept_is():
    data = ["help@shop.test", "ann@shop.test", "bo@mail.test"]
    kept = masked(data, keep=["help@shop.test", "@shop.test"])
    assert kept == ["help@shop.test", "person1@shop.test", "person2@example.com"]


def test_a_file_that_cannot_be_searched_is_replaced_whole_and_a_traceback_loses_its_home_folder():
    pdf = Document.from_bytes(b"%PDF-1.7 \xff Ann's passport")
    one, again, trace = masked([pdf.url, pdf.url, 'File "/home/ann/shop.py", line 3'])
    assert one == again and b"passport" not in Document(url=one).data
    assert Document(url=one).media_type == "application/pdf"
    assert trace == 'File "~/shop.py", line 3'


NATIONAL = [
    "020 7946 0958", "07700 900123", "07700900123", "(020) 7946-0958", "01 99 00 12 34", "01.99.00.12.34",
    "030/23125 123", "415 555 2671", "(415) 555 2671", "020\xa07946\xa00958",
]  # fmt: skip


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_phone_number_with_no_country_code_is_masked(spell):
    for value in NATIONAL:
        assert (stand_in := masked(value))[-5:] != value[-5:]
        assert masked(spell(value)) == spell(stand_in), value


def test_a_national_number_agrees_with_its_international_form_and_other_numbers_stay():
    national, international = masked(["020 7946 0958", "+44 20 7946 0958"])
    assert international == f"+44 {national[1:]}"
    others = [
        "01-02-2026 10:30", "01.02.2026 10.30", "2026-01-02 03:04:05.012345678", "0.0123456789", "1767225600",
        "01234567-0123-4123-8123-012345678901", "order 00042", "100 200 300",
    ]  # fmt: skip
    assert masked(others) == others


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("gap", ["\n", "  ", "\xa0", "\r\n\t", "\u202f", " \u3000"], ids=ascii)
def test_a_given_value_is_masked_whatever_space_parts_its_words(spell, gap):
    for value in ("Ann Lee", "Zoë van O'Neil"):
        stand_in = masked(value, values=[value])
        for case in (str, str.upper):
            split, expected = (case(text).replace(" ", gap) for text in (value, stand_in))
            assert masked(spell(split), values=[value]) == spell(expected)


def test_a_value_given_with_odd_spaces_is_found_with_plain_ones_and_only_as_whole_words():
    plain, entity, other = masked(["Ann Lee", "Ann&nbsp;Lee", "Joann\nLeeds"], values=["Ann\xa0 Lee"])
    assert "Lee" not in plain and (entity, other) == (plain.replace(" ", "&nbsp;"), "Joann\nLeeds")
