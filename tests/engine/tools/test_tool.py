import enum
import functools
import gc
import json
import threading
import time
import weakref
from datetime import date
from typing import Annotated, Literal, Protocol

import anyio
import httpx
import pytest
from pydantic import AfterValidator, BaseModel, Field

from stateward.engine import Failure, Retry, Run, ToolCallRequested, hook, tool
from stateward.engine.hooks import RetryCalls
from stateward.engine.testing import VirtualClock
from tests.support.calls import failure_of, result_of

STYLES = {
    "google": """Pay an order back.

    It takes a day.

    Args:
        order: The order's number,
            as printed.
        amount (float): In euros.

    Returns:
        The receipt.
    """,
    "numpy": """Pay an order back.

    It takes a day.

    Parameters
    ----------
    order : str
        The order's number,
        as printed.
    amount : float
        In euros.

    Returns
    -------
    str
        The receipt.
    """,
    "sphinx": """Pay an order back.

    It takes a day.

    :param order: The order's number,
        as printed.
    :param float amount: In euros.
    :returns: The receipt.
    """,
}


@pytest.mark.parametrize("style", STYLES)
def test_the_docstring_describes_the_tool_and_its_parameters(style):
    def refund(run: Run, order: str, amount: float = 5) -> str: ...

    refund.__doc__ = STYLES[style]
    schema = tool(refund).schema
    assert schema.description.startswith("Pay an order back.\n\nIt takes a day.")
    assert "The receipt." in schema.description and "euros" not in schema.description
    assert schema.json_schema == {
        "type": "object",
        "properties": {
            "order": {"type": "string", "description": "The order's number, as printed."},
            "amount": {"type": "number", "default": 5, "description": "In euros."},
        },
        "required": ["order"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "text",
    ["", "Note: it is slow.\n\nUse: rarely", ":param\nArgs:\nno indent", "Find.\n\nExample:\n  find(1)"],
)
def test_a_docstring_in_no_style_is_given_whole(text):
    def find(n: int): ...

    find.__doc__ = text
    assert tool(find).schema.description == text


class Size(enum.Enum):
    SMALL = "small"


class Line(BaseModel):
    size: Size
    more: list["Line"] = []


@tool
def order(
    lines: list[Line],
    /,
    when: date,
    count: Annotated[int, Field(gt=0, description="How many.")] = 1,
    *,
    notes: list[str] = Field(default_factory=list, description="For the cook."),  # noqa: B008
    model_config: Literal["a", "b"] = "a",
    _json: float | None = None,
) -> str:
    """Order.

    Args:
        count: Not this.
    """
    return f"{lines[0].size.name} {when.year} {count} {notes} {model_config} {_json}"


def test_a_models_json_becomes_typed_arguments_with_defaults():
    described = order.schema.json_schema["properties"]
    assert list(described) == ["lines", "when", "count", "notes", "model_config", "_json"]
    assert described["count"] == {
        "type": "integer",
        "exclusiveMinimum": 0,
        "default": 1,
        "description": "How many.",
    }
    assert described["notes"]["description"] == "For the cook."
    arguments = order.parse('{"when": "2030-01-02", "lines": [{"size": "small"}], "_json": 2}')
    assert result_of(lambda run: run.call(order, arguments))[0] == "SMALL 2030 1 [] a 2.0"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"lines": [', "Invalid JSON"),
        ("[1]", "should be an object"),
        ("", "lines: Field required; when: Field required"),
        (
            '{"lines": [{"size": "huge"}], "when": "2030-01-02", "count": 0}',
            "lines.0.size: .*count: .*greater than 0",
        ),
        ('{"lines": [], "when": "2030-01-02", "colour": 1}', "colour: Extra"),
        ('{"lines": [], "when": "2030-01-02", "field_2": 1}', "field_2: Extra"),
        ('{"lines": [], "when": "2030-01-02", "_json": NaN}', "finite number"),
        ('{"lines": [], "when": "2030-01-02", "_json": "inf"}', "finite number"),
    ],
)
def test_bad_arguments_from_a_model_say_what_is_wrong(text, words):
    with pytest.raises(Failure, match=f"bad arguments for order: .*{words}") as caught:
        order.parse(text)
    assert caught.value.kind == "invalid"


