import copy
import datetime
import enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl, create_model

from stateward.engine.models.schemas import ANTHROPIC, OPENAI, strict


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Tree(BaseModel):
    parent: "Tree" = Field(default=None, description="The one above")
    children: list["Tree"]


def holding(annotation, default=...):
    return create_model("Holder", value=(annotation, default)).model_json_schema()


def field(annotation, dialect, default=...):
    return strict(holding(annotation, default), dialect)["properties"]["value"]


def test_an_optional_field_becomes_required_for_openai_and_keeps_its_type():
    converted = strict(holding(int, 3), OPENAI)
    assert (converted["required"], converted["additionalProperties"]) == (["value"], False)
    assert converted["properties"]["value"] == {
        "title": "Value",
        "type": "integer",
        "description": '{"default": 3}',
    }
    assert "required" not in strict(holding(int, 3), ANTHROPIC)
    assert field(int | None, OPENAI, None) == {
        "anyOf": [{"type": "integer"}, {"type": "null"}],
        "title": "Value",
    }


def test_a_keyword_that_is_not_enforced_moves_into_the_description():
    bounded = Annotated[int, Field(ge=1, description="Nights.")]
    assert field(bounded, OPENAI)["minimum"] == 1
    assert field(bounded, ANTHROPIC) == {
        "title": "Value",
        "type": "integer",
        "description": 'Nights. {"minimum": 1}',
    }
    assert field(datetime.date, OPENAI)["format"] == "date"
    assert "format" not in field(HttpUrl, OPENAI)


def test_a_reference_with_siblings_is_inlined_and_a_tagged_union_becomes_any_of():
    assert field(Colour, OPENAI, Field(description="Which"))["enum"] == ["red"]
    union = field(Annotated[Cat | Dog, Field(discriminator="kind")], ANTHROPIC)
    assert union == {"anyOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}], "title": "Value"}


def test_fields_named_like_keywords_are_kept_and_the_original_is_untouched():
    schema = create_model(
        "Odd", **dict.fromkeys(("default", "not", "properties", "items"), (int, ...))
    ).model_json_schema()
    before = copy.deepcopy(schema)
    assert list(strict(schema, OPENAI)["properties"]) == ["default", "not", "properties", "items"]
    assert schema == before


def test_recursion_is_strict_for_openai_alone():
    converted = strict(Tree.model_json_schema(), OPENAI)
    assert converted["type"] == "object"
    assert converted["$defs"]["Tree"]["properties"]["parent"] == {"$ref": "#/$defs/Tree"}
    assert strict(Tree.model_json_schema(), ANTHROPIC) is None


@pytest.mark.parametrize("annotation", [dict[str, int], dict, Any, list, tuple[int, str]], ids=str)
@pytest.mark.parametrize("dialect", [OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
def test_a_free_form_field_cannot_be_strict(annotation, dialect):
    assert strict(holding(annotation), dialect) is None


def test_a_schema_over_the_limits_cannot_be_strict():
    def nested(levels):
        inner = int
        for level in range(levels):
            inner = create_model(f"Level{level}", value=(inner, ...))
        return inner.model_json_schema()

    def choice(values):
        return holding(Literal[tuple(range(values))])

    assert strict(nested(10), OPENAI) and strict(choice(1000), OPENAI)
    assert strict(nested(11), OPENAI) is strict(choice(1001), OPENAI) is None
