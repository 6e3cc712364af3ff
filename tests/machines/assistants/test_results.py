"""What a model is told of the data, files and large results that its tools return."""

import collections
import dataclasses
import enum
import itertools
import json
import sqlite3
import types
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import psycopg.rows
import pytest
import sqlalchemy
from psycopg.types.range import Range
from pydantic import BaseModel, Field, SecretStr, computed_field
from sqlalchemy import orm

from stateward.engine import (
    Agent,
    Approve,
    Document,
    Failure,
    Final,
    FinalResponseReady,
    Image,
    Limits,
    Machine,
    Started,
    ToolCallSucceeded,
    UserQueryReceived,
    hook,
    state,
    tool,
)
from stateward.engine.hooks import Redact
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import transcript

DAY = date(2030, 1, 13)
PHOTO, CHART = Image(url="https://example.com/a.png"), Image(url="data:image/png;base64,iVBORw0KGgo=")
NOTES = Document.from_bytes(b"Tea is out.", name="notes.txt")
PDF = Document.from_bytes(b"%PDF-1.4 nothing")


class Size(enum.Enum):
    SMALL = 1


@dataclasses.dataclass
class Line:
    day: Any
    sizes: Any


class Account(BaseModel):
    seen: Any = None
    key: SecretStr = SecretStr("hunter2")
    hidden: Any = Field(default=PHOTO, exclude=True)


class Order(BaseModel):
    price: int

    @computed_field
    @property
    def tax(self) -> int:
        return self.price // 5


class Base(orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    due: orm.Mapped[date]


def sqlite_rows(query="select 1 as id, 'tea' as name, 2 as id"):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    rows = connection.execute(query).fetchall()
    connection.close()
    return rows


def alchemy(read):
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Item(id=1, due=DAY))
        rows = read(session)
    engine.dispose()
    return rows


def committed(session):
    item = session.get(Item, 1)
    session.commit()
    return item


def circular():
    value = [1]
    value += [value, value]
    return value


ITEM = {"id": 1, "due": "2030-01-13"}
DATA = {
    "scalars": (
        lambda: [
            {"a": DAY, "b": Decimal("1.10"), "c": uuid.UUID(int=1), "d": b"\xff\x00", "e": timedelta(hours=1)}
        ],
        [{"a": "2030-01-13", "b": "1.10", "c": str(uuid.UUID(int=1)), "d": "_wA=", "e": "PT1H"}],
    ),
    "containers": (
        lambda: [(1, 2), {"b", "a", "c"}, collections.deque([1]), range(2), {"k": 1}.keys(), map(str, [1])],
        [[1, 2], ["a", "b", "c"], [1], [0, 1], ["k"], ["1"]],
    ),
    "keys": (
        lambda: {1: "a", "1": "b", DAY: "c", (1, 2): "d", None: "e"},
        {"1": "a", "1 (2)": "b", "2030-01-13": "c", "[1,2]": "d", "null": "e"},
    ),
    "numbers": (
        lambda: [float("nan"), -float("inf"), Fraction(1, 3), 2**70, 16**5000],
        ["NaN", "-Infinity", "1/3", 2**70, "0x1" + "0" * 5000],
    ),
    "records": (
        lambda: [Line(DAY, {Size.SMALL}), types.SimpleNamespace(at=PurePosixPath("/a\udce9"))],
        [{"day": "2030-01-13", "sizes": [1]}, {"at": "/a\\udce9"}],
    ),
    "model": (lambda: Account(seen=np.int64(3)), {"seen": 3, "key": "**********"}),
    "circular": (circular, [1, "[circular reference]", "[circular reference]"]),
    "sqlite": (sqlite_rows, [{"id": 1, "name": "tea", "id (2)": 2}]),
    "alchemy rows": (
        lambda: alchemy(lambda s: s.execute(sqlalchemy.select(Item.id, Item.due)).all()),
        [ITEM],
    ),
    "alchemy mappings": (
        lambda: alchemy(lambda s: s.execute(sqlalchemy.select(Item.id, Item.due)).mappings().all()),
        [ITEM],
    ),
    "alchemy objects": (lambda: alchemy(lambda s: s.scalars(sqlalchemy.select(Item)).all()), [ITEM]),
    "alchemy object after a commit": (
        lambda: alchemy(committed),
        {"id": 1, "due": "[not loaded: the object has expired, as it does at a commit]"},
    ),
    "alchemy object in part": (
        lambda: alchemy(lambda s: s.scalars(sqlalchemy.select(Item).options(orm.defer(Item.due))).one()),
        {"id": 1, "due": "[not loaded]"},
    ),
    "pandas integer labels": (
        lambda: [pd.Series({4711: 5, 4720: 6}), pd.DataFrame({"n": [5, 6]}, index=range(2025, 2027))],
        [{"4711": 5, "4720": 6}, [{"index": 2025, "n": 5}, {"index": 2026, "n": 6}]],
    ),
    "psycopg": (
        lambda: [psycopg.rows._make_nt("utf-8", b"id", b"due")(1, DAY), Range(1, 3), memoryview(b"a")],
        [ITEM, "[1, 3)", "YQ=="],
    ),
    "pandas frame": (
        lambda: pd.DataFrame({"n": pd.array([1, None]), "at": [pd.Timestamp(DAY), pd.NaT]}),
        [{"n": 1, "at": "2030-01-13T00:00:00"}, {"n": None, "at": None}],
    ),
    "pandas groups": (
        lambda: [
            (sums := pd.DataFrame({"k": [7, 7], "n": [1, 2]}).groupby("k").sum()),
            sums["n"],
            pd.Series([5]),
        ],
        [[{"k": 7, "n": 3}], {"7": 3}, [5]],
    ),
    "polars": (lambda: [pl.DataFrame({"id": [1], "due": [DAY]}), pl.Series([DAY])], [[ITEM], ["2030-01-13"]]),
    "numpy": (
        lambda: [
            np.eye(2, dtype=int),
            np.float32(0.5),
            np.bool_(True),
            np.array([datetime(2030, 1, 13)], "M8[ns]"),
        ],
        [[[1, 0], [0, 1]], 0.5, True, ["2030-01-13T00:00:00.000000000"]],
    ),
    "numpy records": (lambda: np.array([(1, 2.0)], [("a", int), ("b", float)]), [{"a": 1, "b": 2.0}]),
}