def test_arguments_from_code_are_validated_before_anything_is_done():
    assert (
        result_of(lambda run: run.call(order, [{"size": "small"}], "2030-01-02"))[0]
        == "SMALL 2030 1 [] a None"
    )
    failure, outcome = failure_of(lambda run: run.call(order, [], date.min, count=-1))
    assert (
        failure.kind == "invalid" and "count" in failure.message and not outcome.log.count(ToolCallRequested)
    )
    assert (
        "order(): missing a required argument: 'when'"
        in failure_of(lambda run: run.call(order, []))[0].message
    )


def test_arguments_that_a_hook_changed_are_validated_too():
    sly = hook("before", "tool")(lambda call: call.input | {"count": -1})
    assert "count" in failure_of(lambda run: run.call(order, [], date.min), sly)[0].message


def test_parsed_arguments_are_run_as_they_are_whatever_hooks_look_on():
    @tool
    def pay(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> int:
        return cents

    looker = hook("before", "tool")(lambda call: None)
    assert result_of(lambda run: run.call(pay, pay.parse('{"cents": 5}')), looker)[0] == 500


def test_code_may_pass_infinity_and_a_default_may_be_it():
    @tool
    def wait(seconds: float = float("inf"), more: float = 0) -> float:
        return seconds + more

    assert result_of(lambda run: run.call(wait, more=float("inf")))[0] == float("inf")
    json.dumps(wait.schema.json_schema, allow_nan=False)


class Mailer(Protocol):
    def send(self): ...


def test_what_a_model_cannot_be_told_is_listed_and_code_may_still_call_it():
    @tool
    def odd(
        plain, client: httpx.Client, mailer: Mailer, lost: "Nowhere", *rest: int, **more: int  # noqa: F821
    ) -> list[object]:  # fmt: skip
        return [plain, client, mailer, lost, list(rest), more]

    with pytest.raises(TypeError) as caught:
        _ = odd.schema
    faults = str(caught.value).splitlines()[1:]
    wanted = [
        "plain has no annotation",
        "client is httpx.Client",
        "get it from run.deps",
        "'Nowhere', was not found",
        "*rest",
        "**more",
    ]
    assert [words in fault for words, fault in zip(wanted, faults, strict=True)] == [True] * 6
    assert result_of(lambda run: run.call(odd, 1, 2, 3, 4, 5, x=6))[0] == [1, 2, 3, 4, [5], {"x": 6}]


def test_string_annotations_may_name_local_types():
    class Local(BaseModel):
        n: int

    @tool
    async def use(run: "Run[Unimported]", given: "Local") -> "Local":  # noqa: F821
        return Local(n=given.n + run.attempt)

    assert result_of(lambda run: run.call(use, use.parse('{"given": {"n": 1}}')))[0] == Local(n=2)


class Shop:
    shared = order

    def __init__(self, name):
        self.name = name

    @tool(repeatable=True)
    async def stock(self, run: Run, item: str) -> str:
        """Count an item."""
        return f"{self.name} {item} {run.state}"

    def price(self, item: str) -> str:
        return f"{self.name} {item}"


def test_methods_are_tools_of_their_instances():
    north, south = Shop("north"), Shop("south")
    assert list(north.stock.schema.json_schema["properties"]) == ["item"] and north.stock.repeatable
    assert north.shared is order

    async def body(run):
        return [await run.call(each, "tea") for each in (north.stock, tool(south.price))] + [
            await run.call(south.stock, "jam")
        ]

    assert result_of(body)[0] == ["north tea work", "south tea", "south jam work"]
    with pytest.raises(TypeError, match=r"instance\.method"):
        _ = Shop.stock.schema


def test_one_method_of_two_instances_is_two_calls_in_the_journal():
    async def body(run):
        return [await run.call(Shop(name).stock, "tea") for name in ("north", "south")]

    assert result_of(body)[0] == ["north tea work", "south tea work"]


def test_partials_wrappers_and_objects_can_be_tools():
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    class Doubler:
        async def __call__(self, b: int) -> int:
            return 2 * b

    wrapped = functools.wraps(add)(lambda *args, **kwargs: add(*args, **kwargs))
    made = [tool(functools.partial(add, 1)), tool(Doubler()), tool(functools.partial(wrapped, 2), name="two")]
    assert [list(each.schema.json_schema["properties"]) for each in made] == [["b"]] * 3

    async def body(run):
        return [await run.call(each, each.parse('{"b": 5}')) for each in made]

    assert result_of(body)[0] == [6, 10, 7] and made[0].schema.description == "Add." and made[0](1) == 2


def test_a_keyword_that_a_partial_fixes_is_not_the_models_to_see_or_change():
    def search(query: str, tenant: str) -> str:
        return f"{query} in {tenant}"

    fixed = tool(functools.partial(search, tenant="acme"))
    assert list(fixed.schema.json_schema["properties"]) == ["query"]
    assert result_of(lambda run: run.call(fixed, fixed.parse('{"query": "tea"}')))[0] == "tea in acme"
    with pytest.raises(Failure, match="tenant: Extra"):
        fixed.parse('{"query": "tea", "tenant": "other"}')


def test_a_plain_function_runs_in_a_thread_with_its_arguments_untouched():
    def grow(items: list[int]) -> int:
        items.append(1)
        return threading.get_ident()

    async def body(run):
        return threading.get_ident(), await run.call(grow, items)

    items = []
    (of_the_loop, of_the_call), _ = result_of(body)
    assert of_the_loop != of_the_call and items == [1]


def test_a_function_that_was_called_can_be_collected():
    def short_lived() -> None: ...

    held, box = weakref.ref(short_lived), [short_lived]
    del short_lived
    result_of(lambda run: run.call(box.pop()))
    gc.collect()
    assert held() is None


@pytest.mark.parametrize(("repeatable", "kind"), [(False, "unknown"), (True, "transient")])
def test_a_timeout_leaves_the_outcome_unknown(repeatable, kind):
    @tool(timeout=5, repeatable=repeatable)
    async def slow() -> None:
        await anyio.sleep(60)

    with VirtualClock() as clock:
        failure, _ = failure_of(lambda run: run.call(slow))
        assert (failure.kind, failure.code, round(clock.elapsed)) == (kind, "timeout", 5)


def test_a_blocked_thread_is_timed_out_too():
    release, started = threading.Event(), time.monotonic()
    stuck = tool(lambda: release.wait(30), name="stuck", timeout=0.02)
    assert failure_of(lambda run: run.call(stuck))[0].code == "timeout" and time.monotonic() - started < 20
    release.set()


async def cannot_look(args, result):
    raise ConnectionError("no route")


@pytest.mark.parametrize(
    ("verify", "kind"), [(lambda args, result: args.n != result, "soft"), (cannot_look, "unknown")]
)
def test_a_call_that_cannot_be_verified_fails_and_is_not_made_again(verify, kind):
    made = []

    @tool(verify=verify)
    async def pay(n: int = 5) -> int:
        made.append(n)
        return n

    failure, _ = failure_of(lambda run: run.call(pay), RetryCalls(Retry(wait=0)))
    assert (failure.kind, made) == (kind, [5])


def test_approval_sees_typed_arguments_and_defaults():
    @tool(approval=lambda args: args.amount > 100)
    def pay(amount: float = 500): ...

    assert [pay.needs_approval(pay.parse(text)) for text in ('{"amount": "5"}', "{}")] == [False, True]


def test_a_result_that_could_not_be_journalled_is_refused_before_the_effect():
    made = []

    def connect() -> httpx.Client:
        made.append(1)

    assert "cannot be journalled" in failure_of(lambda run: run.call(connect))[0].message and not made


def generator():
    yield


def late(n: int, run: Run): ...


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tool("name"), r"@tool\(name='name'\)"),
        (lambda: tool(lambda x: x + 1), "Pass name="),
        (lambda: tool(order), "a tool already"),
        (lambda: tool(generator), "Return a list"),
        (lambda: tool(late), "must be its first"),
        (lambda: tool(len, timeout=-1), "timeout must be"),
        (lambda: tool(len, approval=cannot_look), "plain function of one parameter"),
        (lambda: tool(len, approval="always"), "True, False or"),
        (lambda: tool(len, verify=lambda result: True), r"\(args, result\)"),
    ],
)
def test_a_mistake_is_named_where_the_tool_is_defined(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()
