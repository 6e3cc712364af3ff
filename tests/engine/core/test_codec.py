import dataclasses
import enum
import math
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field, create_model

from stateward.engine import Agent, Archive, Event, Machine, NotStorable, State
from stateward.engine.core.codec import encode
from tests.support.kit import done


class Colour(enum.Enum):
    RED = "red"


class Animal(BaseModel):
    name: str


class Dog(Animal):
    tricks: int


@dataclasses.dataclass
class Point:
    x: float


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def holding(hint, value):
    kind = create_model("Holder", __base__=Event, value=(hint, ...))
    ask = State("ask")
    return Machine("m", ask.on(kind).to(done), initial=ask), kind(value=value)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (bytes, bytes(range(256))),
        (str, 'nul \0, line \u2028, quote " \\ 😀 ' * 30),
        (str, "\0#" + "0" * 32),
        (str, '"\0#' + "0" * 32),
        (int, 2**200),
        (float, -math.inf),
        (Decimal, Decimal("0.10")),
        (datetime, datetime(2020, 1, 2, 3, 4, 5, 678, tzinfo=UTC)),
        (date, date(1, 1, 1)),
        (timedelta, timedelta(days=-1, microseconds=3)),
        (uuid.UUID, uuid.UUID(int=7)),
        (Path, Path("a/b")),
        (Colour, Colour.RED),
        (frozenset[int], frozenset({1, 2})),
        (dict[int, tuple[str, bytes]], {1: ("a", b"\xff")}),
        (Dog | Animal, Dog(name="Rex", tricks=2)),
        (Point, Point(1.5)),
        (Any, nested(100)),
    ],
)
def test_what_pydantic_can_hold_comes_back_equal(tmp_path, hint, value):
    machine, event = holding(hint, value)
    Agent(machine, store=tmp_path / "s.db").run(event, id="r")
    assert Agent(machine, store=tmp_path / "s.db").get("r").event == event


def test_nan_comes_back(tmp_path):
    machine, event = holding(list[float], [math.nan])
    Agent(machine, store=tmp_path / "s.db").run(event, id="r")
    assert math.isnan(Agent(machine, store=tmp_path / "s.db").get("r").event.value[0])


def test_aliases_and_computed_fields_come_back(tmp_path):
    class Aliased(Event):
        sender: str = Field(alias="from")

        @computed_field
        def loud(self) -> str:
            return self.sender.upper()

    ask = State("ask")
    machine = Machine("m", ask.on(Aliased).to(done), initial=ask)
    Agent(machine, store=tmp_path / "s.db").run(Aliased(**{"from": "a"}), id="r")
    assert Archive(tmp_path / "s.db").get("r").records[0].data == {"from": "a"}
    assert Agent(machine, store=tmp_path / "s.db").get("r").event.loud == "A"


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (Animal, Dog(name="Rex", tricks=2), r"Holder.value \(Dog\) would come back as Animal"),
        (dict[str, Any], {"k": (1, 2)}, r"Holder.value.k \(tuple\) would come back as list"),
        (Any, datetime(2020, 1, 1), "would come back as str"),
        (Any, object(), "cannot be written as JSON"),
        (str, "\ud800", "cannot be written as JSON"),
        (Any, nested(220), "about 200 levels"),
        (Any, nested(500), "about 200 levels"),
        (SecretStr, SecretStr("hunter2"), "Holder.value is a secret.*deps"),
        (str, "x" * 16_000_001, "16,000,013 bytes, and the limit is 16,000,000"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_not_come_back_is_refused_and_nothing_is_written(hint, value, message):
    machine, event = holding(hint, value)
    agent = Agent(machine)
    with pytest.raises(NotStorable, match=message):
        agent.run(event)
    assert agent.runs() == []


def test_a_class_that_came_back_with_its_defaults_is_still_checked_without_them():
    class Kennel(Event):
        name: str
        pets: tuple[Animal, ...] = ()
        extra: Any = None

    agent = Agent(Machine("m", (ask := State("ask")).on(Kennel).to(done), initial=ask))
    for _ in range(2):
        assert agent.run(Kennel(name="a")).status == "waiting"
    for bad in ({"pets": (Dog(name="Rex", tricks=2),)}, {"extra": (1, 2)}, {"name": 7}):
        with pytest.raises(NotStorable):
            agent.run(Kennel(name="a").model_copy(update=bad))


def test_a_default_that_its_own_field_would_refuse_is_refused_every_time():
    class Dated(Event):
        day: date = None

    agent = Agent(Machine("m", (ask := State("ask")).on(Dated).to(done), initial=ask))
    for _ in range(2):
        with pytest.raises(NotStorable, match="could not be read back"):
            agent.run(Dated())


@pytest.mark.parametrize("at", [10**400, math.nan, math.inf], ids=["huge", "nan", "inf"])
def test_an_event_whose_own_time_is_no_time_is_refused(at):
    class Reading(Event, time="at"):
        at: int | float

    agent = Agent(Machine("m", (ask := State("ask")).on(Reading).to(done), initial=ask))
    with pytest.raises(NotStorable, match=r"Reading\.at is no time"):
        agent.run(Reading(at=at))


def test_an_event_of_plain_fields_is_still_checked_if_its_class_or_its_values_are_not_plain():
    class Plain(Event):
        n: int

    class Shifted(Event):
        n: int

        @classmethod
        def upgrade(cls, data):
            return {"n": data["n"] + 1}

    assert encode(Plain(n=1), 100) == '{"n":1}'
    for event in (Shifted(n=1), Plain.model_construct(n="one"), Plain(n=10**5000)):
        with pytest.raises(NotStorable):
            encode(event, 10_000)
