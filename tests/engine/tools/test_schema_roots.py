import copy

import jsonschema
import pytest

from stateward.engine import Agent, Schema, UserQueryReceived, tool
from stateward.engine.core.tool_schemas import with_object_root
from stateward.machines import assistant
from tests.support.providers import PROTOCOLS, Answer, FakeProvider

ID, SLUG = {"type": "integer"}, {"type": "string"}
BY_ID = {"type": "object", "properties": {"site": SLUG, "page": ID}, "required": ["site", "page"]}
BY_SLUG = {"type": "object", "properties": {"site": SLUG, "page": SLUG}, "required": ["site"]}
ROOTS = {
    "empty": {},
    "no properties": {"type": "object"},
    "null properties": {"type": "object", "properties": None},
    "no type": {"properties": {"site": SLUG}},
    "nullable": {**BY_ID, "type": ["object", "null"]},
    "anyOf": {"type": "object", "anyOf": [BY_ID, BY_SLUG]},
    "oneOf": {"oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}], "$defs": {"a": BY_ID, "b": BY_SLUG}},
    "allOf": {"allOf": [BY_ID, {"properties": {"more": ID}}]},
    "$ref": {"$ref": "#/definitions/a", "definitions": {"a": BY_ID}},
    "not": {**BY_ID, "not": {"required": ["other"]}},
    "inner $ref": {
        "anyOf": [BY_SLUG, {"properties": {"page": {"$ref": "#/anyOf/0/properties/site"}}}, BY_ID]
    },
}


@pytest.mark.parametrize("root", ROOTS)
def test_the_root_becomes_an_object_that_takes_what_the_schema_took(root):
    before = copy.deepcopy(ROOTS[root])
    sent = with_object_root(ROOTS[root])
    assert sent["type"] == "object" and isinstance(sent["properties"], dict) and ROOTS[root] == before
    assert not sent.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}
    jsonschema.validate({"site": "a", "page": 1}, sent)


def test_the_model_is_still_told_of_each_alternative():
    sent = with_object_root(ROOTS["anyOf"])
    assert sent["properties"] == {"site": SLUG, "page": {"anyOf": [ID, SLUG]}} and sent["required"] == [
        "site"
    ]
    assert '"required": ["site", "page"]' in sent["description"]


def test_an_ordinary_schema_is_sent_as_it_is():
    assert with_object_root(BY_ID) is BY_ID


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_providers_are_sent_that_root_and_the_real_schema_still_validates(protocol):
    schemas = [
        Schema(name="find", json_schema=ROOTS["oneOf"]),
        Schema(name="ping", json_schema={"type": "object"}),
    ]
    tools = [tool(lambda **arguments: "found", schema=schema) for schema in schemas]
    calls = [("find", {"site": "a", "page": 1}), ("find", {"site": "a", "page": []})]
    with FakeProvider(Answer(calls=calls), "Done.") as fake:
        Agent(assistant(fake.model(protocol), tools=tools)).run(UserQueryReceived(content="Find"))
    listed = [each.get("function", each) for each in fake.requests[0].body["tools"]]
    find, ping = (each.get("input_schema") or each["parameters"] for each in listed)
    assert find["type"] == "object" and list(find["properties"]) == ["site", "page"] and "oneOf" not in find
    assert ping == {"type": "object", "properties": {}}
    found, refused = (message.content for message in fake.requests[1].messages[-2:])
    assert found == "found" and "bad arguments" in refused