def told(make, returns=None, limits=None, hooks=(), **options):
    """What the model is told of a result. It is checked to be the same when the journal answers the call."""
    made = []

    async def fetch():
        made.append(1)
        return make()

    @hook("wrap", "state", only="use_tools")
    async def keep(call, proceed):
        answers.append(await proceed(call.input))
        return answers[-1]

    if returns is not None:
        fetch.__annotations__["return"] = returns
    answers, model = [], ScriptedModel(tool_call(fetch), default="Done.")
    with Agent(assistant(model, tools=[fetch], **options), limits=limits, hooks=[keep, *hooks]) as agent:
        outcome = agent.run(UserQueryReceived(content="Fetch"))
        assert outcome.state == "answered", outcome.event
        [record] = [each for each in outcome.records if each.type == "ToolCallSucceeded"]
        assert agent.resume(agent.fork(outcome.id, at=record.seq).id).state == "answered"
        assert (len(made), len(answers), answers[0]) == (1, 2, answers[1])
        return transcript(outcome)[2], outcome.log.last(ToolCallSucceeded)


@pytest.mark.parametrize("returns", [None, list[dict[str, Any]], pd.DataFrame])
@pytest.mark.parametrize("name", DATA)
def test_any_data_reaches_the_model_as_json_whatever_the_annotation(name, returns):
    make, expected = DATA[name]
    message, event = told(make, returns)
    assert json.loads(message.content) == expected == event.result


@pytest.mark.parametrize(
    ("value", "returns", "text"),
    [(250, float, "250"), (Order(price=10), Order, '{"price":10,"tax":2}'), (DAY, date, '"2030-01-13"')],
)
def test_a_result_that_reads_back_equal_is_worded_as_it_always_was(value, returns, text):
    assert told(lambda: value, returns)[0].content == text


def test_a_users_own_call_must_still_read_back_equal():
    def rows() -> list[dict[str, Any]]:
        return [{"day": DAY}]

    @state
    async def work(run, _: Started) -> FinalResponseReady:
        return FinalResponseReady(content=str(await run.call(rows)))

    outcome = Agent(Machine("m", work.on(FinalResponseReady).to(Final("done")), initial=work)).run(Started())
    assert (outcome.status, outcome.event.code) == ("failed", "not_storable")


