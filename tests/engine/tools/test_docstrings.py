import random
import re

import pytest

from stateward.engine import tool


def described(text):
    def refund(order: str, amount: float = 5): ...

    refund.__doc__ = text
    schema = tool(refund).schema
    return schema.description, {n: p.get("description") for n, p in schema.json_schema["properties"].items()}


BOTH = {"order": "The number.", "amount": "In euros."}
GOOGLE = "Args:\n    order: The number.\n    amount (float, optional): In euros."
NUMPY = "Parameters\n----------\norder : str\n    The number.\namount : float, optional\n    In euros."
SPHINX = ":param order: The number.\n:type order: str\n:param float amount: In euros."
OTHERS = [
    "Notes:\n    Ask first.\n\n    - Never twice.",
    "IMPORTANT: ask first.",
    "Never call this twice.\nAsk first.",
    "Warning\n-------\nAsk first.",
    "Examples\n--------\n>>> refund('7')\n'ok'",
    "Returns:\n    dict: The receipt,\n    with its id.",
    "Attributes:\n    limit: The most.",
    ".. note:: Ask first.",
    ":raises KeyError: If there is none.\n:note: Ask first.",
    "Usage rules:\n1. Ask first.",
]


@pytest.mark.parametrize("parameters", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_all_but_the_parameters_stays_as_it_was_written(parameters):
    for other in OTHERS:
        assert described(f"Pay.\n\n{parameters}\n\n{other}") == (f"Pay.\n\n{other}", BOTH)
        assert described(f"Pay.\n\n{other}\n\n{parameters}") == (f"Pay.\n\n{other}", BOTH)


def test_no_word_is_lost_in_any_mixture():
    chance = random.Random(0)
    lines = "\n".join([GOOGLE, NUMPY, SPHINX, *OTHERS]).splitlines()
    syntax = {
        "Args",
        "Parameters",
        "Attributes",
        "param",
        "type",
        "order",
        "amount",
        "str",
        "float",
        "optional",
    }
    for _ in range(150):
        text = "\n".join(["Pay.", *chance.sample(lines, 12)])
        kept = set(re.findall(r"\w+", " ".join([(both := described(text))[0], *map(str, both[1].values())])))
        assert set(re.findall(r"\w+", text)) - syntax <= kept, text


@pytest.mark.parametrize(
    ("text", "description", "order"),
    [
        ("Pay.\n\nArgs:\n  order: Its id.\n  Ask first.", "Pay.\n\nArgs:\n  Ask first.", "Its id."),
        ("Pay.\n\nArgs:\n  order: Its id.\n  IMPORTANT: ask.", "Pay.\n\nArgs:\n  IMPORTANT: ask.", "Its id."),
        ("Pay.\n\nArgs:\n  order: One of:\n    a: new\n\n    b: old", "Pay.", "One of: a: new b: old"),
        ("Pay.\n\nArgs:\norder: Its id.\nReturns:\nA slip.", "Pay.\n\nReturns:\nA slip.", "Its id."),
        ("Args:\n    order: Its id.", "", "Its id."),
        ("Pay.\n\nParameters\n---\norder : {'a', 'b'}\n    Which.", "Pay.", "({'a', 'b'}) Which."),
        ("Pay.\n\nParameters\n---\norder, amount : str\n    Both.", "Pay.", "Both."),
        ("Pay.\n\n:param order: Its id.\n:type order: six digits", "Pay.", "Its id. (six digits)"),
    ],
)
def test_what_is_written_among_the_parameters_is_kept(text, description, order):
    found, notes = described(text)
    assert (found, notes["order"]) == (description, order)