def test_an_object_that_is_not_data_is_a_bug_and_is_not_shown(start):
    def connect():
        return {"client": Shop()}

    class Shop:
        def __repr__(self):
            return "Shop(key='hunter2')"

    outcome = start(ScriptedModel(tool_call(connect)), tools=[connect], chat=False)[1]
    assert outcome.event.kind == "bug" and "Shop is not data" in outcome.event.message


def test_redaction_reaches_into_rows_and_frames():
    query = "select 'ana@example.com' as email, 'hunter2' as password"
    _, event = told(lambda: [sqlite_rows(query), pd.Series(["ana@example.com"])], hooks=[Redact()])
    assert "ana@" not in str(event.result) and "hunter2" not in str(event.result)


@pytest.mark.parametrize(
    ("value", "returns", "text", "images", "documents"),
    [
        (PHOTO, None, "An image.", (PHOTO,), ()),
        ([PHOTO, CHART], list[Image], "[image 1]\n[image 2]", (PHOTO, CHART), ()),
        (("Sales:", CHART, NOTES), None, "Sales:\n[image 1]\n[document 1: notes.txt]", (CHART,), (NOTES,)),
        ({"n": 1, "chart": CHART}, dict[str, Any], '{"n":1,"chart":"[image 1]"}', (CHART,), ()),
        (Account(seen=[CHART]), Account, '{"seen":["[image 1]"],"key":"**********"}', (CHART,), ()),
        (NOTES, Document, "[document 1: notes.txt]", (), (NOTES,)),
        (Image(url=PDF.url), Image, "[document 1: document.pdf]", (), (PDF,)),
        ({"url": PHOTO.url}, None, '{"url":"https://example.com/a.png"}', (), ()),
    ],
)
def test_images_and_documents_go_as_such_wherever_they_are(value, returns, text, images, documents):
    message, _ = told(lambda: value, returns)
    assert (message.content, message.images, message.documents) == (text, images, documents)


def test_documents_are_carried_from_queries_and_through_history():
    def notes() -> Document:
        return NOTES

    model = ScriptedModel(tool_call(notes), default="Read.")
    agent = Agent(assistant(model, tools=[notes]))
    outcome = agent.run(UserQueryReceived(content="Read", documents=(PDF,)))
    agent.run(UserQueryReceived(content="Again", history=transcript(outcome)))
    assert [each.documents for each in model.requests[-1].messages] == [(PDF,), (), (NOTES,), (), ()]


def test_a_large_result_is_cut_for_the_model_and_kept_whole_in_the_journal():
    text = "start " + "x" * 999_990 + " end"
    message, event = told(lambda: text)
    assert event.result == text and 400_000 < len(message.content) < 400_100
    assert told(lambda: text, max_result=16)[0].content == (
        "start xxxxxx\n[The result was cut: 999,984 of its 1,000,000 characters are left out here.]\n end"
    )
    assert told(lambda: text, max_result=len(text))[0].content == text
    with pytest.raises(ValueError, match="max_result=0 must be"):
        assistant(ScriptedModel(), max_result=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: '"é\0' * 20_000,
        itertools.count,
        lambda: ["x" * 10_000] * 1_000_000,
        lambda: ["Here:", Document.from_bytes(b"x" * 30_000)],
    ],
)
def test_a_result_over_the_payload_limit_is_still_a_success(make):
    message, event = told(make, limits=Limits(payload=20_000))
    assert not message.is_error and "too large to keep" in message.content and "too large" in event.result


@pytest.mark.parametrize("approval", [False, True])
def test_results_that_fit_one_by_one_but_not_together_do_not_end_the_chat(start, approval):
    @tool(approval=approval)
    async def read(page: int) -> str:
        return str(page) * 15_000

    def ask():
        outcome = agent.send("chat", UserQueryReceived(content="Read"))
        for call in outcome.pending:
            outcome = agent.send("chat", Approve(call=call.id))
        return outcome

    calls = [tool_call(read, page=page) for page in range(4)]
    model = ScriptedModel("Hello.", calls, "Read.", calls, Failure("exhausted", "spent"), "Still here.")
    agent, _ = start(model, tools=[read], limits=Limits(payload=20_000))
    assert ask().event.content == "Read."
    assert [result.content[0] for result in ask().event.results] == ["0", "1", "2", "3"]
    assert ask().event.content == "Still here."
